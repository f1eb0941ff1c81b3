#include "cli/inspect/explanation.h"

#include "mesh/inbound.h"
#include "mesh/ports.h"
#include "mesh/route.h"

struct explainer {
    const struct view *view;
    const struct question *question;
    bool captured;    /* The client's traffic goes through its node's proxy. */
    json_t *outcomes; /* By their own text, so that endpoints which fare alike share one. */
};

static json_t *identity_of(const struct workload *workload)
{
    AUTO_FREE char *uri = spiffe_format(workload->trust_domain, workload->namespace, workload->service_account);
    return json_string(uri);
}

static json_t *new_outcome(const struct service *service, bool allowed, const char *reason)
{
    json_t *about = service ? json_pack("{ss ss ss}", "namespace", service->namespace, "name", service->name,
                                        "hostname", service->hostname)
                            : NULL;
    return json_pack("{sb ss so? sn sn s[] s[] s[]}", "allowed", allowed, "reason", reason, "service", about,
                     "protocol", "serverIdentity", "endpoints", "policies", "notes");
}

static void conclude(json_t *outcome, bool allowed, const char *reason)
{
    json_object_set_new(outcome, "allowed", json_boolean(allowed));
    json_object_set_new(outcome, "reason", json_string(reason));
}

/* Takes over both. `endpoint` may be NULL. */
static void record(struct explainer *explainer, json_t *outcome, json_t *endpoint)
{
    AUTO_BUFFER struct buffer key = {0};
    json_add_to_buffer(&key, outcome, JSON_COMPACT);
    if (!json_object_get(explainer->outcomes, buffer_text(&key)))
        json_object_set(explainer->outcomes, buffer_text(&key), outcome);
    json_decref(outcome);
    if (endpoint)
        json_array_append_new(JSON_AT(explainer->outcomes, buffer_text(&key), "endpoints"), endpoint);
}

/* Where the application listens, or else the next hop. */
static struct ip_port target_of(const struct route *route)
{
    return route->protocol == ROUTE_HBONE && !route->via_waypoint ? route->authority : route->next_hop;
}

static json_t *endpoint_of(const struct route *route)
{
    struct ip_port target = target_of(route);
    json_t *address = route->resolve ? json_sprintf("%s:%u", route->resolve, target.port)
                                     : json_string(ip_port_to_text(&target).text);
    const struct workload *workload = route->workload;
    if (!workload)
        return json_pack("{so}", "address", address);
    return json_pack("{so ss ss ss}", "address", address, "namespace", workload->namespace, "name", workload->name,
                     "node", workload->node);
}

/* The server's half, by the calls that its proxy makes. */
static void explain_arrival(const struct explainer *explainer, const struct route *route, bool tunnelled,
                            json_t *outcome)
{
    const struct mesh_index *mesh = explainer->view->mesh;
    const struct workload *client = explainer->question->client, *server = route->workload;
    struct ip_port target = target_of(route);
    const struct ip_addr *source = workload_address(client, ip_addr_family(&target.ip));
    struct spiffe_id identity = workload_identity(client);
    struct authorization_request request = {server, explainer->captured ? &identity : NULL,
                                            source ? *source : (struct ip_addr){0}, target};
    if (!server->hbone) {
        conclude(outcome, true, "the server is outside the mesh, where no policy is enforced");
        explain_unenforced(explainer->view, &request, outcome);
        return;
    }
    struct authority_text authority = route_authority(route);
    struct inbound_request inbound = {server, server->network, target.ip, .authority = slice_of_text(authority.text)};
    struct inbound_target delivery =
        tunnelled ? inbound_hbone(mesh, &inbound) : inbound_plaintext(mesh, server, target);
    if (delivery.status != INBOUND_OK) {
        conclude(outcome, false, delivery.reason);
        return;
    }
    request.destination = delivery.address;
    explain_policies(explainer->view, &request, outcome);
    explain_notices(explainer->view, server, outcome);
    if (client->host_network && text_equal(client->node, server->node) && !json_is_true(JSON_AT(outcome, "allowed")))
        json_array_append_new(JSON_AT(outcome, "notes"),
                              json_pack("{ss}", "text",
                                        "a process on the server's own node that runs as the kubelet's user (root) is "
                                        "taken for a health probe, and let in whatever the policies say"));
}

