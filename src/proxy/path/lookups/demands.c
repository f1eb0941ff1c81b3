#include "proxy/path/lookups/demands.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/map.h"
#include "base/vector.h"
#include "mesh/model.h"
#include "net/loop.h"
#include "proxy/path/lookups/bell.h"

#include <pthread.h>

/* A pod may have as many as are still free: alone that is half of them, and it leaves the others as many. */
enum { MAX_DEMANDS = 131072 };
#define UNUSED_DEMAND_MS MINUTES(10)
#define SWEEP_INTERVAL_MS MINUTES(1)

/* The demands that one pod was the first to make. It lasts as long as they do, which may be longer than the pod. */
struct share {
    char *uid;
    size_t count;
};

struct demand {
    char *name;
    struct list link; /* In `asked`, until the main thread takes it up. */
    bool in_progress;
    bool is_met;
    int64_t used_ms;
    struct share *share;
};

struct demands {
    struct datapath_demand xds;
    void (*on_met)(void *context);
    void *context;
    struct bell *bell;
    struct timer *sweep_timer;

    pthread_mutex_t lock; /* Guards the rest, and what it holds. */
    struct map by_name;
    struct map shares; /* By the workload's UID. */
    struct list asked;
};

static struct error *add_demand(struct demands *demands, const char *uid, const char *name, struct demand **ret)
{
    struct share *share = map_get_text(&demands->shares, uid);
    size_t count = share ? share->count : 0;
    if (count >= MAX_DEMANDS - demands->by_name.len)
        return error_new(ENOSPC,
                         "the pod has lately dialled %zu addresses, which is its share of %d with on-demand xDS", count,
                         MAX_DEMANDS);
    if (!share) {
        share = NEW(struct share);
        share->uid = xstrdup(uid);
        map_put_text(&demands->shares, share->uid, share);
    }
    share->count++;
    struct demand *demand = *ret = NEW(struct demand);
    *demand = (struct demand){.name = xstrdup(name), .share = share};
    list_init(&demand->link);
    map_put_text(&demands->by_name, demand->name, demand);
    return NULL;
}

static void leave_share(struct demands *demands, struct share *share)
{
    if (--share->count > 0)
        return;
    map_remove_text(&demands->shares, share->uid);
    free(share->uid);
    free(share);
}

static void demand_free(struct demand *demand)
{
    free(demand->name);
    free(demand);
}

/* Returns whether it is met. */
static bool use_demand(struct demands *demands, struct demand *demand)
{
    demand->used_ms = clock_monotonic_ms();
    if (!demand->is_met && !demand->in_progress) {
        demand->in_progress = true;
        list_append(&demands->asked, &demand->link);
        bell_ring(demands->bell);
    }
    return demand->is_met;
}

struct error *demands_make(struct demands *demands, const struct workload *client, const char *network,
                           const struct ip_addr *ip, bool *ret_is_met)
{
    AUTO_FREE char *name = xasprintf("%s/%s", network, ip_addr_to_text(ip).text);
    pthread_mutex_lock(&demands->lock);
    struct demand *demand = map_get_text(&demands->by_name, name);
    struct error *error = demand ? NULL : add_demand(demands, client->uid, name, &demand);
    *ret_is_met = demand && use_demand(demands, demand);
    pthread_mutex_unlock(&demands->lock);
    return error;
}

void demands_set_met(struct demands *demands, const char *name, bool is_met)
{
    pthread_mutex_lock(&demands->lock);
    struct demand *demand = map_get_text(&demands->by_name, name);
    bool is_news = demand && is_met && !demand->is_met;
    if (demand) {
        demand->is_met = is_met;
        demand->in_progress = list_is_linked(&demand->link);
    }
    pthread_mutex_unlock(&demands->lock);
    if (is_news)
        demands->on_met(demands->context);
}

static void subscribe_to_asked(void *context)
{
    struct demands *demands = context;
    for (;;) {
        pthread_mutex_lock(&demands->lock);
        struct list *first = list_pop(&demands->asked);
        pthread_mutex_unlock(&demands->lock);
        if (!first)
            return;
        demands->xds.subscribe(demands->xds.context, CONTAINER_OF(first, struct demand, link)->name);
    }
}

void demands_sweep(struct demands *demands, int64_t now_ms)
{
    AUTO_VECTOR VECTOR(struct demand *) stale = {0};
    pthread_mutex_lock(&demands->lock);
    MAP_FOR_EACH (struct demand, demand, &demands->by_name) {
        if (now_ms - demand->used_ms >= UNUSED_DEMAND_MS && !list_is_linked(&demand->link))
            VECTOR_PUSH(&stale, demand);
    }
    VECTOR_FOR_EACH (demand, &stale) {
        map_remove_text(&demands->by_name, (*demand)->name);
        leave_share(demands, (*demand)->share);
    }
    pthread_mutex_unlock(&demands->lock);
    VECTOR_FOR_EACH (demand, &stale) {
        demands->xds.unsubscribe(demands->xds.context, (*demand)->name);
        demand_free(*demand);
    }
}

static void sweep(void *context)
{
    struct demands *demands = context;
    demands_sweep(demands, clock_monotonic_ms());
    timer_start(demands->sweep_timer, SWEEP_INTERVAL_MS);
}

struct error *demands_new(struct event_base *loop, const struct datapath_demand *xds, void (*on_met)(void *context),
                          void *context, struct demands **ret)
{
    AUTO_FREE struct demands *demands = NEW(struct demands);
    *demands = (struct demands){.xds = *xds, .on_met = on_met, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(bell_new(loop, subscribe_to_asked, demands, &demands->bell));
    list_init(&demands->asked);
    demands->sweep_timer = timer_new(loop, sweep, demands);
    timer_start(demands->sweep_timer, SWEEP_INTERVAL_MS);
    *ret = TAKE_PTR(demands);
    return NULL;
}

void demands_free(struct demands *demands)
{
    if (!demands)
        return;
    MAP_FOR_EACH (struct demand, demand, &demands->by_name) {
        leave_share(demands, demand->share);
        demand_free(demand);
    }
    map_done(&demands->by_name);
    map_done(&demands->shares);
    timer_free(demands->sweep_timer);
    bell_free(demands->bell);
    free(demands);
}
