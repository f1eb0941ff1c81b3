/* Which service a connection is addressed to, when several services and a workload may have its address. Pure. */
#pragma once

#include "mesh/route.h"

/* Or NULL. `workload` is the one at the address, or NULL. The request's network must be set. */
const struct service *claim_winner(const struct mesh_index *mesh, const struct route_request *request,
                                   const struct workload *workload);

/* In the reserved blocks that entries' addresses are allocated from. No host has one, so no range means to hold it. */
bool address_is_virtual(const struct ip_addr *ip);
/* A pod, or a WorkloadEntry that answers HBONE. An endpoint of a ServiceEntry is only a part of that entry. */
bool workload_is_mesh_member(const struct workload *workload);
/* A passthrough service without ports covers all. */
bool service_covers_port(const struct service *service, uint16_t port);

/* Rather than a prediction of what kube-proxy or a waypoint does. */
static inline bool request_is_proxied(const struct route_request *request)
{
    return !request->uncaptured && !request->from_waypoint;
}
