/* Kubernetes objects, wherever they are kept. A store belongs to one event loop.
 *
 * Every callback comes from the loop, never from inside the call that asked for it, and borrows its arguments:
 * json_incref what you keep, and do not change it. A callback may use the store in any way but to free it. */
#pragma once

#include "kube/kind.h"

struct event_base;
struct store;
struct store_call;
struct store_watch;

/* The back end that keeps a file for each object; see kube/directory.h. Creates `path` if need be. */
struct error *store_open_directory(struct event_base *base, const char *path, struct store **ret) MUST_USE;
/* Ends the watches and calls that remain, without calling back. Accepts NULL. */
void store_free(struct store *store);

/* Which objects a watch sees. The strings are copied. */
struct store_query {
    enum kind kind;
    const char *namespace; /* NULL for all. */
    const char *fields;    /* A field selector, such as "spec.nodeName=node1,status.phase!=Failed"; may be NULL. */
};

/* A watch lists, says that it is synced, and then reports changes; versions that came and went may be skipped.
 * It mends itself after any failure, which it logs, and still reports what was deleted meanwhile. */
struct store_watcher {
    void (*changed)(void *context, enum kind kind, const json_t *object); /* Also for a new object. */
    /* Also when the object stops matching the query, and before `changed` when another has taken its name. */
    void (*deleted)(void *context, struct object_ref ref, const char *uid);
    void (*synced)(void *context, enum kind kind); /* Once; may be NULL. */
    void *context;
};

struct store_watch *store_watch(struct store *store, const struct store_query *query,
                                const struct store_watcher *watcher);
void store_watch_cancel(struct store_watch *watch); /* Accepts NULL. */

/* `settled` is called after each run of events, once every watch is synced and has delivered every write up to
 * `revision`: the moment to act on them. Writes made together arrive in one run. It is also called when the revision
 * moved on through objects that no watch sees. A back end with no store-wide revision gives 0. */
typedef void store_settled_fn(void *context, uint64_t revision);
void store_on_settled(struct store *store, store_settled_fn *settled, void *context);

/* Gives either an error or the object as it is now stored (after a deletion, as it last was). Error codes:
 * ENOENT, no such object; EEXIST, the name is taken; ESTALE, the resourceVersion or UID is not the current one;
 * EINVAL, the object was refused. Any other means that the store failed, and that trying again may help. */
typedef void store_done_fn(void *context, const struct error *error, const json_t *object);

/* A call copies its arguments. Its handle is valid until `done` is called; `done` may be NULL. */
struct store_call *store_get(struct store *store, struct object_ref ref, store_done_fn *done, void *context);
struct store_call *store_create(struct store *store, enum kind kind, const json_t *object, store_done_fn *done,
                                void *context);
/* Replaces all but the status. Fails with ESTALE if the object has a resourceVersion or UID that is out of date. */
struct store_call *store_update(struct store *store, enum kind kind, const json_t *object, store_done_fn *done,
                                void *context);

struct store_patch {
    const json_t *merge; /* RFC 7386. */
    bool status;         /* Through the status subresource, which changes the status and metadata but not the spec. */
    const char *uid;     /* If set, the object must have this UID. */
};
struct store_call *store_patch(struct store *store, struct object_ref ref, const struct store_patch *patch,
                               store_done_fn *done, void *context);
/* `uid` is as in a patch. */
struct store_call *store_delete(struct store *store, struct object_ref ref, const char *uid, store_done_fn *done,
                                void *context);

/* Whose service-account token it is. The pod's name and UID are "" if the token is bound to no pod. */
struct token_owner {
    const char *namespace;
    const char *service_account;
    const char *pod_name;
    const char *pod_uid;
};
/* EACCES means that the token was refused; any other error, that it could not be checked. */
typedef void store_reviewed_fn(void *context, const struct error *error, const struct token_owner *owner);
struct store_call *store_review_token(struct store *store, struct slice token, const char *audience,
                                      store_reviewed_fn *reviewed, void *context);

/* The callback will not come. A write may still take effect. Accepts NULL. */
void store_call_cancel(struct store_call *call);
