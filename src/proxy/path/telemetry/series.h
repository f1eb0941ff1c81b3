/* The standard TCP metrics. Connections with the same labels share a series, in which each worker has counters of its
 * own. Only opening and closing a connection takes a lock. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/message.h"
#include "proto/handover.pb-c.h"
#include "proxy/path/telemetry/traffic.h"

#include <stdatomic.h>

/* A series is forgotten after this long without a connection. */
#define SERIES_RETENTION_MS HOURS(1)

struct series_table;

/* One worker's part of a series. Only that worker writes it. */
struct tally {
    _Alignas(64) struct series *series;
    _Atomic uint64_t received; /* From client to server, whoever reports it. */
    _Atomic uint64_t sent;
};

typedef uint32_t label_set;
/* Reads a list of the labels that can be dropped, with commas between. */
struct error *series_parse_labels(const char *list, label_set *ret) MUST_USE;

/* Connections that differ only in `dropped` labels share a series. */
struct series_table *series_table_new(uint32_t workers, label_set dropped) ALLOCATES;
void series_table_free(struct series_table *table);

/* A connection keeps its series from being forgotten. `scratch` is overwritten. */
struct tally *series_join(struct series_table *table, uint32_t worker, const struct traffic *traffic,
                          struct buffer *scratch, int64_t now_ms) __attribute__((returns_nonnull));
void series_leave(struct series_table *table, struct tally *tally, int64_t now_ms);

void tally_count_opened(struct tally *tally);
void tally_count_closed(struct tally *tally, enum traffic_flag flag);

static inline void tally_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount, memory_order_relaxed);
}

/* The eight that describe a workload, for other metrics that have them. */
void series_add_source_labels(const struct workload *source, struct buffer *labels);

/* Also forgets the series that have long had no connection. */
void series_table_write(struct series_table *table, int64_t now_ms, struct buffer *out);

/* For a hand-over. The first forgets what it gives, and leaves out series that have connections. */
void series_table_give(struct series_table *table, struct arena *arena, Handover__Counters *counters);
void series_table_add(struct series_table *table, const Handover__Counters *counters, int64_t now_ms);
Handover__Count *count_save(const char *name, uint64_t value, struct arena *arena) ALLOCATES;