static void explain_route(struct explainer *explainer, const struct route *route)
{
    static const char *const protocols[] = {"TCP", "HBONE", "DOUBLEHBONE"};
    const struct service *service = route->service ? route->service : explainer->question->service;
    if (route->refusal) {
        record(explainer, new_outcome(service, false, route_refusal_text(route->refusal)), NULL);
        return;
    }
    json_t *outcome = new_outcome(service, true, "no pod of the mesh has this address, so no policy applies");
    bool tunnelled = explainer->captured && route->protocol != ROUTE_TCP;
    json_object_set_new(outcome, "protocol", json_string(protocols[tunnelled ? route->protocol : ROUTE_TCP]));
    if (tunnelled)
        json_object_set_new(outcome, "serverIdentity", identity_of(route->workload));
    if (route->via_waypoint)
        conclude(outcome, true, "it goes to a waypoint, whose own decision is not predicted here");
    else if (route->remote)
        conclude(outcome, true, "it goes to the gateway of another network, whose policies are not known here");
    else if (route->workload && !route->resolve)
        explain_arrival(explainer, route, tunnelled, outcome);
    record(explainer, outcome, endpoint_of(route));
}

/* The capture rules leave alone what goes over the pod's loopback device. */
static void explain_own_address(struct explainer *explainer, struct ip_port destination)
{
    const struct question *question = explainer->question;
    json_t *outcome = new_outcome(question->service, true, "a connection that stays inside the pod meets no policy");
    if (explainer->captured && mesh_port_is_reserved(destination.port))
        conclude(outcome, false, route_refusal_text(ROUTE_RESERVED_PORT));
    json_object_set_new(outcome, "protocol", json_string("TCP"));
    record(explainer, outcome, endpoint_of(&(struct route){.workload = question->client, .next_hop = destination}));
}

static int compare_routes(const void *a, const void *b)
{
    const struct workload *first = ((const struct route *)a)->workload, *second = ((const struct route *)b)->workload;
    return strverscmp(first ? first->uid : "", second ? second->uid : "");
}

static void explain_address(struct explainer *explainer, struct ip_port destination)
{
    const struct workload *client = explainer->question->client;
    if (ip_addr_is_loopback(&destination.ip) ||
        (workload_has_address(client, &destination.ip) && !client->host_network)) {
        explain_own_address(explainer, destination);
        return;
    }
    const struct ip_addr *source = workload_address(client, ip_addr_family(&destination.ip));
    if (!source) {
        record(explainer, new_outcome(NULL, false, "the client has no address of that IP family"), NULL);
        return;
    }
    /* Outside the mesh it is kube-proxy that picks an endpoint, from the same ones. */
    struct route_request request = {client, *source, client->network, destination,
                                    .skip_waypoints = !explainer->captured};
    AUTO_VECTOR struct route_list routes = {0};
    route_outbound_all(explainer->view->mesh, &request, &routes);
    VECTOR_SORT(&routes, compare_routes);
    VECTOR_FOR_EACH (route, &routes)
        explain_route(explainer, route);
}

static void explain_destination(struct explainer *explainer)
{
    const struct question *question = explainer->question;
    if (question->external) {
        json_t *outcome = new_outcome(NULL, true, "the name is not the mesh's, so no policy applies");
        json_object_set_new(outcome, "protocol", json_string("TCP"));
        record(explainer, outcome, json_pack("{ss}", "address", question->destination));
    } else if (question->addresses.len == 0) {
        record(explainer, new_outcome(question->service, false, "the name gives no address that the client can dial"),
               NULL);
    }
    VECTOR_FOR_EACH (ip, &question->addresses)
        explain_address(explainer, ip_port_of(*ip, question->port));
}

json_t *explain(const struct view *view, const struct question *question)
{
    const struct workload *client = question->client;
    AUTO_JSON json_t *by_text = json_object();
    explain_destination(&(struct explainer){view, question, client->hbone, by_text});

    json_t *outcomes = json_array(), *outcome;
    size_t refusals = 0;
    const char *key;
    json_object_foreach (by_text, key, outcome) {
        if (json_is_true(JSON_AT(outcome, "allowed")))
            json_array_append(outcomes, outcome);
        else
            json_array_insert(outcomes, refusals++, outcome);
    }
    json_t *about = json_pack("{ss ss ss so?}", "namespace", client->namespace, "name", client->name, "node",
                              client->node, "identity", client->hbone ? identity_of(client) : NULL);
    return must_allocate(json_pack("{sb so ss so}", "allowed", refusals == 0, "client", about, "destination",
                                   question->destination, "outcomes", outcomes));
}
