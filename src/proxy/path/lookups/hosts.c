#include "proxy/path/lookups/hosts.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/map.h"
#include "base/metrics.h"
#include "base/vector.h"
#include "net/loop.h"
#include "net/resolver.h"
#include "proxy/path/lookups/bell.h"
#include "proxy/path/telemetry/series.h"

#include <pthread.h>

enum {
    MAX_HOSTS = 65536,    /* Also of their counts. */
    MAX_RESOLUTIONS = 32, /* At once; each is a thread. */
    /* The C library does not tell a record's TTL. An older answer still serves while a new one is fetched. */
    HOST_FRESH_MS = 5000,
    HOST_USABLE_MS = 30000,
    FAILURE_FRESH_MS = 1000,
};
#define UNUSED_HOST_MS MINUTES(10)
#define SWEEP_INTERVAL_MS MINUTES(1)

struct host {
    struct hosts *owner;
    char *name;
    struct list link; /* In `asked`, until the main thread takes it up. */
    bool in_progress;
    bool answered;
    int64_t answered_ms;
    int64_t used_ms;
    struct resolution *resolution;
    VECTOR(struct ip_addr) addresses;
    char *failure;
};

/* One client's connections to one host. */
struct uses {
    char *labels;
    uint64_t count;
    int64_t used_ms;
};

struct hosts {
    struct event_base *loop;
    void (*on_answer)(void *context);
    void *context;
    struct bell *bell;
    struct timer *sweep_timer;
    size_t resolutions;

    pthread_mutex_t lock; /* Guards the rest, and what it holds. */
    struct map by_name;
    struct map uses_by_labels;
    struct list asked;
};

/* NULL if the table is full. */
static struct host *use_host(struct hosts *hosts, const char *name)
{
    struct host *host = map_get_text(&hosts->by_name, name);
    if (!host && hosts->by_name.len == MAX_HOSTS)
        return NULL;
    if (!host) {
        host = NEW(struct host);
        *host = (struct host){.owner = hosts, .name = xstrdup(name)};
        list_init(&host->link);
        map_put_text(&hosts->by_name, host->name, host);
    }
    host->used_ms = clock_monotonic_ms();
    return host;
}

static void host_free(struct host *host)
{
    resolution_cancel(host->resolution);
    VECTOR_DONE(&host->addresses);
    free(host->failure);
    free(host->name);
    free(host);
}

static void uses_free(struct uses *uses)
{
    free(uses->labels);
    free(uses);
}

static void ask(struct host *host)
{
    if (host->in_progress)
        return;
    host->in_progress = true;
    list_append(&host->owner->asked, &host->link);
    bell_ring(host->owner->bell);
}

static struct host_answer choose_address(const struct host *host, int family, uint64_t turn)
{
    struct ip_addr fitting[RESOLVER_MAX_ADDRESSES];
    size_t count = 0;
    VECTOR_FOR_EACH (address, &host->addresses) {
        if (ip_addr_family(address) == family)
            fitting[count++] = *address;
    }
    if (count > 0)
        return (struct host_answer){.address = fitting[turn % count], .choices = count};
    count = host->addresses.len;
    return (struct host_answer){.address = host->addresses.items[turn % count], .choices = count};
}

struct host_answer hosts_look_up(struct hosts *hosts, const char *name, int family, uint64_t turn)
{
    struct host_answer answer = {0};
    pthread_mutex_lock(&hosts->lock);
    struct host *host = use_host(hosts, name);
    int64_t age_ms = host && host->answered ? host->used_ms - host->answered_ms : INT64_MAX;
    if (!host)
        answer.error = error_new(ENOSPC, "look up %s: %d host names are in use already", name, MAX_HOSTS);
    else if (host->failure && age_ms < FAILURE_FRESH_MS)
        answer.error = error_new(ENOENT, "%s", host->failure);
    else if (host->addresses.len > 0 && age_ms < HOST_USABLE_MS)
        answer = choose_address(host, family, turn);
    else
        answer.pending = true;
    if (host && (answer.pending || age_ms >= HOST_FRESH_MS))
        ask(host);
    pthread_mutex_unlock(&hosts->lock);
    return answer;
}

void hosts_count_use(struct hosts *hosts, const struct workload *client, const char *name)
{
    AUTO_BUFFER struct buffer labels = {0};
    series_add_source_labels(client, &labels);
    metrics_add_label(&labels, "hostname", name);
    pthread_mutex_lock(&hosts->lock);
    struct uses *uses = map_get(&hosts->uses_by_labels, buffer_slice(&labels));
    if (!uses && hosts->uses_by_labels.len < MAX_HOSTS) {
        uses = NEW(struct uses);
        uses->labels = xstrdup(buffer_text(&labels));
        map_put_text(&hosts->uses_by_labels, uses->labels, uses);
    }
    if (uses) {
        uses->count++;
        uses->used_ms = clock_monotonic_ms();
    }
    pthread_mutex_unlock(&hosts->lock);
}

