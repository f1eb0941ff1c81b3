#include "proxy/path/telemetry/series.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/metrics.h"
#include "base/text.h"

#include <pthread.h>

enum {
    /* A series takes some 600 bytes, and 4 KiB of each scrape. Beyond this many, new ones lose their labels. */
    MAX_SERIES = 50000,
};
#define SWEEP_INTERVAL_MS MINUTES(1)

#define WORKLOAD_LABELS(side)                                                                                          \
    side "_principal", side "_workload", side "_canonical_service", side "_canonical_revision",                        \
        side "_workload_namespace", side "_app", side "_version", side "_cluster", side "_region", side "_zone"

/* A series' key is their values in this order, each with a NUL after it. */
static const char *const label_names[] = {
    "reporter",
    "connection_security_policy",
    WORKLOAD_LABELS("source"),
    WORKLOAD_LABELS("destination"),
    "destination_service",
    "destination_service_namespace",
    "destination_service_name",
};

static const char *const flag_names[TRAFFIC_FLAG_COUNT] = {
    [FLAG_NONE] = "-",
    [FLAG_DENY] = "DENY",
    [FLAG_NETWORK_POLICY] = "NETWORK_POLICY",
    [FLAG_IDENTITY_ERROR] = "IDENTITY_ERROR",
    [FLAG_H2_HANDSHAKE_FAILURE] = "H2_HANDSHAKE_FAILURE",
    [FLAG_TLS_FAILURE] = "TLS_FAILURE",
    [FLAG_CERT_REVOKED] = "CERT_REVOKED",
    [FLAG_CONNECT] = "CONNECT",
};

struct series {
    struct slice key;
    _Atomic uint64_t opened;
    _Atomic uint64_t closed[TRAFFIC_FLAG_COUNT];
    uint64_t inherited_received, inherited_sent; /* From the proxy before. */
    uint32_t users; /* Open connections and scrapes. This and the next are guarded by the table's lock. */
    int64_t last_used_ms;
    struct tally tallies[];
};

struct series_list VECTOR_BODY(struct series *);

struct series_table {
    pthread_mutex_t lock;
    struct map by_key;
    uint32_t workers;
    label_set dropped;
    int64_t swept_ms;
    _Atomic uint64_t unlabelled;
};

struct error *series_parse_labels(const char *list, label_set *ret)
{
    AUTO_TEXT_LIST struct text_list names = {0};
    text_list_add_fields(&names, slice_of_text(list), ',');
    label_set labels = 0;
    VECTOR_FOR_EACH (name, &names) {
        size_t i = 1; /* Without "reporter", every connection would count twice. */
        while (i < ARRAY_LEN(label_names) && !text_equal(*name, label_names[i]))
            i++;
        if (i == ARRAY_LEN(label_names))
            return error_new(EINVAL, "\"%s\" is not a label that can be dropped", *name);
        labels |= 1U << i;
    }
    *ret = labels;
    return NULL;
}

struct series_table *series_table_new(uint32_t workers, label_set dropped)
{
    struct series_table *table = NEW(struct series_table);
    pthread_mutex_init(&table->lock, NULL);
    table->workers = workers;
    table->dropped = dropped;
    return table;
}

