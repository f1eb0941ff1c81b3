#include "cli/inspect/cluster.h"

#include "base/log.h"
#include "net/loop.h"

struct cluster {
    struct event_base *loop;
    struct store *store;
};

struct listing {
    struct event_base *loop;
    struct store_watch *watch;
    cluster_visit_fn *visit;
    void *context;
    struct error *failure;
};

struct error *cluster_open(const struct store_choice *choice, struct cluster **ret)
{
    TRY(log_filter_add("store=warn"));
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct store *store = NULL;
    TRY(store_open(loop, choice, &store));
    *ret = NEW(struct cluster);
    **ret = (struct cluster){TAKE_PTR(loop), store};
    return NULL;
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    store_free(cluster->store);
    loop_free(cluster->loop);
    free(cluster);
}

/* The watch is cancelled before it starts to watch, so the right to list is enough. */
static void on_synced(void *context, enum kind kind UNUSED)
{
    struct listing *listing = context;
    store_watch_cancel(TAKE_PTR(listing->watch));
    loop_stop(listing->loop);
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct listing *listing = context;
    listing->failure = listing->visit(listing->context, kind, (json_t *)object);
    if (listing->failure)
        on_synced(listing, kind);
}

static void on_deleted(void *context UNUSED, struct object_ref ref UNUSED, const char *uid UNUSED)
{
}

static void on_failed(void *context, enum kind kind, const struct error *error)
{
    struct listing *listing = context;
    listing->failure = error_new(error->code == EPERM ? EPERM : EIO, "%s", error->text);
    on_synced(listing, kind);
}

struct error *cluster_list(struct cluster *cluster, const struct store_query *query, cluster_visit_fn *visit,
                           void *context)
{
    struct listing listing = {.loop = cluster->loop, .visit = visit, .context = context};
    const struct store_watcher watcher = {
        .changed = on_changed, .deleted = on_deleted, .synced = on_synced, .failed = on_failed, .context = &listing};
    listing.watch = store_watch(cluster->store, query, &watcher);
    event_base_dispatch(cluster->loop); /* Not loop_run: a signal should end the command as it ends any other. */
    return listing.failure;
}
