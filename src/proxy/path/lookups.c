#include "proxy/path/lookups.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/map.h"
#include "base/metrics.h"
#include "base/text.h"
#include "mesh/model.h"
#include "net/loop.h"
#include "net/resolver.h"
#include "proxy/path/telemetry/series.h"

#include <pthread.h>
#include <sys/eventfd.h>

enum {
    MAX_HOSTS = 65536, /* Also of their counts. */
    /* A pod may have as many as are still free: alone that is half of them, and it leaves the others as many. */
    MAX_DEMANDS = 131072,
    MAX_RESOLUTIONS = 32, /* At once; each is a thread. */
    /* The C library does not tell a record's TTL. An older answer still serves while a new one is fetched. */
    HOST_FRESH_MS = 5000,
    HOST_USABLE_MS = 30000,
    FAILURE_FRESH_MS = 1000,
};
#define UNUSED_ENTRY_MS MINUTES(10)
#define SWEEP_INTERVAL_MS MINUTES(1)

/* The demands that one pod was the first to make. It lasts as long as they do, which may be longer than the pod. */
struct share {
    char *uid;
    size_t count;
};

struct entry {
    struct lookups *owner;
    struct map *table;
    char *name;
    struct list link; /* In `asked`, until the main thread takes it up. */
    bool in_progress;
    bool answered;
    int64_t answered_ms;
    int64_t used_ms;
    struct resolution *resolution;
    VECTOR(struct ip_addr) addresses;
    char *failure;
    uint64_t count;
    struct share *share; /* Of a demand. */
};

struct lookups {
    struct event_base *loop;
    struct datapath_demand demand;
    void (*on_answer)(void *context);
    void *context;
    int bell;
    struct event *bell_event;
    struct timer *sweep_timer;
    size_t resolutions;

    pthread_mutex_t lock; /* Guards the rest, and the entries. */
    struct map hosts, demands;
    struct map host_counts; /* By label set. */
    struct map shares;      /* By the workload's UID. */
    struct list asked;
};

/* NULL if a table of hosts is full. */
static struct entry *use_entry(struct lookups *lookups, struct map *table, const char *name)
{
    struct entry *entry = map_get_text(table, name);
    if (!entry && table != &lookups->demands && table->len == MAX_HOSTS)
        return NULL;
    if (!entry) {
        entry = NEW(struct entry);
        *entry = (struct entry){.owner = lookups, .table = table, .name = xstrdup(name)};
        list_init(&entry->link);
        map_put_text(table, entry->name, entry);
    }
    entry->used_ms = clock_monotonic_ms();
    return entry;
}

static void entry_free(struct entry *entry)
{
    resolution_cancel(entry->resolution);
    list_remove(&entry->link);
    VECTOR_DONE(&entry->addresses);
    free(entry->failure);
    free(entry->name);
    free(entry);
}

static void ask(struct entry *entry)
{
    if (entry->in_progress)
        return;
    entry->in_progress = true;
    list_append(&entry->owner->asked, &entry->link);
    eventfd_write(entry->owner->bell, 1);
}

static struct host_answer choose_address(const struct entry *entry, int family, uint64_t turn)
{
    struct ip_addr fitting[RESOLVER_MAX_ADDRESSES];
    size_t count = 0;
    VECTOR_FOR_EACH (address, &entry->addresses) {
        if (ip_addr_family(address) == family)
            fitting[count++] = *address;
    }
    if (count > 0)
        return (struct host_answer){.address = fitting[turn % count], .choices = count};
    count = entry->addresses.len;
    return (struct host_answer){.address = entry->addresses.items[turn % count], .choices = count};
}

struct host_answer lookups_host(struct lookups *lookups, const char *host, int family, uint64_t turn)
{
    struct host_answer answer = {0};
    pthread_mutex_lock(&lookups->lock);
    struct entry *entry = use_entry(lookups, &lookups->hosts, host);
    int64_t age_ms = entry && entry->answered ? entry->used_ms - entry->answered_ms : INT64_MAX;
    if (!entry)
        answer.error = error_new(ENOSPC, "look up %s: %d host names are in use already", host, MAX_HOSTS);
    else if (entry->failure && age_ms < FAILURE_FRESH_MS)
        answer.error = error_new(ENOENT, "%s", entry->failure);
    else if (entry->addresses.len > 0 && age_ms < HOST_USABLE_MS)
        answer = choose_address(entry, family, turn);
    else
        answer.pending = true;
    if (entry && (answer.pending || age_ms >= HOST_FRESH_MS))
        ask(entry);
    pthread_mutex_unlock(&lookups->lock);
    return answer;
}

