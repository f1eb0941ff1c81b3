/* Everything that the mesh holds, by each key that a connection needs.
 *
 * An index takes no locks. Functions that take it const change nothing, so any number of threads may call them
 * while none changes it. What they return is borrowed until the next change; hold a resource to keep it longer.
 * A change costs what it touches, and the result never depends on the order in which resources arrived. */
#pragma once

#include "mesh/codec.h"

struct mesh_index;

struct mesh_index *mesh_index_new(void) ALLOCATES;
/* Only the workloads of that node are local to it. With an empty `node`, as with mesh_index_new, all are. */
struct mesh_index *mesh_index_new_for_node(const char *node) ALLOCATES;
void mesh_index_free(struct mesh_index *mesh); /* Accepts NULL. */

DEFINE_AUTO(struct mesh_index *, mesh_index_free)

/* Each takes over the caller's reference, and replaces any resource with the same uid or key. */
void mesh_put_workload(struct mesh_index *mesh, const struct workload *workload);
void mesh_put_service(struct mesh_index *mesh, const struct service *service);
void mesh_put_address(struct mesh_index *mesh, struct mesh_address address);
void mesh_put_policy(struct mesh_index *mesh, const struct policy *policy);
/* Decodes an Authorization, or else an Address, and puts it. */
struct error *mesh_put_encoded(struct mesh_index *mesh, bool is_policy, struct slice encoding) MUST_USE;
/* Unknown names are harmless. An address is named by a workload's uid, or else a service's key. */
void mesh_remove_address(struct mesh_index *mesh, const char *name);
void mesh_remove_policy(struct mesh_index *mesh, const char *key);

/* Look-ups give NULL for what is not there. */
const struct workload *mesh_workload(const struct mesh_index *mesh, const char *uid);
const struct service *mesh_service(const struct mesh_index *mesh, const char *key);
const struct policy *mesh_policy(const struct mesh_index *mesh, const char *key);

/* The record of a pod that this proxy serves. */
const struct workload *mesh_local_workload(const struct mesh_index *mesh, const char *namespace, const char *name,
                                           const char *service_account);
/* Never one on the host's network. Of several, a pod wins, then one of this cluster, then one with a waypoint, then one
 * in the mesh. */
const struct workload *mesh_workload_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip);
/* Visits each workload that has this address, be it on the host's network. */
void mesh_visit_workloads_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                             void (*visit)(void *context, const struct workload *workload), void *context);
/* Whether a service that the client's namespace sees leads here, be it on the host's network. */
bool mesh_has_endpoint_at(const struct mesh_index *mesh, const char *network, const struct ip_port *address,
                          const char *client_namespace);
/* Among the services that the client's namespace sees: one with exactly this address, else one with a range that
 * holds it. The client's own namespace wins, then the longest prefix, then a canonical service. */
const struct service *mesh_service_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                                      const char *client_namespace);
/* Visits each service that some client might reach at this address. */
void mesh_visit_services_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                            void (*visit)(void *context, const struct service *service), void *context);
/* Whether a workload, or a service of any namespace, has exactly this address. */
bool mesh_has_address(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip);
/* As mesh_service_at, by host name, with no wildcard matching. */
const struct service *mesh_service_named(const struct mesh_index *mesh, struct slice hostname,
                                         const char *client_namespace);

/* As mesh_service_named, among the services that `accepts` does. `preferred_namespace` ranks after canonical. */
struct service_search {
    const char *client_namespace;
    const char *preferred_namespace;                                     /* May be NULL. */
    bool (*accepts)(const struct service *service, const void *context); /* May be NULL. */
    const void *context;
};
const struct service *mesh_search_services(const struct mesh_index *mesh, struct slice hostname,
                                           const struct service_search *search);
/* As mesh_service_at. */
const struct service *mesh_search_services_at(const struct mesh_index *mesh, const char *network,
                                              const struct ip_addr *ip, const struct service_search *search);

/* The service that a waypoint or gateway stands for, or else the workload, or neither. Both are borrowed. */
struct mesh_address mesh_gateway(const struct mesh_index *mesh, const struct gateway *gateway,
                                 const char *client_namespace);

/* Whether this workload, at this address, is an instance of the gateway, which may be NULL. */
bool mesh_gateway_includes(const struct mesh_index *mesh, const struct gateway *gateway,
                           const struct workload *workload, const struct ip_addr *ip);
/* The same for any of a service's waypoints. */
bool mesh_is_service_waypoint(const struct mesh_index *mesh, const struct service *service,
                              const struct workload *workload, const struct ip_addr *ip);

struct endpoint {
    const struct workload *workload;
    const struct membership *membership;
};

struct endpoints {
    const struct endpoint *items;
    size_t count;
    uint32_t capacity_bound; /* No endpoint's capacity is above this. */
};

/* Every workload that names the service, healthy or not, in no particular order. */
struct endpoints mesh_endpoints(const struct mesh_index *mesh, const struct service *service);

struct policies {
    const struct policy *const *items;
    size_t count;
};

/* Sorted by key. */
struct policies mesh_global_policies(const struct mesh_index *mesh);
struct policies mesh_namespace_policies(const struct mesh_index *mesh, const char *namespace);

/* Each gives the next resource, in no particular order, or NULL at the end. `*cursor` starts at zero. */
const struct workload *mesh_next_workload(const struct mesh_index *mesh, size_t *cursor);
const struct service *mesh_next_service(const struct mesh_index *mesh, size_t *cursor);
const struct policy *mesh_next_policy(const struct mesh_index *mesh, size_t *cursor);
