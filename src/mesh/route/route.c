/* What can be done with a route once it is found. */
#include "mesh/route.h"

#include "base/sealed.h"

#include <stdio.h>

void route_set_resolved(struct route *route, struct ip_addr ip)
{
    route->resolve = NULL;
    route->next_hop.ip = ip;
    if (route->protocol == ROUTE_HBONE && !route->via_waypoint)
        route->authority.ip = ip;
}

static void each_resource(const struct route *route, void (*apply)(const void *))
{
    const void *resources[] = {route->service, route->workload,       route->server.workload, route->server.service,
                               route->remote,  route->inner.workload, route->inner.service};
    for (size_t i = 0; i < ARRAY_LEN(resources); i++)
        apply(resources[i]);
}

static void hold(const void *resource)
{
    sealed_hold(resource);
}

void route_hold(const struct route *route)
{
    each_resource(route, hold);
}

void route_release(struct route *route)
{
    each_resource(route, sealed_release);
    *route = (struct route){0};
}

struct authority_text route_authority(const struct route *route)
{
    struct authority_text out;
    if (route->protocol == ROUTE_DOUBLE_HBONE)
        snprintf(out.text, sizeof(out.text), "%s:%u", route->service->hostname, route->authority.port);
    else
        memcpy(out.text, ip_port_to_text(&route->authority).text, sizeof(struct address_text));
    return out;
}

const char *route_refusal_text(enum route_refusal refusal)
{
    switch (refusal) {
    case ROUTE_NOT_REFUSED:
        return "not refused";
    case ROUTE_RESERVED_PORT:
        return "the port is one of the proxy's own";
    case ROUTE_NO_SUCH_PORT:
        return "the service has no such port";
    case ROUTE_NO_ENDPOINT:
        return "the service has no usable endpoint";
    case ROUTE_NO_ADDRESS:
        return "the next hop has no address";
    case ROUTE_WAYPOINT_UNKNOWN:
        return "the destination's waypoint is unknown";
    case ROUTE_WAYPOINT_UNAVAILABLE:
        return "the destination's waypoint has no usable endpoint";
    case ROUTE_NO_GATEWAY:
        return "the destination is on another network, which has no usable gateway";
    case ROUTE_REMOTE_WORKLOAD:
        return "another network can be reached only through a service";
    case ROUTE_UNREGISTERED:
        return "outboundTrafficPolicy is REGISTRY_ONLY, and no pod, Service or ServiceEntry has this address and port";
    case ROUTE_ALREADY_TRIED:
        return "every endpoint has been tried";
    }
    abort();
}

static uint32_t alt_name_count(const struct server_identities *expected)
{
    return expected->service ? expected->service->subject_alt_name_count : 0;
}

static bool alt_name(const struct server_identities *expected, uint32_t index, struct spiffe_id *ret)
{
    return spiffe_parse(slice_of_text(expected->service->subject_alt_names[index]), ret);
}

bool server_identities_accept(const struct server_identities *expected, const struct spiffe_id *presented)
{
    if (expected->workload && workload_has_identity(expected->workload, presented))
        return true;
    struct spiffe_id id;
    for (uint32_t i = 0; i < alt_name_count(expected); i++) {
        if (alt_name(expected, i, &id) && slice_equal(id.service_account, presented->service_account) &&
            slice_equal(id.namespace, presented->namespace) && slice_equal(id.trust_domain, presented->trust_domain))
            return true;
    }
    return false;
}

void server_identities_describe(const struct server_identities *expected, struct buffer *out)
{
    size_t start = out->len;
    const struct workload *workload = expected->workload;
    if (workload) {
        const char *parts[] = {SPIFFE_SCHEME, workload->trust_domain,   "/ns/", workload->namespace,
                               "/sa/",        workload->service_account};
        for (size_t i = 0; i < ARRAY_LEN(parts); i++)
            buffer_add_text(out, parts[i]);
    }
    struct spiffe_id id;
    for (uint32_t i = 0; i < alt_name_count(expected); i++) {
        if (!alt_name(expected, i, &id) || (workload && workload_has_identity(workload, &id)))
            continue;
        buffer_add_text(out, out->len > start ? ", " : "");
        buffer_add_text(out, expected->service->subject_alt_names[i]);
    }
}