void lookups_count_host(struct lookups *lookups, const struct workload *client, const char *host)
{
    AUTO_BUFFER struct buffer labels = {0};
    series_add_source_labels(client, &labels);
    metrics_add_label(&labels, "hostname", host);
    pthread_mutex_lock(&lookups->lock);
    struct entry *entry = use_entry(lookups, &lookups->host_counts, buffer_text(&labels));
    if (entry)
        entry->count++;
    pthread_mutex_unlock(&lookups->lock);
}

static struct error *use_demand(struct lookups *lookups, const char *uid, const char *name, struct entry **ret)
{
    if (map_get_text(&lookups->demands, name)) {
        *ret = use_entry(lookups, &lookups->demands, name);
        return NULL;
    }
    struct share *share = map_get_text(&lookups->shares, uid);
    size_t count = share ? share->count : 0;
    if (count >= MAX_DEMANDS - lookups->demands.len)
        return error_new(ENOSPC,
                         "the pod has lately dialled %zu addresses, which is its share of %d with on-demand xDS", count,
                         MAX_DEMANDS);
    if (!share) {
        share = NEW(struct share);
        share->uid = xstrdup(uid);
        map_put_text(&lookups->shares, share->uid, share);
    }
    share->count++;
    *ret = use_entry(lookups, &lookups->demands, name);
    (*ret)->share = share;
    return NULL;
}

static void leave_share(struct entry *entry)
{
    struct share *share = TAKE_PTR(entry->share);
    if (!share || --share->count > 0)
        return;
    map_remove_text(&entry->owner->shares, share->uid);
    free(share->uid);
    free(share);
}

struct error *lookups_demand(struct lookups *lookups, const struct workload *client, const char *network,
                             const struct ip_addr *ip, bool *ret_is_met)
{
    *ret_is_met = !lookups->demand.subscribe;
    if (*ret_is_met)
        return NULL;
    AUTO_FREE char *name = xasprintf("%s/%s", network, ip_addr_to_text(ip).text);
    pthread_mutex_lock(&lookups->lock);
    struct entry *entry = NULL;
    struct error *error = use_demand(lookups, client->uid, name, &entry);
    *ret_is_met = entry && entry->answered;
    if (entry && !*ret_is_met)
        ask(entry);
    pthread_mutex_unlock(&lookups->lock);
    return error;
}

void lookups_meet_demand(struct lookups *lookups, const char *name, bool is_met)
{
    pthread_mutex_lock(&lookups->lock);
    struct entry *entry = map_get_text(&lookups->demands, name);
    bool is_news = entry && is_met && !entry->answered;
    if (entry) {
        entry->answered = is_met;
        entry->in_progress = list_is_linked(&entry->link);
    }
    pthread_mutex_unlock(&lookups->lock);
    if (is_news)
        lookups->on_answer(lookups->context);
}

static void on_resolved(void *context, const struct error *error, const struct ip_addr *addresses, size_t count)
{
    struct entry *entry = context;
    struct lookups *lookups = entry->owner;
    entry->resolution = NULL;
    lookups->resolutions--;
    pthread_mutex_lock(&lookups->lock);
    int64_t now_ms = clock_monotonic_ms();
    entry->in_progress = false;
    /* A name server's hiccup does not cost an answer that is still usable. */
    if (!error || error->code != EAGAIN || entry->addresses.len == 0 || now_ms - entry->answered_ms >= HOST_USABLE_MS) {
        entry->answered = true;
        entry->answered_ms = now_ms;
        free(entry->failure);
        entry->failure = error ? xstrdup(error->text) : NULL;
        entry->addresses.len = 0;
        for (size_t i = 0; i < count; i++)
            VECTOR_PUSH(&entry->addresses, addresses[i]);
    }
    pthread_mutex_unlock(&lookups->lock);
    event_active(lookups->bell_event, EV_READ, 0); /* Another may have waited for this thread. */
    lookups->on_answer(lookups->context);
}

