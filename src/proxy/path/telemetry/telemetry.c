#include "proxy/path/telemetry/telemetry.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "base/text.h"
#include "proxy/path/telemetry/log_writer.h"

#include <unistd.h>

static const struct metric tunnels = {"lateen_tunnels_opened", METRIC_COUNTER, "Tunnels that finished a handshake."};
static const struct metric failures = {"lateen_tunnel_failures", METRIC_COUNTER, "Tunnels that ended in an error."};
static const struct metric revoked = {"istio_crl_policy_rejections", METRIC_COUNTER,
                                      "Tunnels that were refused or cut because a certificate is revoked."};
static const struct metric limits = {"lateen_limit_refusals", METRIC_COUNTER, "Times that a limit was met."};
static const struct metric unrouted = {"lateen_connections_unrouted", METRIC_COUNTER,
                                       "Connections that were refused before they had a route."};
static const struct metric unregistered = {
    "lateen_connections_unregistered", METRIC_COUNTER,
    "Connections to addresses that the mesh does not know, under REGISTRY_ONLY."};
static const struct metric retries = {"lateen_connection_retries", METRIC_COUNTER,
                                      "Outbound attempts that failed and were made again."};
static const struct metric missing = {"lateen_connections_missing_policy", METRIC_COUNTER,
                                      "Connections that were authorized without a policy that their workload names."};
static const struct metric dropped = {"lateen_log_lines_dropped", METRIC_COUNTER,
                                      "Lines lost because the log was not read fast enough."};

/* The samples of one metric stand together. */
static const struct {
    const struct metric *metric;
    const char *labels;
} event_samples[DATAPATH_EVENT_COUNT] = {
    [EVENT_TUNNEL_OPENED_OUTBOUND] = {&tunnels, "reporter=\"source\""},
    [EVENT_TUNNEL_OPENED_INBOUND] = {&tunnels, "reporter=\"destination\""},
    [EVENT_TUNNEL_UNREACHABLE] = {&failures, "reason=\"unreachable\""},
    [EVENT_TUNNEL_HANDSHAKE_FAILED] = {&failures, "reason=\"handshake\""},
    [EVENT_TUNNEL_PROTOCOL_ERROR] = {&failures, "reason=\"protocol\""},
    [EVENT_TUNNEL_FLOODED] = {&failures, "reason=\"flood\""},
    [EVENT_TUNNEL_TIMED_OUT] = {&failures, "reason=\"timeout\""},
    [EVENT_TUNNEL_LOST] = {&failures, "reason=\"lost\""},
    [EVENT_REVOKED_OUTBOUND] = {&revoked, "reporter=\"source\""},
    [EVENT_REVOKED_INBOUND] = {&revoked, "reporter=\"destination\""},
    [EVENT_POD_QUOTA] = {&limits, "limit=\"pod_sockets\""},
    [EVENT_POD_BUFFER] = {&limits, "limit=\"pod_buffer\""},
    [EVENT_POD_ADDRESSES] = {&limits, "limit=\"pod_addresses\""},
    [EVENT_HANDSHAKE_QUOTA] = {&limits, "limit=\"handshakes\""},
    [EVENT_ACCEPT_FAILED] = {&limits, "limit=\"descriptors\""},
    [EVENT_NOT_ROUTED] = {&unrouted, NULL},
    [EVENT_UNREGISTERED_REFUSED] = {&unregistered, "action=\"refused\""},
    [EVENT_UNREGISTERED_AUDITED] = {&unregistered, "action=\"audited\""},
    [EVENT_RETRY] = {&retries, NULL},
    [EVENT_POLICY_MISSING] = {&missing, NULL},
    [EVENT_LOG_DROPPED] = {&dropped, NULL},
};

struct error *telemetry_start(uint32_t workers, label_set dropped_labels, struct telemetry **ret)
{
    struct telemetry *telemetry = *ret = NEW(struct telemetry);
    telemetry->series = series_table_new(workers, dropped_labels);
    telemetry->denials = denials_new();
    return log_writer_start(STDOUT_FILENO, &telemetry->log);
}

void telemetry_stop(struct telemetry *telemetry)
{
    log_writer_stop(telemetry->log);
    series_table_free(telemetry->series);
    denials_free(telemetry->denials);
    free(telemetry);
}

void telemetry_write_log(struct telemetry *telemetry, struct slice lines)
{
    if (lines.len > 0 && !log_writer_add(telemetry->log, lines))
        telemetry_count(telemetry, EVENT_LOG_DROPPED);
}

void telemetry_log(struct telemetry *telemetry, enum log_level level, const char *scope, const char *format, ...)
{
    if (!log_enabled(level, scope))
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    AUTO_BUFFER struct buffer out = {0};
    struct log_line line = log_line_begin(&out, level, scope, message);
    log_line_end(&line);
    telemetry_write_log(telemetry, buffer_slice(&out));
}

void telemetry_write_metrics(struct telemetry *telemetry, const struct telemetry_levels *levels, struct buffer *out)
{
    static const struct metric sockets = {"istio_tcp_sockets_open", METRIC_GAUGE, "Accepted sockets that are open."};
    static const struct metric buffered = {"lateen_buffered_bytes", METRIC_GAUGE, "Bytes that wait for slow readers."};

    series_table_write(telemetry->series, clock_monotonic_ms(), out);
    metrics_write_header(out, &sockets);
    metrics_write_sample(out, &sockets, SLICE_LITERAL("reporter=\"source\""), levels->outbound_sockets);
    metrics_write_sample(out, &sockets, SLICE_LITERAL("reporter=\"destination\""), levels->inbound_sockets);
    metrics_write_single(out, &buffered, levels->buffered_bytes);
    for (size_t i = 0; i < DATAPATH_EVENT_COUNT; i++) {
        if (i == 0 || event_samples[i].metric != event_samples[i - 1].metric)
            metrics_write_header(out, event_samples[i].metric);
        metrics_write_sample(out, event_samples[i].metric, slice_of_text(event_samples[i].labels),
                             telemetry->events[i]);
    }
}

static char *sample_name(enum datapath_event event)
{
    return xasprintf("%s{%s}", event_samples[event].metric->name, text_or(event_samples[event].labels, ""));
}

Handover__Counters *telemetry_give_counters(struct telemetry *telemetry, struct arena *arena)
{
    Handover__Counters *counters = message_new(arena, &handover__counters__descriptor);
    series_table_give(telemetry->series, arena, counters);
    for (enum datapath_event event = 0; event < DATAPATH_EVENT_COUNT; event++) {
        AUTO_FREE char *name = sample_name(event);
        MESSAGE_APPEND(arena, counters, events, count_save(name, atomic_exchange(&telemetry->events[event], 0), arena));
    }
    return counters;
}

void telemetry_add_counters(struct telemetry *telemetry, const Handover__Counters *counters)
{
    series_table_add(telemetry->series, counters, clock_monotonic_ms());
    for (enum datapath_event event = 0; event < DATAPATH_EVENT_COUNT; event++) {
        AUTO_FREE char *name = sample_name(event);
        for (size_t i = 0; i < counters->n_events; i++)
            telemetry->events[event] += text_equal(name, counters->events[i]->name) ? counters->events[i]->value : 0;
    }
}
