/* Which Services of a cluster other clusters may use: those that serviceScopeConfigs select, and their waypoints. */
#pragma once

#include "translate/service/service.h"

enum host_reach { REACH_CLUSTER, REACH_GLOBAL, REACH_GLOBAL_AS_WAYPOINT };

/* Consulted: see cluster.h. */
enum host_reach host_reach(const struct translator *translator, const struct service_host *host);
/* Takes out the memberships of services that are not global. Returns how many are left. */
uint32_t memberships_keep_global(const struct translator *translator, struct membership *items, size_t count);

/* For a record that comes into effect, and one that goes. */
void global_enter(struct translator *translator, struct service_record *service);
void global_leave(struct translator *translator, struct service_record *service);
/* Before a flush: finds the waypoints of the global services that have changed. */
void global_settle(struct translator *translator);
