/* With on-demand xDS, the addresses that pods have dialled, and whether the control plane has said all that it knows of
 * each. Workers ask, and the main thread subscribes. */
#pragma once

#include "proxy/path/datapath.h"

struct demands;
struct workload;

/* These belong to the main thread. `on_met` runs on it each time that a demand comes to be met. */
struct error *demands_new(struct event_base *loop, const struct datapath_demand *xds, void (*on_met)(void *context),
                          void *context, struct demands **ret) MUST_USE;
void demands_free(struct demands *demands); /* Accepts NULL. */
void demands_set_met(struct demands *demands, const char *name, bool is_met);
void demands_sweep(struct demands *demands, int64_t now_ms); /* Forgets what is unused. A timer calls it too. */

/* For any thread, and never waits. A new demand fails if `client` has made its share of them. */
struct error *demands_make(struct demands *demands, const struct workload *client, const char *network,
                           const struct ip_addr *ip, bool *ret_is_met) MUST_USE;
