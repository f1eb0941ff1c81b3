#include "proxy/dns/stats.h"

#include "base/metrics.h"
#include "base/text.h"

#include <inttypes.h>

#define DURATION_METRIC "istio_dns_upstream_request_duration_seconds"

static const struct {
    uint64_t limit_us;
    const char *label;
} buckets[DNS_DURATION_BUCKETS] = {
    {500, "0.0005"},  {1000, "0.001"},  {10000, "0.01"},      {100000, "0.1"},
    {1000000, "1.0"}, {5000000, "5.0"}, {UINT64_MAX, "+Inf"},
};

struct series {
    const char *type_name; /* One of a few constants, so a pod cannot make series without end. */
    enum dns_transport transport;
    struct buffer labels;
    struct dns_counts counts;
};

struct dns_source {
    struct dns_stats *owner;
    struct buffer labels;
    size_t holders;
    VECTOR(struct series) series;
};

struct dns_source *dns_source_hold(struct dns_stats *stats, const char *service, const char *revision)
{
    struct buffer labels = {0};
    metrics_add_label(&labels, "source_canonical_service", text_or(service, "unknown"));
    metrics_add_label(&labels, "source_canonical_revision", text_or(revision, "unknown"));
    struct dns_source *source = map_get(&stats->sources, buffer_slice(&labels));
    if (source) {
        buffer_done(&labels);
    } else {
        source = NEW(struct dns_source);
        source->owner = stats;
        source->labels = labels;
        map_put(&stats->sources, buffer_slice(&source->labels), source);
    }
    source->holders++;
    return source;
}

void dns_source_release(struct dns_source *source)
{
    if (!source || --source->holders > 0)
        return;
    map_remove(&source->owner->sources, buffer_slice(&source->labels));
    VECTOR_FOR_EACH (series, &source->series)
        buffer_done(&series->labels);
    VECTOR_DONE(&source->series);
    buffer_done(&source->labels);
    free(source);
}

struct dns_counts *dns_source_counts(struct dns_source *source, uint16_t type, enum dns_transport transport)
{
    const char *type_name = dns_type_name(type);
    VECTOR_FOR_EACH (series, &source->series) {
        if (series->transport == transport && text_equal(series->type_name, type_name))
            return &series->counts;
    }
    struct series added = {.type_name = type_name, .transport = transport};
    buffer_add(&added.labels, buffer_slice(&source->labels));
    metrics_add_label(&added.labels, "request_query_type", type_name);
    metrics_add_label(&added.labels, "request_protocol", transport == DNS_OVER_TCP ? "tcp" : "udp");
    VECTOR_PUSH(&source->series, added);
    return &source->series.items[source->series.len - 1].counts;
}

void dns_counts_add_duration(struct dns_counts *counts, uint64_t duration_us)
{
    size_t i = 0;
    while (duration_us > buckets[i].limit_us)
        i++;
    counts->durations[i]++;
    counts->total_duration_us += duration_us;
}

static void write_durations(const struct series *series, struct buffer *out)
{
    const char *labels = buffer_text(&series->labels);
    uint64_t count = 0, total_us = series->counts.total_duration_us;
    for (size_t i = 0; i < DNS_DURATION_BUCKETS; i++) {
        count += series->counts.durations[i];
        buffer_printf(out, DURATION_METRIC "_bucket{%s,le=\"%s\"} %" PRIu64 "\n", labels, buckets[i].label, count);
    }
    buffer_printf(out, DURATION_METRIC "_sum{%s} %" PRIu64 ".%06" PRIu64 "\n", labels, total_us / 1000000,
                  total_us % 1000000);
    buffer_printf(out, DURATION_METRIC "_count{%s} %" PRIu64 "\n", labels, count);
}

void dns_stats_write(const struct dns_stats *stats, struct buffer *out)
{
    static const struct metric counters[] = {
        {"istio_dns_requests", METRIC_COUNTER, "DNS queries from pods."},
        {"istio_dns_upstream_requests", METRIC_COUNTER, "DNS queries relayed to another server."},
        {"istio_dns_upstream_failures", METRIC_COUNTER, "Relayed DNS queries that got no response."},
    };
    for (size_t i = 0; i < ARRAY_LEN(counters); i++) {
        metrics_write_header(out, &counters[i]);
        MAP_FOR_EACH (struct dns_source, source, &stats->sources) {
            VECTOR_FOR_EACH (series, &source->series) {
                const uint64_t values[] = {series->counts.requests, series->counts.relayed, series->counts.failed};
                metrics_write_sample(out, &counters[i], buffer_slice(&series->labels), values[i]);
            }
        }
    }
    buffer_add_text(out, "# HELP " DURATION_METRIC " Time until another server answered a relayed DNS query.\n"
                         "# TYPE " DURATION_METRIC " histogram\n");
    MAP_FOR_EACH (struct dns_source, source, &stats->sources) {
        VECTOR_FOR_EACH (series, &source->series) {
            if (series->counts.relayed > 0)
                write_durations(series, out);
        }
    }
}

void dns_stats_done(struct dns_stats *stats)
{
    map_done(&stats->sources);
}
