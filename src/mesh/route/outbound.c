/* The walk from the address that was dialled to a next hop. */
#include "base/random.h"
#include "base/text.h"
#include "mesh/ports.h"
#include "mesh/route/balance.h"
#include "mesh/route/claim.h"

/* A route takes up to three choices: a waypoint, an endpoint and a network gateway. A walk either draws one branch at
 * each or follows them all, so that drawing a route and listing the routes cannot disagree. */
struct walk {
    const struct mesh_index *mesh;
    struct route_request request;
    uint64_t generator;
    bool every_branch;
    struct route_list *list; /* If NULL, one of the routes that are not refused is kept in `result`. */
    struct route result;
    size_t usable_count;
};

struct hop {
    enum hop_role role;
    const struct workload *workload;
    const struct service *service; /* Through which it was chosen, or NULL. */
    uint16_t port;
    struct ip_addr wanted; /* The address to use if the workload has it, and else the family to prefer. */
};

static void arrive(struct walk *walk, const struct route *route)
{
    if (walk->list)
        VECTOR_PUSH(walk->list, *route);
    else if (!walk->every_branch || (!route->refusal && random_below_from(&walk->generator, ++walk->usable_count) == 0))
        walk->result = *route;
}

static void refuse(struct walk *walk, const struct route *route, enum route_refusal refusal)
{
    arrive(walk, &(struct route){.refusal = refusal, .service = route->service, .via_waypoint = route->via_waypoint});
}

static void pass_through(struct walk *walk, struct route route)
{
    route.next_hop = walk->request.destination;
    if (balance_avoids(&walk->request, NULL))
        refuse(walk, &route, ROUTE_ALREADY_TRIED);
    else
        arrive(walk, &route);
}

static void dial(struct walk *walk, struct route route, const struct hop *hop)
{
    const struct ip_addr *ip = balance_pick_address(hop->workload, hop->service, &hop->wanted);
    route.workload = hop->workload;
    route.next_hop = ip_port_of(ip ? *ip : (struct ip_addr){0}, hop->port);
    route.resolve = ip ? NULL : hop->workload->hostname;
    if (hop->role == HOP_NETWORK_GATEWAY) {
        route.protocol = ROUTE_DOUBLE_HBONE;
        route.authority.port = walk->request.destination.port;
    } else if (hop->role == HOP_WAYPOINT) {
        route.protocol = ROUTE_HBONE;
        route.authority = walk->request.destination;
    } else if (hop->workload->hbone) {
        route.protocol = ROUTE_HBONE;
        route.authority = route.next_hop;
        route.next_hop.port = MESH_PORT_HBONE;
    }
    if (route.protocol != ROUTE_TCP)
        route.server = (struct server_identities){hop->workload, hop->service};

    if (!ip && text_is_empty(route.resolve))
        refuse(walk, &route, ROUTE_NO_ADDRESS);
    else if (balance_avoids(&walk->request, hop->workload))
        refuse(walk, &route, ROUTE_ALREADY_TRIED);
    else
        arrive(walk, &route);
}

static void go_to_gateway(struct walk *walk, struct route route, const struct gateway *gateway, enum hop_role role);

static void go_to_workload(struct walk *walk, struct route route, const struct hop *hop)
{
    if (hop->role == HOP_NETWORK_GATEWAY || text_equal(hop->workload->network, walk->request.network)) {
        dial(walk, route, hop);
    } else if (!route.service) {
        refuse(walk, &route, ROUTE_REMOTE_WORKLOAD);
    } else if (!hop->workload->network_gateway) {
        refuse(walk, &route, ROUTE_NO_GATEWAY);
    } else {
        route.remote = hop->workload;
        route.inner.service = hop->service;
        go_to_gateway(walk, route, hop->workload->network_gateway, HOP_NETWORK_GATEWAY);
    }
}

static enum route_refusal reason_for_no_endpoint(struct balance balance)
{
    struct route_request first_try = *balance.request;
    first_try.avoid_count = 0;
    balance.request = &first_try;
    if (balance_candidates(&balance).total_capacity > 0)
        return ROUTE_ALREADY_TRIED;
    if (balance.role != HOP_DESTINATION)
        return balance.role == HOP_WAYPOINT ? ROUTE_WAYPOINT_UNAVAILABLE : ROUTE_NO_GATEWAY;
    return service_port(balance.service, balance.port) ? ROUTE_NO_ENDPOINT : ROUTE_NO_SUCH_PORT;
}

/* `hop` has the service and its port, and gets each workload and target port. */
static void go_to_service(struct walk *walk, struct route route, struct hop hop)
{
    const struct balance balance = {&walk->request, hop.service, mesh_endpoints(walk->mesh, hop.service), hop.port,
                                    hop.role};
    bool sticks = hop.service->client_affinity && request_is_proxied(&walk->request);
    bool branches = walk->every_branch && !sticks;
    struct candidates all = branches ? balance_candidates(&balance) : (struct candidates){0};
    const struct endpoint *endpoint;
    if (branches)
        endpoint = candidates_next(&all);
    else
        endpoint = sticks ? balance_by_client(&balance) : balance_draw(&balance, &walk->generator);
    if (!endpoint)
        refuse(walk, &route, reason_for_no_endpoint(balance));
    for (; endpoint; endpoint = branches ? candidates_next(&all) : NULL) {
        hop.workload = endpoint->workload;
        hop.port = balance_target_port(&balance, endpoint);
        go_to_workload(walk, route, &hop);
    }
}

