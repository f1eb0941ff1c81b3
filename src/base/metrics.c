#include "base/metrics.h"

#include "base/text.h"

void metrics_add_label(struct buffer *labels, const char *name, const char *value)
{
    if (labels->len > 0)
        buffer_add_byte(labels, ',');
    buffer_add_text(labels, name);
    buffer_add_text(labels, "=\"");
    /* One byte that is not UTF-8 would make Prometheus drop the whole scrape. */
    bool is_utf8 = text_is_utf8(slice_of_text(value));
    struct slice rest = slice_of_text(value);
    for (uint8_t byte; slice_take_u8(&rest, &byte);) {
        if (byte == '"' || byte == '\\' || byte == '\n')
            buffer_add_byte(labels, '\\');
        if (byte == '\n')
            byte = 'n';
        buffer_add_byte(labels, byte < ' ' || (byte >= 0x80 && !is_utf8) ? '?' : byte);
    }
    buffer_add_byte(labels, '"');
}

void metrics_write_header(struct buffer *out, const struct metric *metric)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                  metric->type == METRIC_COUNTER ? "counter" : "gauge");
}

void metrics_write_sample(struct buffer *out, const struct metric *metric, struct slice labels, uint64_t value)
{
    buffer_add_text(out, metric->name);
    if (metric->type == METRIC_COUNTER)
        buffer_add_text(out, "_total");
    if (labels.len > 0)
        buffer_printf(out, "{%.*s}", SLICE_ARGS(labels));
    buffer_add_byte(out, ' ');
    buffer_add_decimal(out, value);
    buffer_add_byte(out, '\n');
}

void metrics_write_single(struct buffer *out, const struct metric *metric, uint64_t value)
{
    metrics_write_header(out, metric);
    metrics_write_sample(out, metric, (struct slice){0}, value);
}

void metrics_write_by_label(struct buffer *out, const struct metric *metric, const char *label,
                            const char *const *values, const uint64_t *counts, size_t len)
{
    metrics_write_header(out, metric);
    for (size_t i = 0; i < len; i++) {
        AUTO_BUFFER struct buffer labels = {0};
        metrics_add_label(&labels, label, values[i]);
        metrics_write_sample(out, metric, buffer_slice(&labels), counts[i]);
    }
}

void metrics_write_end(struct buffer *out)
{
    buffer_add_text(out, "# EOF\n");
}
