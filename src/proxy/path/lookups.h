/* Questions that a worker puts to the main thread, and the answers that are remembered: the addresses of a host name,
 * and, with on-demand xDS, whether the control plane has said all it knows of an address. */
#pragma once

#include "base/address.h"
#include "proxy/path/datapath.h"

struct lookups;
struct workload;

/* These belong to the main thread. `on_answer` runs on it after each answer. */
struct error *lookups_new(struct event_base *loop, const struct datapath_demand *demand,
                          void (*on_answer)(void *context), void *context, struct lookups **ret) MUST_USE;
void lookups_free(struct lookups *lookups); /* Accepts NULL. */
void lookups_meet_demand(struct lookups *lookups, const char *name, bool is_met);
void lookups_sweep(struct lookups *lookups, int64_t now_ms); /* Forgets what is unused. A timer calls it too. */
void lookups_write_metrics(struct lookups *lookups, struct buffer *out);

struct host_answer {
    bool pending;
    struct error *error; /* The caller frees it. */
    struct ip_addr address;
    size_t choices; /* How many addresses `turn` chooses among. */
};

/* These are for any thread, and never wait. A host's addresses of that family come before any others. */
struct host_answer lookups_host(struct lookups *lookups, const char *host, int family, uint64_t turn);
void lookups_count_host(struct lookups *lookups, const struct workload *client, const char *host);
/* A demand is always met unless xDS is on demand. A new one fails if `client` has made its share of them. */
struct error *lookups_demand(struct lookups *lookups, const struct workload *client, const char *network,
                             const struct ip_addr *ip, bool *ret_is_met) MUST_USE;
