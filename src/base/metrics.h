/* Writes OpenMetrics text, which Prometheus reads under either content type. Each role keeps its own counters and
 * calls these when it is scraped. */
#pragma once

#include "base/buffer.h"

#define METRICS_TYPE_OPENMETRICS "application/openmetrics-text;charset=utf-8;version=1.0.0"
#define METRICS_TYPE_PLAIN "text/plain; charset=utf-8"

enum metric_type { METRIC_COUNTER, METRIC_GAUGE };

struct metric {
    const char *name; /* Without "_total", which a counter's samples gain. */
    enum metric_type type;
    const char *help;
};

/* Appends name="value" to a label set, escaped. */
void metrics_add_label(struct buffer *labels, const char *name, const char *value);

/* A header precedes all of a metric's samples. */
void metrics_write_header(struct buffer *out, const struct metric *metric);
void metrics_write_sample(struct buffer *out, const struct metric *metric, struct slice labels, uint64_t value);
/* The header and the one sample of a metric that has no labels. */
void metrics_write_single(struct buffer *out, const struct metric *metric, uint64_t value);
/* The header and `len` samples of a metric that has one label, whose values are fixed. */
void metrics_write_by_label(struct buffer *out, const struct metric *metric, const char *label,
                            const char *const *values, const uint64_t *counts, size_t len);
void metrics_write_end(struct buffer *out);
