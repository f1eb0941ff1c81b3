/* What the address of a waypoint or a network gateway stands for. */
#include "mesh/index/tables.h"

#include "base/text.h"

static bool is_in_namespace(const struct service *service, const void *namespace)
{
    return text_equal(service->namespace, namespace);
}

struct mesh_address mesh_gateway(const struct mesh_index *mesh, const struct gateway *gateway,
                                 const char *client_namespace)
{
    if (!text_is_empty(gateway->hostname)) {
        struct service_search search = {gateway->namespace, .accepts = is_in_namespace, .context = gateway->namespace};
        const struct service *service = mesh_search_services(mesh, slice_of_text(gateway->hostname), &search);
        if (service)
            return (struct mesh_address){.service = service};
        return (struct mesh_address){.workload =
                                         index_workload_with_hostname(mesh, gateway->namespace, gateway->hostname)};
    }
    /* A range that happens to hold the address is not the gateway, nor is an entry that lists another's pod. */
    const struct service *service = mesh_service_at(mesh, gateway->network, &gateway->ip, client_namespace);
    const struct workload *workload = mesh_workload_at(mesh, gateway->network, &gateway->ip);
    if (service && service_has_address(service, gateway->network, &gateway->ip) &&
        (!workload || !workload_is_pod(workload) || text_equal(service->namespace, workload->namespace)))
        return (struct mesh_address){.service = service};
    return (struct mesh_address){.workload = workload};
}

bool mesh_gateway_includes(const struct mesh_index *mesh, const struct gateway *gateway,
                           const struct workload *workload, const struct ip_addr *ip)
{
    if (!gateway || !workload_has_address(workload, ip))
        return false;
    struct mesh_address found = mesh_gateway(mesh, gateway, workload->namespace);
    if (found.service)
        return workload_membership(workload, found.service->key) != NULL;
    struct spiffe_id identity = workload_identity(workload);
    return found.workload && workload_has_address(found.workload, ip) &&
           workload_has_identity(found.workload, &identity);
}

bool mesh_is_service_waypoint(const struct mesh_index *mesh, const struct service *service,
                              const struct workload *workload, const struct ip_addr *ip)
{
    for (uint32_t i = 0; i < service->weighted_waypoint_count; i++) {
        if (mesh_gateway_includes(mesh, &service->weighted_waypoints[i].gateway, workload, ip))
            return true;
    }
    return mesh_gateway_includes(mesh, service->waypoint, workload, ip);
}
