/* Where the workers report: the traffic metrics, counters of rarer events, and the log. Safe on any thread. */
#pragma once

#include "base/log.h"
#include "proxy/path/telemetry/denials.h"
#include "proxy/path/telemetry/series.h"

enum datapath_event {
    EVENT_TUNNEL_OPENED_OUTBOUND,
    EVENT_TUNNEL_OPENED_INBOUND,
    EVENT_TUNNEL_UNREACHABLE,
    EVENT_TUNNEL_HANDSHAKE_FAILED,
    EVENT_TUNNEL_PROTOCOL_ERROR,
    EVENT_TUNNEL_FLOODED,
    EVENT_TUNNEL_TIMED_OUT,
    EVENT_TUNNEL_LOST,
    EVENT_REVOKED_OUTBOUND,
    EVENT_REVOKED_INBOUND,
    EVENT_POD_QUOTA,
    EVENT_POD_BUFFER,
    EVENT_POD_ADDRESSES,
    EVENT_HANDSHAKE_QUOTA,
    EVENT_ACCEPT_FAILED,
    EVENT_NOT_ROUTED,
    EVENT_UNREGISTERED_REFUSED,
    EVENT_UNREGISTERED_AUDITED,
    EVENT_RETRY,
    EVENT_POLICY_MISSING,
    EVENT_LOG_DROPPED,
    DATAPATH_EVENT_COUNT,
};

struct telemetry {
    struct series_table *series;
    struct denials *denials;
    struct log_writer *log;
    _Atomic uint64_t events[DATAPATH_EVENT_COUNT];
};

/* Sets *ret even on failure. */
struct error *telemetry_start(uint32_t workers, label_set dropped_labels, struct telemetry **ret) MUST_USE;
void telemetry_stop(struct telemetry *telemetry);

static inline void telemetry_count(struct telemetry *telemetry, enum datapath_event event)
{
    telemetry->events[event]++;
}

/* Neither waits for the log's reader. The first takes whole lines, or nothing. */
void telemetry_write_log(struct telemetry *telemetry, struct slice lines);
void telemetry_log(struct telemetry *telemetry, enum log_level level, const char *scope, const char *format, ...)
    PRINTF_LIKE(4, 5);

struct telemetry_levels {
    uint64_t outbound_sockets;
    uint64_t inbound_sockets;
    uint64_t buffered_bytes;
};

void telemetry_write_metrics(struct telemetry *telemetry, const struct telemetry_levels *levels, struct buffer *out);

/* For a hand-over. The first leaves the counters at zero. */
Handover__Counters *telemetry_give_counters(struct telemetry *telemetry, struct arena *arena) ALLOCATES;
void telemetry_add_counters(struct telemetry *telemetry, const Handover__Counters *counters);
