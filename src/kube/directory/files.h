/* The files of a directory store.
 *
 *   lock                         held by whoever writes or lists
 *   revision                     the last revision whose objects are all in place
 *   changes/<revision>           what that revision wrote; only the latest are kept
 *   <plural>/<namespace>/<name>  an object, with no suffix because a name can be 253 bytes long
 *   token-key                    signs tokens
 *
 * Each file is replaced whole, so reading one needs no lock. A revision is committed once its list of changes exists:
 * if the writer dies after that, the next holder of the lock puts the objects in place. */
#pragma once

#include "base/text.h"
#include "kube/kind.h"

/* A watch that falls further behind than this lists again. */
enum { FILES_KEPT_REVISIONS = 256 };

/* EAGAIN if another holds the lock. */
struct error *files_try_lock(const char *root, int *ret_lock) MUST_USE;
void files_unlock(int *lock); /* Harmless on -1, which it leaves behind. */
#define AUTO_FILES_LOCK __attribute__((cleanup(files_unlock)))

struct error *files_read_revision(const char *root, uint64_t *ret) MUST_USE;
/* `ref` may be anything: one that no object could have is ENOENT. */
struct error *files_read_object(const char *root, struct object_ref ref, json_t **ret) MUST_USE;
/* The same in two steps. The first appends to `out`. */
struct error *files_read_object_text(const char *root, struct object_ref ref, struct buffer *out) MUST_USE;
struct error *files_parse_object(const char *root, struct object_ref ref, struct slice text, json_t **ret) MUST_USE;
/* Adds "<namespace>/<name>" for each object; a kind without namespaces has an empty one. `namespace` may be NULL. */
struct error *files_list(const char *root, enum kind kind, const char *namespace, struct text_list *out) MUST_USE;
/* Splits an entry of that list in place. */
struct object_ref files_entry_to_ref(enum kind kind, char *entry);

/* A change is {"object": {...}, "deleted": bool}. */
json_t *change_new(json_t *object, bool deleted) ALLOCATES;
struct change {
    struct object_ref ref;
    json_t *object; /* NULL if it was deleted. */
};
/* Borrows from `json`. Fails if that is not a change. */
bool change_parse(const json_t *json, struct change *ret);

/* An array of changes, each of which parses. ENOENT if the revision is no longer kept. */
struct error *files_read_changes(const char *root, uint64_t revision, json_t **ret) MUST_USE;
/* Needs the lock. `revision` follows the current one. */
struct error *files_commit(const char *root, uint64_t revision, const json_t *changes) MUST_USE;
