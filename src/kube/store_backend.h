/* What a back end of kube/store.h implements, and what all of them share: the queue of calls, and each watch's memory
 * of what it has reported. */
#pragma once

#include "base/arena.h"
#include "base/list.h"
#include "base/map.h"
#include "kube/store.h"

struct store_backend {
    /* A call or a watch was added, or a watch cancelled. The work must wait for the loop's next pass. */
    void (*wake)(struct store *store);
    void (*free)(struct store *store); /* Whatever is still in the store's lists has been freed. */
};

/* A back end embeds this. */
struct store {
    const struct store_backend *backend;
    struct list calls; /* Oldest first. */
    struct list watches;
    store_settled_fn *settled;
    void *settled_context;
    uint64_t watch_failures;
};

void store_init(struct store *store, const struct store_backend *backend);

enum store_verb { STORE_GET, STORE_CREATE, STORE_UPDATE, STORE_PATCH, STORE_APPLY, STORE_DELETE, STORE_REVIEW };

struct store_call {
    struct list link;
    struct arena arena;
    enum store_verb verb;
    struct object_ref ref;
    json_t *body;        /* The object or the patch. */
    const char *uid;     /* "" for any. */
    const char *version; /* The same for a deletion's resourceVersion. */
    const char *manager;
    bool status;
    bool foreground;
    struct buffer token;
    const char *audience;
    store_done_fn *done;
    store_reviewed_fn *reviewed;
    void *context;
};

/* Each calls back, unless the call was cancelled, and frees it. */
void store_call_finish(struct store_call *call, const struct error *error, const json_t *object);
void store_call_finish_review(struct store_call *call, const struct error *error, const struct token_owner *owner);

struct store_watch {
    struct list link;
    struct store *store;
    struct arena arena;
    struct store_query query;
    struct store_watcher watcher;
    struct map reported;
    uint32_t listing; /* Counts the listings. */
    bool synced;
    bool cancelled; /* It reports nothing more; the back end frees it when that is safe. */
    /* For the back end. */
    bool listed;
    bool failing;
    uint64_t revision;
};

void store_watch_free(struct store_watch *watch);
/* These two take any object, and report what the query and earlier reports call for. */
void store_watch_see(struct store_watch *watch, enum kind kind, const json_t *object);
void store_watch_see_deletion(struct store_watch *watch, struct object_ref ref);
/* For an object that is known to match the query. */
void store_watch_report(struct store_watch *watch, const json_t *object);
/* An object that is neither seen nor kept between these two is reported as deleted. */
void store_watch_begin_listing(struct store_watch *watch);
void store_watch_end_listing(struct store_watch *watch);
/* For an object that exists but cannot be read: what was last reported stands. */
void store_watch_keep(struct store_watch *watch, struct object_ref ref);
