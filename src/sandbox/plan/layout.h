/* Where everything is in a sandbox's address space. Nodes are numbered from 1.
 *
 *   node N           172.18.0.N     fd00:172:18::N
 *   pod H of node N  10.244.N.H     fd00:10:244:N::H
 *   service S        10.96.0.S      fd00:10:96::S */
#pragma once

#include "base/address.h"

#define CLUSTER_DOMAIN "cluster.local"
#define SYSTEM_NAMESPACE "istio-system"

enum {
    LAYOUT_MAX_NODES = 3071, /* Pod ranges end at 10.255.255.0/24. */
    LAYOUT_ROUTER = 0xfffe,  /* The node number of what joins the nodes. */

    LAYOUT_GATEWAY_HOST = 1,
    LAYOUT_FIRST_POD_HOST = 2,
    LAYOUT_LAST_POD_HOST = 241,
    LAYOUT_PODS_PER_NODE = LAYOUT_LAST_POD_HOST - LAYOUT_FIRST_POD_HOST + 1,
    /* The mesh's own pods, which the plan does not hold. */
    LAYOUT_FIRST_CONTROL_HOST = 243,
    LAYOUT_FIRST_PROXY_HOST = 249,
    LAYOUT_HOSTS_PER_ROLE = 6,

    LAYOUT_CONTROL_SERVICE = 2,
    LAYOUT_DNS_SERVICE = 10,
    LAYOUT_FIRST_SERVICE = 11,
    LAYOUT_LAST_SERVICE = 0xfffe,
};

struct ip_addr layout_node_ip(int family, uint32_t node);
struct ip_addr layout_pod_ip(int family, uint32_t node, uint32_t host);
struct ip_range layout_pod_range(int family, uint32_t node);
struct ip_addr layout_service_ip(int family, uint32_t service);
/* Whether the sandbox needs the address for one of its first `node_count` nodes, their pods, or its own services. */
bool layout_reserves(const struct ip_addr *ip, uint32_t node_count);

/* A cluster's families are the first one or two of IPv4 and IPv6. */
static inline size_t layout_family_count(bool dual_stack)
{
    return dual_stack ? 2 : 1;
}

static inline int layout_family(size_t index)
{
    return index == 0 ? AF_INET : AF_INET6;
}