static void on_resolved(void *context, const struct error *error, const struct ip_addr *addresses, size_t count)
{
    struct host *host = context;
    struct hosts *hosts = host->owner;
    host->resolution = NULL;
    hosts->resolutions--;
    pthread_mutex_lock(&hosts->lock);
    int64_t now_ms = clock_monotonic_ms();
    host->in_progress = false;
    /* A name server's hiccup does not cost an answer that is still usable. */
    if (!error || error->code != EAGAIN || host->addresses.len == 0 || now_ms - host->answered_ms >= HOST_USABLE_MS) {
        host->answered = true;
        host->answered_ms = now_ms;
        free(host->failure);
        host->failure = error ? xstrdup(error->text) : NULL;
        host->addresses.len = 0;
        for (size_t i = 0; i < count; i++)
            VECTOR_PUSH(&host->addresses, addresses[i]);
    }
    pthread_mutex_unlock(&hosts->lock);
    bell_ring(hosts->bell); /* Another may have waited for this thread. */
    hosts->on_answer(hosts->context);
}

static struct host *take_question(struct hosts *hosts)
{
    pthread_mutex_lock(&hosts->lock);
    struct list *first = list_pop(&hosts->asked);
    pthread_mutex_unlock(&hosts->lock);
    return first ? CONTAINER_OF(first, struct host, link) : NULL;
}

static void start_resolutions(void *context)
{
    struct hosts *hosts = context;
    for (struct host *host; hosts->resolutions < MAX_RESOLUTIONS && (host = take_question(hosts));) {
        host->resolution = resolution_start(hosts->loop, host->name, on_resolved, host);
        hosts->resolutions++;
    }
}

static void sweep(void *context)
{
    struct hosts *hosts = context;
    int64_t now_ms = clock_monotonic_ms();
    AUTO_VECTOR VECTOR(struct host *) stale_hosts = {0};
    AUTO_VECTOR VECTOR(struct uses *) stale_uses = {0};
    pthread_mutex_lock(&hosts->lock);
    MAP_FOR_EACH (struct host, host, &hosts->by_name) {
        if (now_ms - host->used_ms >= UNUSED_HOST_MS && !host->in_progress)
            VECTOR_PUSH(&stale_hosts, host);
    }
    MAP_FOR_EACH (struct uses, uses, &hosts->uses_by_labels) {
        if (now_ms - uses->used_ms >= SERIES_RETENTION_MS)
            VECTOR_PUSH(&stale_uses, uses);
    }
    VECTOR_FOR_EACH (host, &stale_hosts)
        host_free(map_remove_text(&hosts->by_name, (*host)->name));
    VECTOR_FOR_EACH (uses, &stale_uses)
        uses_free(map_remove_text(&hosts->uses_by_labels, (*uses)->labels));
    pthread_mutex_unlock(&hosts->lock);
    timer_start(hosts->sweep_timer, SWEEP_INTERVAL_MS);
}

struct error *hosts_new(struct event_base *loop, void (*on_answer)(void *context), void *context, struct hosts **ret)
{
    AUTO_FREE struct hosts *hosts = NEW(struct hosts);
    *hosts =
        (struct hosts){.loop = loop, .on_answer = on_answer, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(bell_new(loop, start_resolutions, hosts, &hosts->bell));
    list_init(&hosts->asked);
    hosts->sweep_timer = timer_new(loop, sweep, hosts);
    timer_start(hosts->sweep_timer, SWEEP_INTERVAL_MS);
    *ret = TAKE_PTR(hosts);
    return NULL;
}

void hosts_free(struct hosts *hosts)
{
    if (!hosts)
        return;
    MAP_FOR_EACH (struct host, host, &hosts->by_name)
        host_free(host);
    MAP_FOR_EACH (struct uses, uses, &hosts->uses_by_labels)
        uses_free(uses);
    map_done(&hosts->by_name);
    map_done(&hosts->uses_by_labels);
    timer_free(hosts->sweep_timer);
    bell_free(hosts->bell);
    free(hosts);
}

void hosts_write_metrics(struct hosts *hosts, struct buffer *out)
{
    static const struct metric metric = {"istio_on_demand_dns", METRIC_COUNTER,
                                         "Connections to an endpoint that is known by its host name."};
    metrics_write_header(out, &metric);
    pthread_mutex_lock(&hosts->lock);
    MAP_FOR_EACH (struct uses, uses, &hosts->uses_by_labels)
        metrics_write_sample(out, &metric, slice_of_text(uses->labels), uses->count);
    pthread_mutex_unlock(&hosts->lock);
}
