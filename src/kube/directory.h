/* The directory store, for programs that may block: one JSON file for each object, shared between processes under a
 * lock. Roles reach the same files through kube/store.h. A handle belongs to one thread, and must not be used from a
 * callback of a store on the same directory. Error codes are those of kube/store.h. */
#pragma once

#include "kube/kind.h"

struct directory;

enum directory_opening { DIRECTORY_MUST_EXIST, DIRECTORY_CREATE };
struct error *directory_open(const char *path, enum directory_opening opening, struct directory **ret) MUST_USE;
void directory_free(struct directory *directory); /* Abandons an open batch. Accepts NULL. */
DEFINE_AUTO(struct directory *, directory_free)

/* Between begin and commit the store is locked, and writes are seen by this handle alone. They then reach each watcher
 * together, as one revision. Outside a batch, each call is a batch of its own. */
struct error *directory_begin(struct directory *directory) MUST_USE;
/* Ends the batch, even if it fails. Gives the store's revision, to which a batch that changed nothing adds nothing;
 * `ret_revision` may be NULL. */
struct error *directory_commit(struct directory *directory, uint64_t *ret_revision) MUST_USE;
void directory_abandon(struct directory *directory); /* Writes nothing. Harmless if no batch is open. */

struct error *directory_revision(struct directory *directory, uint64_t *ret) MUST_USE;

/* Never waits for the lock. The caller owns *ret. A file that cannot be read as its object is EBADMSG. */
struct error *directory_get(struct directory *directory, struct object_ref ref, json_t **ret) MUST_USE;

/* Visits the objects of a kind, in one namespace or (with NULL) in all, sorted by namespace and name. `object` is
 * borrowed. An error from `visit` ends the listing and is returned. A broken file is logged and left out. Inside a
 * batch, `visit` may write. */
typedef struct error *directory_visit_fn(void *context, enum kind kind, json_t *object);
struct error *directory_list(struct directory *directory, enum kind kind, const char *namespace,
                             directory_visit_fn *visit, void *context) MUST_USE;

/* Validates the object, then creates it or replaces all of it, status included. If it has a resourceVersion or a UID
 * and replaces another, they must be the current ones. The store sets uid, creationTimestamp, generation and
 * resourceVersion, in `object` too. A write that changes nothing is no new version. */
struct error *directory_put(struct directory *directory, enum kind kind, json_t *object) MUST_USE;
/* As `kubectl apply`: keeps the status, and the labels, annotations and fields that others wrote. */
struct error *directory_apply(struct directory *directory, enum kind kind, const json_t *object) MUST_USE;
/* Applies a JSON merge patch (RFC 7386) to the whole object. */
struct error *directory_patch(struct directory *directory, struct object_ref ref, const json_t *merge) MUST_USE;
struct error *directory_delete(struct directory *directory, struct object_ref ref) MUST_USE;

/* Issues a token for the service account of a pod, as the kubelet would get one. The Pod and its ServiceAccount must
 * both be in the store, and the token is good only while they are. The caller frees *ret_token. */
struct error *directory_issue_token(struct directory *directory, const char *namespace, const char *pod_name,
                                    const char *audience, int64_t lifetime_ms, char **ret_token) MUST_USE;
