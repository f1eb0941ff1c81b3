#include "mesh/inbound.h"

#include "base/text.h"
#include "mesh/ports.h"

enum { MAX_NAMESPACE_LEN = 63 };

static struct inbound_target refuse(enum inbound_status status, const char *reason)
{
    return (struct inbound_target){.status = status, .reason = reason};
}

static struct inbound_target refuse_reserved_port(void)
{
    return refuse(INBOUND_UNAVAILABLE, "the port is one of the proxy's own");
}

/* Of the workload's own services: the one that the client says it dialled, else the first that leads to the port. */
static const struct service *guess_service(const struct mesh_index *mesh, const struct workload *workload,
                                           struct slice hostname, uint16_t port)
{
    const struct service *guess = NULL;
    for (uint32_t i = 0; i < workload->service_count && (!guess || hostname.len > 0); i++) {
        const struct service *service = mesh_service(mesh, workload->services[i].service_key);
        if (service && hostname.len > 0 && slice_is(hostname, service->hostname))
            return service;
        if (service && !guess && service_targets_port(service, &workload->services[i], port))
            guess = service;
    }
    return guess;
}

static struct inbound_target target_by_address(const struct mesh_index *mesh, const struct inbound_request *request,
                                               struct ip_port authority)
{
    struct inbound_target target = {INBOUND_OK, .address = ip_port_of(request->local_ip, authority.port),
                                    .requested = authority};
    if (ip_addr_equal(&authority.ip, &request->local_ip))
        return target;

    /* Only a waypoint takes traffic that is meant for another address. */
    const struct workload *local = request->workload;
    const struct workload *workload = mesh_workload_at(mesh, request->network, &authority.ip);
    if (workload && mesh_gateway_includes(mesh, workload->waypoint, local, &request->local_ip))
        return target;
    target.service = mesh_service_at(mesh, request->network, &authority.ip, local->namespace);
    if (local->application_tunnel.present ||
        (target.service && mesh_is_service_waypoint(mesh, target.service, local, &request->local_ip)))
        return target;
    return refuse(INBOUND_BAD_REQUEST, "the authority is not an address of this workload");
}

/* On the proxy's own network before any other, and IPv4 before IPv6. */
static struct ip_addr preferred_vip(const struct service *service, const char *network)
{
    struct ip_addr best = {0};
    unsigned best_rank = 0;
    for (uint32_t i = 0; i < service->address_count; i++) {
        const struct network_address *address = &service->addresses[i];
        unsigned rank = 1 + 2 * text_equal(address->network, network) + (address->range.addr.len == 4);
        if (network_address_is_host(address) && rank > best_rank) {
            best = address->range.addr;
            best_rank = rank;
        }
    }
    return best;
}

static struct inbound_target target_by_hostname(const struct mesh_index *mesh, const struct inbound_request *request,
                                                struct slice hostname, uint16_t port)
{
    const struct workload *local = request->workload;
    const struct service *service = mesh_service_named(mesh, hostname, local->namespace);
    if (!service)
        return refuse(INBOUND_UNAVAILABLE, "the authority names no known service");
    uint16_t target_port = service_target_port(service, workload_membership(local, service->key), port);
    /* A waypoint is no endpoint of the service, so it knows no named port; with a port of its own it needs none. */
    if (target_port == 0 && !(local->application_tunnel.port != 0 && service_port(service, port)))
        return refuse(INBOUND_UNAVAILABLE, "the service's port has no target on this workload");
    struct ip_addr vip = preferred_vip(service, request->network);
    if (vip.len == 0 && local->application_tunnel.present)
        return refuse(INBOUND_UNAVAILABLE, "the service has no address to give to the waypoint");
    return (struct inbound_target){INBOUND_OK, .address = ip_port_of(request->local_ip, target_port),
                                   .service = service, .requested = ip_port_of(vip, port)};
}

struct inbound_target inbound_hbone(const struct mesh_index *mesh, const struct inbound_request *request)
{
    struct slice host;
    struct ip_port authority = {0};
    if (!host_port_split(request->authority, &host, &authority.port))
        return refuse(INBOUND_BAD_REQUEST, "the authority is not a host and a port");
    struct inbound_request on_network = *request;
    on_network.network = text_or(request->network, request->workload->network);
    struct inbound_target target = ip_addr_parse(host, &authority.ip)
                                       ? target_by_address(mesh, &on_network, authority)
                                       : target_by_hostname(mesh, &on_network, host, authority.port);
    if (target.status != INBOUND_OK)
        return target;
    if (mesh_port_is_reserved(target.address.port))
        return refuse_reserved_port();

    const struct application_tunnel *tunnel = &request->workload->application_tunnel;
    if (tunnel->port != 0)
        target.address.port = tunnel->port;
    target.proxy_protocol = tunnel->proxy_protocol;
    if (mesh_port_is_reserved(target.address.port))
        return refuse_reserved_port();
    if (!target.service)
        target.service = guess_service(mesh, request->workload, request->forwarded_host, target.address.port);
    return target;
}

struct inbound_target inbound_plaintext(const struct mesh_index *mesh, const struct workload *workload,
                                        struct ip_port original_destination)
{
    if (mesh_port_is_reserved(original_destination.port))
        return refuse_reserved_port();
    return (struct inbound_target){
        .status = INBOUND_OK,
        .address = original_destination,
        .service = guess_service(mesh, workload, (struct slice){0}, original_destination.port),
        .requested = original_destination,
    };
}

struct inbound_target inbound_relayed(const struct mesh_index *mesh, struct route_request request,
                                      struct slice authority, const struct workload **ret_chosen)
{
    struct slice host;
    if (!host_port_split(authority, &host, &request.destination.port))
        return refuse(INBOUND_BAD_REQUEST, "the authority is not a host and a port");
    /* An entry of another namespace can have the same host name, but is never global. */
    struct slice rest = host, name, label;
    char namespace[MAX_NAMESPACE_LEN + 1] = "";
    if (slice_take_until(&rest, '.', &name) && slice_take_until(&rest, '.', &label))
        slice_copy_text(label, namespace, sizeof(namespace));
    request.relayed = mesh_service_named(mesh, host, namespace);
    if (!request.relayed || !request.relayed->is_global)
        return refuse(INBOUND_BAD_REQUEST, "the authority names no global service");
    struct route route = route_outbound(mesh, &request);
    struct inbound_target target = {INBOUND_OK, .address = route.next_hop};
    if (route.refusal != ROUTE_NOT_REFUSED)
        target = refuse(INBOUND_UNAVAILABLE, route_refusal_text(route.refusal));
    else if (route.protocol != ROUTE_HBONE || route.resolve)
        target = refuse(INBOUND_UNAVAILABLE, "the next hop has no address on this network");
    target.service = request.relayed;
    *ret_chosen = route.workload;
    return target;
}
