/* The DNS metrics. A source's series last as long as one of its pods, so that churn does not make them pile up. */
#pragma once

#include "base/map.h"
#include "mesh/dns_message.h"

enum { DNS_DURATION_BUCKETS = 7 };

struct dns_counts {
    uint64_t requests;
    uint64_t relayed;
    uint64_t failed;
    uint64_t durations[DNS_DURATION_BUCKETS];
    uint64_t total_duration_us;
};

/* Zeroed is empty. */
struct dns_stats {
    struct map sources;
};

/* The pods of one canonical service and revision. */
struct dns_source;

struct dns_source *dns_source_hold(struct dns_stats *stats, const char *service, const char *revision) ALLOCATES;
void dns_source_release(struct dns_source *source); /* Accepts NULL. */
/* Borrowed until the next call. */
struct dns_counts *dns_source_counts(struct dns_source *source, uint16_t type, enum dns_transport transport);
void dns_counts_add_duration(struct dns_counts *counts, uint64_t duration_us);

void dns_stats_write(const struct dns_stats *stats, struct buffer *out);
void dns_stats_done(struct dns_stats *stats); /* Every source must have been released. */
