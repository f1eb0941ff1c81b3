#include "mesh/route/claim.h"

#include "base/text.h"

struct claim {
    const struct route_request *request;
    const struct workload *workload; /* At the address, or NULL. */
    bool needs_port;
    const struct service *rival; /* The best service so far, if it has no waypoint. */
};

bool workload_is_mesh_member(const struct workload *workload)
{
    return workload_is_pod(workload) ||
           (workload->hbone && !strstr(workload->uid, "/networking.istio.io/ServiceEntry/"));
}

bool service_covers_port(const struct service *service, uint16_t port)
{
    return service_port(service, port) ||
           (service->port_count == 0 && service->balancing.mode == BALANCING_PASSTHROUGH);
}

static bool has_waypoint(const struct service *service)
{
    return service->waypoint || service->weighted_waypoint_count > 0;
}

static bool has_exact_address(const struct service *service, const struct route_request *request)
{
    return service_has_address(service, request->network, &request->destination.ip);
}

/* An entry can imitate the name of a Service, but no control plane gives an entry IP families. */
static bool has_cluster_ip(const struct service *service)
{
    return service->ip_families != IP_FAMILIES_ANY && service_is_of_kubernetes(service);
}

bool address_is_virtual(const struct ip_addr *ip)
{
    static const struct ip_range blocks[] = {{{4, {240}}, 4}, {{16, {0x20, 0x01, 0, 2}}, 48}};
    return ip_range_contains(&blocks[0], ip) || ip_range_contains(&blocks[1], ip);
}

/* Anybody can write any address into an entry. So only the namespace that asked for a waypoint, or the client's own,
 * can make an exception to it. */
static bool may_lift_waypoint(const char *namespace, const char *owner, const struct route_request *request)
{
    return text_equal(namespace, owner) || text_equal(namespace, request->client->namespace);
}

/* A service that lists a workload's very address (a ServiceEntry for a VM, say) takes its own ports. */
static bool address_takes_workload(const struct service *service, const struct claim *claim)
{
    const struct workload *workload = claim->workload;
    uint16_t port = claim->request->destination.port;
    if (workload_is_pod(workload))
        return service_port(service, port) && text_equal(service->namespace, workload->namespace);
    if (has_cluster_ip(service) || address_is_virtual(&claim->request->destination.ip))
        return true;
    if (has_waypoint(service))
        return service_covers_port(service, port);
    return service_port(service, port) &&
           (!workload->waypoint || may_lift_waypoint(service->namespace, workload->namespace, claim->request));
}

/* A range takes a workload only to send it through a waypoint. It does so even from a WorkloadEntry with a waypoint of
 * its own, because an operator can hide a namespace's ranges from the others, and not its WorkloadEntries. */
static bool range_takes_workload(const struct service *service, const struct claim *claim)
{
    const struct workload *workload = claim->workload;
    if (!has_waypoint(service) || !request_is_proxied(claim->request) || workload_is_pod(workload))
        return false;
    return !workload_is_mesh_member(workload) ||
           !may_lift_waypoint(workload->namespace, service->namespace, claim->request);
}

static bool may_claim(const struct service *service, const void *context)
{
    const struct claim *claim = context;
    const struct route_request *request = claim->request;
    if ((request->uncaptured && !service_is_of_kubernetes(service)) ||
        (claim->needs_port && !service_covers_port(service, request->destination.port)))
        return false;
    if (!claim->workload)
        return true;
    return has_exact_address(service, request) ? address_takes_workload(service, claim)
                                               : range_takes_workload(service, claim);
}

/* A service that lacks the port gives way to one that has it, unless it has that very address and answers for it. */
static bool gives_way(const struct service *service, const struct route_request *request)
{
    return !service_covers_port(service, request->destination.port) &&
           (!has_exact_address(service, request) ||
            (service->balancing.mode == BALANCING_PASSTHROUGH && !has_waypoint(service)));
}

static bool keeps_waypoint_from_rival(const struct service *service, const void *context)
{
    const struct claim *claim = context;
    const struct route_request *request = claim->request;
    return has_waypoint(service) && !may_lift_waypoint(claim->rival->namespace, service->namespace, request) &&
           (has_exact_address(service, request) || !address_is_virtual(&request->destination.ip)) &&
           may_claim(service, claim);
}

/* The best service that `accepts` does, or else `otherwise`. */
static const struct service *search(const struct mesh_index *mesh, const struct claim *claim,
                                    bool (*accepts)(const struct service *, const void *),
                                    const struct service *otherwise)
{
    const struct route_request *request = claim->request;
    const struct service_search wanted = {request->client->namespace, .accepts = accepts, .context = claim};
    const struct service *found = mesh_search_services_at(mesh, request->network, &request->destination.ip, &wanted);
    return found ? found : otherwise;
}

const struct service *claim_winner(const struct mesh_index *mesh, const struct route_request *request,
                                   const struct workload *workload)
{
    struct claim claim = {request, workload, .needs_port = false};
    const struct service *service = search(mesh, &claim, may_claim, NULL);
    if (!service)
        return NULL;
    claim.needs_port = true;
    if (gives_way(service, request))
        service = search(mesh, &claim, may_claim, service);
    if (!has_waypoint(service) && !has_cluster_ip(service)) {
        claim.rival = service;
        service = search(mesh, &claim, keeps_waypoint_from_rival, service);
    }
    /* Its own waypoint has no other address to dial, and would loop. */
    bool keeps_address = workload || (service->balancing.mode == BALANCING_PASSTHROUGH && request_is_proxied(request));
    bool loops = keeps_address && mesh_is_service_waypoint(mesh, service, request->client, &request->client_ip);
    return loops ? NULL : service;
}