void series_table_free(struct series_table *table)
{
    MAP_FOR_EACH (struct series, series, &table->by_key)
        free(series);
    map_done(&table->by_key);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static void add_value(struct buffer *key, const char *value)
{
    buffer_add(key, slice_of(value, strlen(value) + 1));
}

static void add_workload(struct buffer *key, const struct workload *workload)
{
    static const struct workload unknown;
    const struct workload *known = workload ? workload : &unknown;
    const char *values[] = {
        NULL, /* It ends the principal. */
        known->workload_name,
        known->canonical_name,
        known->canonical_revision,
        known->namespace,
        known->canonical_name,
        known->canonical_revision,
        known->cluster_id,
        known->locality.region,
        known->locality.zone,
    };
    for (size_t i = 0; i < ARRAY_LEN(values); i++)
        add_value(key, text_or(values[i], ""));
}

static struct slice empty_dropped_values(const struct series_table *table, struct buffer *key)
{
    if (!table->dropped)
        return buffer_slice(key);
    size_t kept = 0;
    struct slice rest = buffer_slice(key), value;
    for (size_t i = 0; i < ARRAY_LEN(label_names) && slice_take_until(&rest, '\0', &value); i++) {
        size_t len = table->dropped & 1U << i ? 0 : value.len;
        memmove(key->data + kept, value.data, len);
        key->data[kept + len] = '\0';
        kept += len + 1;
    }
    buffer_truncate(key, kept);
    return buffer_slice(key);
}

static struct slice make_key(const struct series_table *table, const struct traffic *traffic, struct buffer *key)
{
    buffer_truncate(key, 0);
    add_value(key, traffic->inbound ? "destination" : "source");
    add_value(key, traffic->tunnelled ? "mutual_tls" : "");
    traffic_add_source_identity(traffic, key);
    add_workload(key, traffic->source);
    traffic_add_destination_identity(traffic, key);
    add_workload(key, traffic->destination);
    add_value(key, traffic->service ? traffic->service->hostname : "");
    add_value(key, traffic->service ? traffic->service->namespace : "");
    add_value(key, traffic->service ? traffic->service->name : "");
    return empty_dropped_values(table, key);
}

static void add_labels(const char *const *names, size_t count, label_set dropped, struct slice values,
                       struct buffer *labels)
{
    struct slice value;
    for (size_t i = 0; i < count && slice_take_until(&values, '\0', &value); i++) {
        if (!(dropped & 1U << i))
            metrics_add_label(labels, names[i], text_or((const char *)value.data, "unknown"));
    }
}

void series_add_source_labels(const struct workload *source, struct buffer *labels)
{
    static const char *const names[] = {WORKLOAD_LABELS("source")};
    enum { LOCALITY_LABELS = 2 };
    AUTO_BUFFER struct buffer key = {0};
    traffic_add_source_identity(&(struct traffic){.source = source, .tunnelled = true}, &key);
    add_workload(&key, source);
    add_labels(names, ARRAY_LEN(names) - LOCALITY_LABELS, 0, buffer_slice(&key), labels);
}

static void sweep(struct series_table *table, int64_t now_ms)
{
    if (now_ms - table->swept_ms < SWEEP_INTERVAL_MS)
        return;
    table->swept_ms = now_ms;
    AUTO_VECTOR struct series_list stale = {0};
    MAP_FOR_EACH (struct series, series, &table->by_key) {
        if (series->users == 0 && now_ms - series->last_used_ms >= SERIES_RETENTION_MS)
            VECTOR_PUSH(&stale, series);
    }
    VECTOR_FOR_EACH (series, &stale)
        free(map_remove(&table->by_key, (*series)->key));
}

static struct series *find_or_add(struct series_table *table, struct slice key)
{
    struct series *series = map_get(&table->by_key, key);
    if (series)
        return series;
    size_t alignment = _Alignof(struct series), fixed = sizeof(*series) + table->workers * sizeof(struct tally);
    series = must_allocate(aligned_alloc(alignment, (fixed + key.len + alignment - 1) / alignment * alignment));
    memset(series, 0, fixed);
    series->key = slice_of(memcpy((uint8_t *)series + fixed, key.data, key.len), key.len);
    for (uint32_t i = 0; i < table->workers; i++)
        series->tallies[i].series = series;
    map_put(&table->by_key, series->key, series);
    return series;
}

struct tally *series_join(struct series_table *table, uint32_t worker, const struct traffic *traffic,
                          struct buffer *scratch, int64_t now_ms)
{
    struct slice key = make_key(table, traffic, scratch);
    pthread_mutex_lock(&table->lock);
    sweep(table, now_ms);
    if (table->by_key.len >= MAX_SERIES && !map_get(&table->by_key, key)) {
        key = make_key(table, &(struct traffic){.inbound = traffic->inbound, .tunnelled = traffic->tunnelled}, scratch);
        table->unlabelled++;
    }
    struct series *series = find_or_add(table, key);
    series->users++;
    pthread_mutex_unlock(&table->lock);
    return &series->tallies[worker];
}

void tally_count_opened(struct tally *tally)
{
    tally->series->opened++;
}

void tally_count_closed(struct tally *tally, enum traffic_flag flag)
{
    tally->series->closed[flag]++;
}

void series_leave(struct series_table *table, struct tally *tally, int64_t now_ms)
{
    struct series *series = tally->series;
    pthread_mutex_lock(&table->lock);
    series->users--;
    series->last_used_ms = now_ms;
    pthread_mutex_unlock(&table->lock);
}

enum tcp_metric { TCP_OPENED, TCP_CLOSED, TCP_FAILED, TCP_RECEIVED, TCP_SENT, TCP_METRIC_COUNT };

static const struct metric tcp_metrics[TCP_METRIC_COUNT] = {
    {"istio_tcp_connections_opened", METRIC_COUNTER, "TCP connections that were opened."},
    {"istio_tcp_connections_closed", METRIC_COUNTER, "TCP connections that were closed."},
    {"istio_tcp_connections_failed", METRIC_COUNTER, "TCP connections that were refused or ended in an error."},
    {"istio_tcp_received_bytes", METRIC_COUNTER, "Bytes from clients to servers."},
    {"istio_tcp_sent_bytes", METRIC_COUNTER, "Bytes from servers to clients."},
};

static uint64_t value_of(const struct series_table *table, const struct series *series, enum tcp_metric metric,
                         enum traffic_flag flag)
{
    if (metric == TCP_CLOSED || metric == TCP_FAILED)
        return series->closed[flag];
    if (metric == TCP_OPENED)
        return series->opened;
    uint64_t sum = metric == TCP_RECEIVED ? series->inherited_received : series->inherited_sent;
    for (uint32_t i = 0; i < table->workers; i++)
        sum += metric == TCP_RECEIVED ? series->tallies[i].received : series->tallies[i].sent;
    return sum;
}

/* Appends to the section of each metric, so that the labels are escaped once. */
static void write_series(const struct series_table *table, const struct series *series, struct buffer *sections)
{
    AUTO_BUFFER struct buffer labels = {0};
    add_labels(label_names, ARRAY_LEN(label_names), table->dropped, series->key, &labels);
    metrics_add_label(&labels, "request_protocol", "tcp");
    size_t common_len = labels.len;

    for (enum tcp_metric metric = 0; metric < TCP_METRIC_COUNT; metric++) {
        bool by_flag = metric == TCP_CLOSED || metric == TCP_FAILED;
        enum traffic_flag first = metric == TCP_FAILED ? FLAG_NONE + 1 : FLAG_NONE;
        enum traffic_flag last = by_flag ? TRAFFIC_FLAG_COUNT - 1 : FLAG_NONE;
        for (enum traffic_flag flag = first; flag <= last; flag++) {
            uint64_t count = value_of(table, series, metric, flag);
            if (by_flag && count == 0)
                continue;
            buffer_truncate(&labels, common_len);
            metrics_add_label(&labels, "response_flags", flag_names[flag]);
            metrics_write_sample(&sections[metric], &tcp_metrics[metric], buffer_slice(&labels), count);
        }
    }
}

void series_table_write(struct series_table *table, int64_t now_ms, struct buffer *out)
{
    /* The text is made without the lock, which the workers need. */
    AUTO_VECTOR struct series_list all = {0};
    pthread_mutex_lock(&table->lock);
    sweep(table, now_ms);
    MAP_FOR_EACH (struct series, series, &table->by_key) {
        series->users++;
        VECTOR_PUSH(&all, series);
    }
    pthread_mutex_unlock(&table->lock);

    struct buffer sections[TCP_METRIC_COUNT] = {0};
    VECTOR_FOR_EACH (series, &all)
        write_series(table, *series, sections);
    for (enum tcp_metric metric = 0; metric < TCP_METRIC_COUNT; metric++) {
        metrics_write_header(out, &tcp_metrics[metric]);
        buffer_add(out, buffer_slice(&sections[metric]));
        buffer_done(&sections[metric]);
    }
    static const struct metric unlabelled = {"lateen_connections_unlabelled", METRIC_COUNTER,
                                             "Connections counted without labels, because there were too many series."};
    metrics_write_single(out, &unlabelled, table->unlabelled);

    pthread_mutex_lock(&table->lock);
    VECTOR_FOR_EACH (series, &all)
        (*series)->users--;
    pthread_mutex_unlock(&table->lock);
}

static Handover__Series *save_series(const struct series_table *table, const struct series *series, struct arena *arena)
{
    Handover__Series *saved = message_new(arena, &handover__series__descriptor);
    saved->label_values = message_copy_bytes(arena, series->key);
    saved->opened = series->opened;
    saved->received_bytes = value_of(table, series, TCP_RECEIVED, FLAG_NONE);
    saved->sent_bytes = value_of(table, series, TCP_SENT, FLAG_NONE);
    for (enum traffic_flag flag = 0; flag < TRAFFIC_FLAG_COUNT; flag++) {
        if (series->closed[flag] > 0)
            MESSAGE_APPEND(arena, saved, closed, count_save(flag_names[flag], series->closed[flag], arena));
    }
    return saved;
}

Handover__Count *count_save(const char *name, uint64_t value, struct arena *arena)
{
    Handover__Count *saved = message_new(arena, &handover__count__descriptor);
    saved->name = arena_dup(arena, slice_of_text(name));
    saved->value = value;
    return saved;
}

void series_table_give(struct series_table *table, struct arena *arena, Handover__Counters *counters)
{
    pthread_mutex_lock(&table->lock);
    MAP_FOR_EACH (struct series, series, &table->by_key) {
        if (series->users == 0)
            MESSAGE_APPEND(arena, counters, series, save_series(table, series, arena));
    }
    for (size_t i = 0; i < counters->n_series; i++)
        free(map_remove(&table->by_key, message_slice(counters->series[i]->label_values)));
    pthread_mutex_unlock(&table->lock);
}

/* One that only another release knows counts as the most general failure. */
static enum traffic_flag flag_named(const char *name)
{
    for (enum traffic_flag flag = 0; flag < TRAFFIC_FLAG_COUNT; flag++) {
        if (text_equal(flag_names[flag], name))
            return flag;
    }
    return FLAG_CONNECT;
}

static void add_saved(struct series *series, const Handover__Series *saved)
{
    series->opened += saved->opened;
    series->inherited_received += saved->received_bytes;
    series->inherited_sent += saved->sent_bytes;
    for (size_t i = 0; i < saved->n_closed; i++)
        series->closed[flag_named(saved->closed[i]->name)] += saved->closed[i]->value;
}

void series_table_add(struct series_table *table, const Handover__Counters *counters, int64_t now_ms)
{
    for (size_t i = 0; i < counters->n_series; i++) {
        AUTO_BUFFER struct buffer values = {0};
        buffer_add(&values, message_slice(counters->series[i]->label_values));
        struct slice key = empty_dropped_values(table, &values);
        pthread_mutex_lock(&table->lock);
        if (key.len > 0 && (table->by_key.len < MAX_SERIES || map_get(&table->by_key, key))) {
            struct series *series = find_or_add(table, key);
            series->last_used_ms = now_ms;
            add_saved(series, counters->series[i]);
        }
        pthread_mutex_unlock(&table->lock);
    }
}
