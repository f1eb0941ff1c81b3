#include "proxy/path/telemetry/access_log.h"

#include "base/log.h"

#define SCOPE "access"

static void add_identity(struct log_line *line, const char *key, const struct traffic *traffic,
                         void (*describe)(const struct traffic *traffic, struct buffer *out))
{
    AUTO_BUFFER struct buffer identity = {0};
    if (traffic->tunnelled)
        describe(traffic, &identity);
    log_line_add_text(line, key, buffer_text(&identity));
}

static struct log_line begin(const struct traffic *traffic, enum log_level level, const char *message,
                             struct buffer *out)
{
    static const struct workload unknown;
    const struct workload *source = traffic->source ? traffic->source : &unknown;
    const struct workload *destination = traffic->destination ? traffic->destination : &unknown;

    struct log_line line = log_line_begin(out, level, SCOPE, message);
    log_line_add_address(&line, "src.addr", ip_port_to_text(&traffic->source_address).text);
    log_line_add_text(&line, "src.workload", source->name);
    log_line_add_text(&line, "src.namespace", source->namespace);
    add_identity(&line, "src.identity", traffic, traffic_add_source_identity);
    log_line_add_text(&line, "src.cluster", source->cluster_id);
    log_line_add_address(&line, "dst.addr", ip_port_to_text(&traffic->next_hop).text);
    log_line_add_address(&line, "dst.hbone_addr", traffic->authority);
    log_line_add_text(&line, "dst.service", traffic->service ? traffic->service->hostname : NULL);
    log_line_add_text(&line, "dst.workload", destination->name);
    log_line_add_text(&line, "dst.namespace", destination->namespace);
    add_identity(&line, "dst.identity", traffic, traffic_add_destination_identity);
    log_line_add_text(&line, "dst.cluster", destination->cluster_id);
    log_line_add_text(&line, "direction", traffic->inbound ? "inbound" : "outbound");
    return line;
}

void access_log_opened(const struct traffic *traffic, struct buffer *out)
{
    if (!log_enabled(LOG_LEVEL_DEBUG, SCOPE))
        return;
    struct log_line line = begin(traffic, LOG_LEVEL_DEBUG, "connection opened", out);
    log_line_end(&line);
}

void access_log_closed(const struct traffic *traffic, const struct traffic_totals *totals, const struct error *failure,
                       struct buffer *out)
{
    enum log_level level = !traffic->routed ? LOG_LEVEL_WARN : failure ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO;
    if (!log_enabled(level, SCOPE))
        return;
    struct log_line line = begin(traffic, level, traffic->routed ? "connection complete" : "connection failed", out);
    if (traffic->routed) {
        AUTO_BUFFER struct buffer duration = {0};
        buffer_add_decimal(&duration, (uint64_t)totals->duration_ms);
        buffer_add_text(&duration, "ms");
        log_line_add_number(&line, "bytes_sent", totals->sent);
        log_line_add_number(&line, "bytes_recv", totals->received);
        log_line_add_text(&line, "duration", buffer_text(&duration));
    }
    log_line_add_text(&line, "error", failure ? failure->text : NULL);
    log_line_end(&line);
}