static void go_to_gateway(struct walk *walk, struct route route, const struct gateway *gateway, enum hop_role role)
{
    struct mesh_address found = mesh_gateway(walk->mesh, gateway, walk->request.client->namespace);
    struct hop hop = {role, found.workload, found.service, gateway->hbone_port,
                      gateway->ip.len > 0 ? gateway->ip : walk->request.destination.ip};
    route.via_waypoint |= role == HOP_WAYPOINT;
    if (found.service)
        go_to_service(walk, route, hop);
    else if (found.workload)
        go_to_workload(walk, route, &hop);
    else
        refuse(walk, &route, role == HOP_WAYPOINT ? ROUTE_WAYPOINT_UNKNOWN : ROUTE_NO_GATEWAY);
}

/* Returns false if the service has no waypoint. */
static bool go_to_service_waypoint(struct walk *walk, struct route route)
{
    const struct service *service = route.service;
    uint64_t total = 0;
    for (uint32_t i = 0; i < service->weighted_waypoint_count; i++)
        total += service->weighted_waypoints[i].weight;
    if (total == 0) {
        if (service->waypoint)
            go_to_gateway(walk, route, service->waypoint, HOP_WAYPOINT);
        return service->waypoint != NULL;
    }
    uint64_t ticket = random_below_from(&walk->generator, total), first = 0;
    for (uint32_t i = 0; i < service->weighted_waypoint_count; i++) {
        const struct weighted_waypoint *waypoint = &service->weighted_waypoints[i];
        if (walk->every_branch ? waypoint->weight > 0 : ticket >= first && ticket < first + waypoint->weight)
            go_to_gateway(walk, route, &waypoint->gateway, HOP_WAYPOINT);
        first += waypoint->weight;
    }
    return true;
}

static bool dials_the_proxy(const struct route_request *request)
{
    const struct ip_addr *ip = &request->destination.ip;
    return mesh_port_is_reserved(request->destination.port) &&
           (ip_addr_is_loopback(ip) || ip_addr_equal(ip, &request->client_ip) ||
            workload_has_address(request->client, ip));
}

static bool passes_port(const struct service *service, const void *port)
{
    return service->balancing.mode == BALANCING_PASSTHROUGH && service_covers_port(service, *(const uint16_t *)port);
}

/* Of an address that is to be dialled as it is. The mesh answers for every port of its own workloads and of pods; for
 * anything else, some service must list the port, so that an entry for a web site does not open the rest of its host.
 */
static bool is_registered(const struct walk *walk, const struct workload *workload)
{
    const struct route_request *request = &walk->request;
    const char *namespace = request->client->namespace;
    struct service_search search = {namespace, .accepts = passes_port, .context = &request->destination.port};
    return (workload && workload_is_mesh_member(workload)) ||
           mesh_has_endpoint_at(walk->mesh, request->network, &request->destination, namespace) ||
           mesh_search_services_at(walk->mesh, request->network, &request->destination.ip, &search);
}

static void go_as_dialled(struct walk *walk, struct route route, const struct hop *hop)
{
    enum outbound_policy policy =
        request_is_proxied(&walk->request) ? walk->request.client->outbound : OUTBOUND_ALLOW_ANY;
    route.audited = policy != OUTBOUND_ALLOW_ANY && !is_registered(walk, hop->workload);
    if (route.audited && policy == OUTBOUND_REGISTRY_ONLY)
        refuse(walk, &route, ROUTE_UNREGISTERED);
    else if (hop->workload)
        dial(walk, route, hop);
    else
        pass_through(walk, route);
}

static void relay(struct walk *walk)
{
    const struct route_request *request = &walk->request;
    struct route route = {.service = request->relayed};
    if (!go_to_service_waypoint(walk, route))
        go_to_service(
            walk, route,
            (struct hop){HOP_DESTINATION, NULL, route.service, request->destination.port, request->destination.ip});
}

static void start(struct walk *walk)
{
    const struct route_request *request = &walk->request;
    if (request->relayed) {
        relay(walk);
        return;
    }
    if (dials_the_proxy(request)) {
        refuse(walk, &(struct route){0}, ROUTE_RESERVED_PORT);
        return;
    }
    const struct workload *workload = mesh_workload_at(walk->mesh, request->network, &request->destination.ip);
    struct route route = {.service = claim_winner(walk->mesh, request, workload)};
    struct hop hop = {HOP_DESTINATION, workload, route.service, request->destination.port, request->destination.ip};
    if (route.service && request_is_proxied(request) && go_to_service_waypoint(walk, route))
        return;
    if (route.service && route.service->balancing.mode != BALANCING_PASSTHROUGH)
        go_to_service(walk, route, hop);
    else if (workload && workload->waypoint && request_is_proxied(request) &&
             !mesh_gateway_includes(walk->mesh, workload->waypoint, request->client, &request->client_ip))
        go_to_gateway(walk, route, workload->waypoint, HOP_WAYPOINT);
    else
        go_as_dialled(walk, route, &hop);
}

static struct walk new_walk(const struct mesh_index *mesh, const struct route_request *request)
{
    struct walk walk = {mesh, *request, .generator = request->random};
    /* A proxy that was not told its network would otherwise find no address, and send everything in plaintext. */
    walk.request.network = text_or(request->network, request->client->network);
    return walk;
}

struct route route_outbound(const struct mesh_index *mesh, const struct route_request *request)
{
    struct walk walk = new_walk(mesh, request);
    start(&walk);
    if (walk.result.refusal == ROUTE_ALREADY_TRIED) { /* Another waypoint or gateway may be left. */
        walk.every_branch = true;
        start(&walk);
    }
    return walk.result;
}

void route_outbound_all(const struct mesh_index *mesh, const struct route_request *request, struct route_list *out)
{
    struct walk walk = new_walk(mesh, request);
    walk.every_branch = true;
    walk.list = out;
    start(&walk);
}
