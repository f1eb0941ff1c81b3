/* Which of a service's endpoints may take a connection, and the draw among them. Pure, and allocates nothing. */
#pragma once

#include "mesh/route.h"

enum hop_role {
    HOP_DESTINATION,
    HOP_WAYPOINT,
    HOP_NETWORK_GATEWAY, /* It is dialled directly, whichever network it belongs to. */
};

struct balance {
    const struct route_request *request;
    const struct service *service;
    struct endpoints endpoints;
    uint16_t port; /* Of the service. */
    enum hop_role role;
};

/* The endpoints that a draw could give: the usable ones that are closest to the client. */
struct candidates {
    const struct balance *balance;
    unsigned closeness;
    uint64_t total_capacity; /* Zero if there are none. */
    size_t next;
};

struct candidates balance_candidates(const struct balance *balance);
const struct endpoint *candidates_next(struct candidates *candidates); /* NULL at the end. */
/* One of the candidates, in proportion to its capacity, or NULL. */
const struct endpoint *balance_draw(const struct balance *balance, uint64_t *generator);
/* The same, but always the same one for one client address, in any process. A client moves only if its endpoint stops
 * being a candidate, or to one that has just become one. */
const struct endpoint *balance_by_client(const struct balance *balance);

/* 0 if the port leads nowhere on this endpoint. */
uint16_t balance_target_port(const struct balance *balance, const struct endpoint *endpoint);
/* `wanted` itself if the workload has it, else one of its family, else any, else NULL. `service` may be NULL. */
const struct ip_addr *balance_pick_address(const struct workload *workload, const struct service *service,
                                           const struct ip_addr *wanted);
/* NULL stands for passthrough. */
bool balance_avoids(const struct route_request *request, const struct workload *workload);