static struct entry *take_question(struct lookups *lookups)
{
    struct entry *found = NULL;
    pthread_mutex_lock(&lookups->lock);
    LIST_FOR_EACH (struct entry, entry, &lookups->asked, link) {
        if (entry->table == &lookups->demands || lookups->resolutions < MAX_RESOLUTIONS) {
            list_remove(&(found = entry)->link);
            break;
        }
    }
    pthread_mutex_unlock(&lookups->lock);
    return found;
}

static void take_questions(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    struct lookups *lookups = context;
    eventfd_read(lookups->bell, &(eventfd_t){0});
    for (struct entry *entry; (entry = take_question(lookups));) {
        if (entry->table == &lookups->demands) {
            lookups->demand.subscribe(lookups->demand.context, entry->name);
        } else {
            entry->resolution = resolution_start(lookups->loop, entry->name, on_resolved, entry);
            lookups->resolutions++;
        }
    }
}

static void sweep_table(struct lookups *lookups, struct map *table, int64_t last_use_ms)
{
    AUTO_VECTOR VECTOR(struct entry *) stale = {0};
    pthread_mutex_lock(&lookups->lock);
    MAP_FOR_EACH (struct entry, entry, table) {
        if (entry->used_ms <= last_use_ms && !entry->resolution && !list_is_linked(&entry->link))
            VECTOR_PUSH(&stale, entry);
    }
    VECTOR_FOR_EACH (entry, &stale) {
        map_remove_text(table, (*entry)->name);
        leave_share(*entry);
    }
    pthread_mutex_unlock(&lookups->lock);
    VECTOR_FOR_EACH (entry, &stale) {
        if (table == &lookups->demands)
            lookups->demand.unsubscribe(lookups->demand.context, (*entry)->name);
        entry_free(*entry);
    }
}

void lookups_sweep(struct lookups *lookups, int64_t now_ms)
{
    sweep_table(lookups, &lookups->hosts, now_ms - UNUSED_ENTRY_MS);
    sweep_table(lookups, &lookups->demands, now_ms - UNUSED_ENTRY_MS);
    sweep_table(lookups, &lookups->host_counts, now_ms - SERIES_RETENTION_MS);
}

static void sweep(void *context)
{
    struct lookups *lookups = context;
    lookups_sweep(lookups, clock_monotonic_ms());
    timer_start(lookups->sweep_timer, SWEEP_INTERVAL_MS);
}

struct error *lookups_new(struct event_base *loop, const struct datapath_demand *demand,
                          void (*on_answer)(void *context), void *context, struct lookups **ret)
{
    int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0)
        return error_from_errno(errno, "create an event descriptor");
    struct lookups *lookups = *ret = NEW(struct lookups);
    *lookups = (struct lookups){
        .loop = loop,
        .demand = *demand,
        .on_answer = on_answer,
        .context = context,
        .bell = bell,
        .bell_event = must_allocate(event_new(loop, bell, EV_READ | EV_PERSIST, take_questions, lookups)),
        .sweep_timer = timer_new(loop, sweep, lookups),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    list_init(&lookups->asked);
    event_add(lookups->bell_event, NULL);
    timer_start(lookups->sweep_timer, SWEEP_INTERVAL_MS);
    return NULL;
}

void lookups_free(struct lookups *lookups)
{
    if (!lookups)
        return;
    struct map *tables[] = {&lookups->hosts, &lookups->demands, &lookups->host_counts};
    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        MAP_FOR_EACH (struct entry, entry, tables[i]) {
            leave_share(entry);
            entry_free(entry);
        }
        map_done(tables[i]);
    }
    map_done(&lookups->shares);
    timer_free(lookups->sweep_timer);
    event_free(lookups->bell_event);
    close_fd(&lookups->bell);
    free(lookups);
}

void lookups_write_metrics(struct lookups *lookups, struct buffer *out)
{
    static const struct metric metric = {"istio_on_demand_dns", METRIC_COUNTER,
                                         "Connections to an endpoint that is known by its host name."};
    metrics_write_header(out, &metric);
    pthread_mutex_lock(&lookups->lock);
    MAP_FOR_EACH (struct entry, entry, &lookups->host_counts)
        metrics_write_sample(out, &metric, slice_of_text(entry->name), entry->count);
    pthread_mutex_unlock(&lookups->lock);
}
