/* The lines of the access log. Each function appends one to `out`, or nothing if its level is turned off. */
#pragma once

#include "base/error.h"
#include "proxy/path/telemetry/traffic.h"

struct traffic_totals {
    uint64_t sent; /* By the local pod. */
    uint64_t received;
    int64_t duration_ms;
};

void access_log_opened(const struct traffic *traffic, struct buffer *out);
/* `failure` may be NULL. Traffic that was never routed gets the short form. */
void access_log_closed(const struct traffic *traffic, const struct traffic_totals *totals, const struct error *failure,
                       struct buffer *out);
