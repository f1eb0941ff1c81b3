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

/* Where the objects are, as the flags of cli/store_flags.h give it. A string is NULL if it was not given. */
struct store_choice {
    const char *directory;
    const char *kubeconfig;
    const char *context;
    bool is_for_command; /* Not for a role: nothing is logged, and a credential plugin may use the terminal. */
};

/* Opens the directory, or else the API server of the first that is there of: the kubeconfig, $KUBECONFIG,
 * ~/.kube/config, and this pod's service account. Fails with ENXIO if none is. It does not wait for the server. */
struct error *store_open(struct event_base *base, const struct store_choice *choice, struct store **ret) MUST_USE;
/* The back end that keeps a file for each object; see kube/directory.h. Creates `path` if need be. */
struct error *store_open_directory(struct event_base *base, const char *path, struct store **ret) MUST_USE;
/* Ends the watches and calls that remain, without calling back. Accepts NULL. */
void store_free(struct store *store);

/* Which objects a watch sees. The strings are copied. */
struct store_query {
    enum kind kind;
    const char *namespace; /* NULL for all. */
    const char *fields;    /* A field selector, such as "spec.nodeName=node1,status.phase!=Failed"; may be NULL. */
    const char *labels;    /* A label selector, such as "app=cart,tier!=test,canary,!legacy"; may be NULL. */
    bool background;       /* `settled` does not wait for this watch, which may be one that RBAC refuses. */
};

/* A watch lists, says that it is synced, and then reports changes; versions that came and went may be skipped.
 * It mends itself after any failure, which it logs, and still reports what was deleted meanwhile.
 * A kind whose CRD is missing has no objects. Objects from an API server come without managedFields. */
struct store_watcher {
    void (*changed)(void *context, enum kind kind, const json_t *object); /* Also for a new object. */
    /* Also when the object stops matching the query, and before `changed` when another has taken its name. */
    void (*deleted)(void *context, struct object_ref ref, const char *uid);
    void (*synced)(void *context, enum kind kind); /* Once; may be NULL. */
    void *context;
    /* If set, it is told of each failed request to an API server, in place of the log. The watch goes on. */
    void (*failed)(void *context, enum kind kind, const struct error *error);
};

struct store_watch *store_watch(struct store *store, const struct store_query *query,
                                const struct store_watcher *watcher);
void store_watch_cancel(struct store_watch *watch); /* Accepts NULL. */

/* `settled` is called after each run of events, once every watch is synced and has delivered every write up to
 * `revision`: the moment to act on them. Writes made together arrive in one run. It is also called when the revision
 * moved on through objects that no watch sees. An API server gives 0, and promises neither: its kinds arrive
 * independently. */
typedef void store_settled_fn(void *context, uint64_t revision);
void store_on_settled(struct store *store, store_settled_fn *settled, void *context);

/* Gives either an error or the object as it is now stored (after a deletion, as it last was). Error codes:
 * ENOENT, no such object; EEXIST, the name is taken; ESTALE, the resourceVersion or UID is not the current one;
 * EINVAL, the object was refused; EPERM, the credentials or RBAC do not allow it. Any other means that the store
 * failed, that a write may have taken effect, and that trying again may help. Writes to one object keep their order. */
typedef void store_done_fn(void *context, const struct error *error, const json_t *object);

/* A call copies its arguments. Its handle is valid until `done` is called; `done` may be NULL. */
struct store_call *store_get(struct store *store, struct object_ref ref, store_done_fn *done, void *context);
struct store_call *store_create(struct store *store, enum kind kind, const json_t *object, store_done_fn *done,
                                void *context);
/* Replaces all but the status. Fails with ESTALE if the object has a resourceVersion or UID that is out of date. */
struct store_call *store_update(struct store *store, enum kind kind, const json_t *object, store_done_fn *done,
                                void *context);

struct store_patch {
    const json_t *merge; /* RFC 7386. A metadata.resourceVersion in it must be the current one. */
    bool status;         /* Through the status subresource, which changes the status and metadata but not the spec. */
    const char *uid;     /* If set, the object must have this UID. */
};
struct store_call *store_patch(struct store *store, struct object_ref ref, const struct store_patch *patch,
                               store_done_fn *done, void *context);

struct store_apply {
    const json_t *object; /* Its name, and all the fields that the manager wants. */
    const char *manager;
};
/* Server-side apply, which creates the object if need be, and takes the fields from whoever had them. An API server
 * also removes those that the manager applied last time and now leaves out; a directory does not. */
struct store_call *store_apply(struct store *store, enum kind kind, const struct store_apply *apply,
                               store_done_fn *done, void *context);

/* `seen` may be NULL. Otherwise the object must still have the UID and the resourceVersion that are in it, or this
 * fails with ESTALE. After `done`, an object may still exist with a deletionTimestamp. */
struct store_call *store_delete(struct store *store, struct object_ref ref, const json_t *seen, store_done_fn *done,
                                void *context);

/* The same, but the object stays until those that it owns have gone, such as the pods of a DaemonSet. */
struct store_call *store_delete_in_foreground(struct store *store, struct object_ref ref, const json_t *seen,
                                              store_done_fn *done, void *context);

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

/* Appends the lateen_store_* metrics. */
void store_write_metrics(const struct store *store, struct buffer *out);

/* The same for a process that has several stores. Zeroed is empty. */
struct store_health {
    uint64_t failing_watches, watch_failures;
};
void store_add_health(const struct store *store, struct store_health *sum);
void store_health_write_metrics(const struct store_health *health, struct buffer *out);
