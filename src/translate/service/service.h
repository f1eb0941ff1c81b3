/* Kubernetes Services, and the places of workloads in them. */
#pragma once

#include "translate/workload/workload.h"

enum { MAX_CLUSTER_IPS = 2 }; /* One of each family. */

struct service_port {
    struct port_mapping mapping;
    const char *name;
    const char *target_name; /* If the mapping has no target. */
    bool tcp;
};

struct service_record {
    struct record base;
    struct selector selector;
    struct resource *resource;
    const char *hostname;
    struct service_port *ports;
    uint32_t port_count;
    struct ip_addr ips[MAX_CLUSTER_IPS];
    uint8_t ip_count;
    enum ip_families ip_families;
    const char *traffic_distribution; /* "" leaves it to the namespace. */
    bool node_local;
    bool publish_not_ready;
};

extern const struct reader_of_kind service_reader;

struct memberships VECTOR_BODY(struct membership);

/* The lists of ports go into `arena`. */
void services_of_workload(const struct workload_record *workload, struct arena *arena, struct memberships *out);
const char *service_key(const struct service_record *service);
