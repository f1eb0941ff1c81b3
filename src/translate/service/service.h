/* What Services and ServiceEntries have in common: host names, ports, members and a waypoint. */
#pragma once

#include "translate/waypoint/waypoint.h"
#include "translate/workload/workload.h"

struct service_port {
    struct port_mapping mapping;
    const char *name;
    const char *target_name; /* If the mapping has no target. */
    bool tcp;
};

struct cluster_ip {
    struct group_member member;
    const struct service_record *service;
};

/* A claim to a host name. Of several in one namespace a Service wins, and else the oldest ServiceEntry. */
struct service_host {
    const struct service_record *service;
    const char *name;
    const char *written, *field; /* How and where a ServiceEntry has it. */
    struct resource *resource;
    struct group_member in_namespace, everywhere;
    const struct ip_range *addresses;
    struct cluster_ip *cluster_ips; /* Of a Service: one for each address. */
    uint32_t address_count;
};

struct service_record {
    struct record base;
    struct selector selector;
    const struct waypoint_wish *waypoint;
    struct service_host *hosts;
    struct service_port *ports;
    const char *const *alt_names;
    uint32_t host_count, port_count, alt_name_count;
    int64_t created_ms;
    const char *traffic_distribution; /* "" leaves it to the namespace. */
    struct balancing balancing;       /* Its mode, if it has one, overrides the distribution. */
    enum ip_families ip_families;
    bool client_affinity;
    uint64_t global_scopes; /* Those that its own labels match. */
    struct waypoint_use *waypoint_use;
};

/* Reads what any kind has in its metadata. */
void service_read_metadata(struct service_record *service, const json_t *object);
/* As in struct reader_of_kind, but that the first does not free `old`. */
void service_replace(struct translator *translator, struct scope *scope, struct service_record *old,
                     struct service_record *fresh);
void service_touch(const void *record);
void service_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context);
void service_conditions(const struct translator *translator, const void *record, json_t *conditions);

/* The local service with that key, as a draft that lives in `arena`. Consulted. */
bool service_describe(const struct translator *translator, const char *key, struct arena *arena, struct service *ret);
resource_encode_fn service_resource_encode; /* The source is the key. */

/* Of two that are equally old, the first by namespace and name. */
bool service_is_older(const struct service_record *a, const struct service_record *b);
struct binding service_binding(const struct translator *translator, const struct service_record *service);

/* "<namespace>/<hostname>" */
static inline const char *host_key(const struct service_host *host)
{
    return resource_name(host->resource);
}

/* The workload's place in each of `hosts` that their service has won. */
void service_add_member(const struct translator *translator, const struct service_host *hosts, uint32_t host_count,
                        const struct workload_record *workload, struct workload_draft *draft);
/* The same for every service that selects it. */
void services_of_workload(const struct translator *translator, const struct workload_record *workload,
                          struct workload_draft *draft);
