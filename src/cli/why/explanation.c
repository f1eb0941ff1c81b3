#include "cli/why/explanation.h"

#include "cli/view/exclusions.h"
#include "mesh/inbound.h"
#include "mesh/ports.h"
#include "mesh/route.h"

#define AUDIT_NOTE "outboundTrafficPolicy is only audited; otherwise it would refuse the connection"

struct explainer {
    const struct view *view;
    const struct question *question;
    struct outcomes *outcomes;
    const struct workload *client; /* The question's, or the waypoint that passes its connection on. */
    bool captured;                 /* The client has an identity, and tunnels to the mesh. */
    const char *exclusion;         /* The client's annotation by which this connection is not captured, or NULL. */
};

static json_t *identity_of(const struct workload *workload)
{
    AUTO_FREE char *uri = spiffe_format(workload->trust_domain, workload->namespace, workload->service_account);
    return json_string(uri);
}

static void note_bad_annotation(const struct view *view, const struct workload *workload, json_t *outcome)
{
    AUTO_ERROR struct error *mistake = exclusions_check(view, workload);
    if (mistake)
        outcome_add_note(outcome, "%s", mistake->text);
}

/* Where the application listens, or else the next hop. */
static struct ip_port target_of(const struct route *route)
{
    return route->protocol == ROUTE_HBONE && !route->via_waypoint ? route->authority : route->next_hop;
}

static json_t *endpoint_of(const struct view *view, const struct route *route)
{
    struct ip_port target = target_of(route);
    json_t *address = route->resolve ? json_sprintf("%s:%u", route->resolve, target.port)
                                     : json_string(ip_port_to_text(&target).text);
    const struct workload *workload = route->workload;
    if (!workload || route->remote)
        return json_pack("{so}", "address", address);
    enum kind kind = workload_is_pod(workload) ? KIND_POD : translator_workload_kind(view->translator, workload);
    return json_pack("{so ss ss ss ss}", "address", address, "kind", kind_info(kind)->name, "namespace",
                     workload->namespace, "name", workload->name, "node", workload->node);
}

/* The server's half, by the calls that its proxy makes. */
static void explain_arrival(const struct explainer *explainer, const struct route *route, bool tunnelled,
                            json_t *outcome)
{
    const struct mesh_index *mesh = explainer->view->mesh;
    const struct workload *client = explainer->client, *server = route->workload;
    struct ip_port target = target_of(route);
    const struct ip_addr *source = workload_address(client, ip_addr_family(&target.ip));
    struct spiffe_id identity = workload_identity(client);
    struct authorization_request request = {server, explainer->captured ? &identity : NULL,
                                            source ? *source : (struct ip_addr){0}, target};
    if (!server->hbone) {
        outcome_allow(outcome, "the server is outside the mesh, where no policy is enforced");
        explain_unenforced(explainer->view, &request, outcome);
        return;
    }
    if (!tunnelled)
        note_bad_annotation(explainer->view, server, outcome);
    const char *exclusion = tunnelled ? NULL : exclusions_find_inbound(explainer->view, server, target.port);
    if (exclusion) {
        outcome_allow(outcome, "the server's annotation %s lets plaintext past every policy", exclusion);
        return;
    }
    struct authority_text authority = route_authority(route);
    struct inbound_request inbound = {server, server->network, target.ip, .authority = slice_of_text(authority.text)};
    struct inbound_target delivery =
        tunnelled ? inbound_hbone(mesh, &inbound) : inbound_plaintext(mesh, server, target);
    if (delivery.status != INBOUND_OK) {
        outcome_refuse(outcome, "%s", delivery.reason);
        return;
    }
    if (workload_is_remote(server)) {
        outcome_allow(outcome, "the server is in cluster %s, whose policies are not known here", server->cluster_id);
        return;
    }
    request.destination = delivery.address;
    explain_policies(explainer->view, &request, outcome);
    explain_notices(explainer->view, server, outcome);
    if (client->host_network && text_equal(client->node, server->node) && !outcome_is_allowed(outcome))
        outcome_add_note(outcome,
                         "a process on the server's own node that runs as the kubelet's user (root) is taken for a "
                         "health probe, and let in whatever the policies say");
}

static bool is_past_waypoint(const struct explainer *explainer)
{
    return explainer->client != explainer->question->client;
}

static void note_client_annotations(const struct explainer *explainer, json_t *outcome)
{
    const struct question *question = explainer->question;
    note_bad_annotation(explainer->view, question->client, outcome);
    if (explainer->exclusion)
        outcome_add_note(outcome, "the client's annotation %s keeps this out of the mesh", explainer->exclusion);
    const char *skips_dns = exclusions_find_dns(explainer->view, question->client);
    if (skips_dns && question->service && !question->external && !service_is_of_kubernetes(question->service))
        outcome_add_note(outcome,
                         "the client's annotation %s keeps it from the mesh's DNS, so this holds only "
                         "if its own server gives the entry's address",
                         skips_dns);
}

/* An outcome with all that holds whatever the server says. */
static json_t *begin_outcome(const struct explainer *explainer, const struct route *route, struct ip_port dialled)
{
    const struct question *question = explainer->question;
    const struct workload *client = explainer->client;
    const struct service *service = route->service ? route->service : question->service;
    json_t *outcome = outcome_new(service, !route->refusal,
                                  route->refusal ? route_refusal_text(route->refusal)
                                                 : "no pod of the mesh has this address, so no policy applies");
    if (explainer->captured)
        explain_destination_notices(explainer->view, route->service,
                                    mesh_workload_at(explainer->view->mesh, question->client->network, &dialled.ip),
                                    outcome);
    /* The name of a headless service gives addresses that do not lead back to it. */
    if (explainer->captured && question->service && question->service->address_count == 0 && !route->via_waypoint &&
        !is_past_waypoint(explainer))
        explain_destination_notices(explainer->view, question->service, NULL, outcome);
    note_client_annotations(explainer, outcome);
    if (question->external)
        outcome_add_note(outcome, "the name is not looked up; the start of its entry's range stands for its address");
    if (route->audited)
        outcome_add_note(outcome, AUDIT_NOTE);
    if (is_past_waypoint(explainer)) {
        json_object_set_new(outcome, "waypoint",
                            json_pack("{ss ss so}", "namespace", client->namespace, "name", client->workload_name,
                                      "identity", identity_of(client)));
        outcome_add_note(outcome,
                         "the waypoint's own routes and policies are not predicted; this assumes that it passes the "
                         "connection on, under its own identity");
    } else if (explainer->captured && route->service && route->service->client_affinity && !route->via_waypoint &&
               !route->refusal) {
        outcome_add_note(outcome, "sessionAffinity keeps this client's address with this endpoint");
    }
    return outcome;
}

static void explain_routes(struct explainer *explainer, const struct route_request *request);

/* A waypoint that is itself in the mesh has a proxy in front of it, which may refuse. Takes over `outcome`. */
static void explain_waypoint(struct explainer *explainer, const struct route *route, json_t *outcome)
{
    const struct workload *waypoint = route->workload;
    if (waypoint->hbone && !waypoint->native_tunnel)
        explain_arrival(explainer, route, true, outcome);
    explain_network(explainer->view, &(struct hop){explainer->client, waypoint, route->next_hop}, outcome);
    if (!outcome_is_allowed(outcome)) {
        outcome_add_note(outcome, "this is the waypoint, which the connection must pass first");
        outcomes_add(explainer->outcomes, outcome, endpoint_of(explainer->view, route));
        return;
    }
    json_decref(outcome);
    struct route_request onward = {waypoint, route->next_hop.ip, waypoint->network, route->authority,
                                   .from_waypoint = true};
    struct explainer beyond = *explainer;
    beyond.client = waypoint;
    explain_routes(&beyond, &onward);
}

static void explain_crossing(const struct route *route, json_t *outcome)
{
    AUTO_BUFFER struct buffer accepted = {0};
    server_identities_describe(&route->inner, &accepted);
    json_object_set_new(outcome, "gateway",
                        json_pack("{ss ss so}", "network", route->remote->network, "cluster", route->remote->cluster_id,
                                  "identity", identity_of(route->workload)));
    json_object_set_new(outcome, "serverIdentity", json_string(buffer_text(&accepted)));
    if (accepted.len == 0)
        outcome_refuse(outcome, "the service names no identity that a server on another network could have");
    else
        outcome_allow(outcome, "it goes to the gateway of another network, whose policies are not known here");
}

static void explain_route(struct explainer *explainer, const struct route *route, struct ip_port dialled)
{
    static const char *const protocols[] = {
        [ROUTE_TCP] = "TCP", [ROUTE_HBONE] = "HBONE", [ROUTE_DOUBLE_HBONE] = "DOUBLEHBONE"};
    json_t *outcome = begin_outcome(explainer, route, dialled);
    if (route->refusal) {
        outcomes_add(explainer->outcomes, outcome, NULL);
        return;
    }
    bool tunnelled = explainer->captured && route->protocol != ROUTE_TCP;
    json_object_set_new(outcome, "protocol", json_string(protocols[tunnelled ? route->protocol : ROUTE_TCP]));
    if (tunnelled)
        json_object_set_new(outcome, "serverIdentity", identity_of(route->workload));
    if (route->remote) {
        explain_crossing(route, outcome);
    } else if (route->via_waypoint) {
        explain_waypoint(explainer, route, outcome);
        return;
    } else if (route->workload && !route->resolve) {
        explain_arrival(explainer, route, tunnelled, outcome);
    }
    struct hop hop = {explainer->client, route->workload, tunnelled ? route->next_hop : target_of(route)};
    if (!route->resolve && (route->workload || !route->service))
        explain_network(explainer->view, &hop, outcome);
    outcomes_add(explainer->outcomes, outcome, endpoint_of(explainer->view, route));
}

/* The capture rules leave alone what goes over the pod's loopback device. */
static void explain_own_address(struct explainer *explainer, struct ip_port destination)
{
    const struct question *question = explainer->question;
    json_t *outcome = outcome_new(question->service, true, "a connection that stays inside the pod meets no policy");
    if (explainer->captured && mesh_port_is_reserved(destination.port))
        outcome_refuse(outcome, "%s", route_refusal_text(ROUTE_RESERVED_PORT));
    json_object_set_new(outcome, "protocol", json_string("TCP"));
    outcomes_add(explainer->outcomes, outcome,
                 endpoint_of(explainer->view, &(struct route){.workload = question->client, .next_hop = destination}));
}

static int compare_routes(const void *a, const void *b)
{
    const struct workload *first = ((const struct route *)a)->workload, *second = ((const struct route *)b)->workload;
    return strverscmp(first ? first->uid : "", second ? second->uid : "");
}

static void explain_routes(struct explainer *explainer, const struct route_request *request)
{
    AUTO_VECTOR struct route_list routes = {0};
    route_outbound_all(explainer->view->mesh, request, &routes);
    VECTOR_SORT(&routes, compare_routes);
    VECTOR_FOR_EACH (route, &routes)
        explain_route(explainer, route, request->destination);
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
        outcomes_add(explainer->outcomes, outcome_new(NULL, false, "the client has no address of that IP family"),
                     NULL);
        return;
    }
    struct explainer own = *explainer;
    own.exclusion = exclusions_find_outbound(own.view, client, &destination);
    own.captured &= !own.exclusion;
    /* Outside the mesh it is kube-proxy that picks an endpoint, from the same ones. */
    struct route_request request = {client, *source, client->network, destination, .uncaptured = !own.captured};
    explain_routes(&own, &request);
}

static void explain_outside(struct explainer *explainer)
{
    const struct question *question = explainer->question;
    const struct ip_port anywhere = {.port = question->port};
    explainer->exclusion = exclusions_find_outbound(explainer->view, question->client, &anywhere);
    bool captured = explainer->captured && !explainer->exclusion;
    enum outbound_policy policy = captured ? question->client->outbound : OUTBOUND_ALLOW_ANY;
    json_t *outcome = outcome_new(NULL, true, "the name is not the mesh's, so no policy applies");
    explain_destination_notices(explainer->view, question->service, NULL, outcome);
    note_client_annotations(explainer, outcome);
    if (policy == OUTBOUND_REGISTRY_ONLY)
        outcome_refuse(outcome, "outboundTrafficPolicy is REGISTRY_ONLY, and the mesh has no address for the name");
    else
        json_object_set_new(outcome, "protocol", json_string("TCP"));
    if (policy == OUTBOUND_AUDIT)
        outcome_add_note(outcome, AUDIT_NOTE);
    if (policy != OUTBOUND_ALLOW_ANY)
        outcome_add_note(outcome,
                         "the name is not looked up; if a ServiceEntry lists its address, ask about that address");
    outcomes_add(explainer->outcomes, outcome, json_pack("{ss}", "address", question->destination));
}

static void explain_destination(struct explainer *explainer)
{
    const struct question *question = explainer->question;
    if (question->addresses.len == 0 && question->external)
        explain_outside(explainer);
    else if (question->addresses.len == 0)
        outcomes_add(explainer->outcomes,
                     outcome_new(question->service, false, "the name gives no address that the client can dial"), NULL);
    VECTOR_FOR_EACH (ip, &question->addresses)
        explain_address(explainer, ip_port_of(*ip, question->port));
}

json_t *explain(const struct view *view, const struct question *question)
{
    const struct workload *client = question->client;
    AUTO_OUTCOMES struct outcomes found = {0};
    explain_destination(&(struct explainer){view, question, &found, client, .captured = client->hbone});
    json_t *outcomes = outcomes_to_json(&found);
    bool allowed = json_array_size(outcomes) == 0 || outcome_is_allowed(json_array_get(outcomes, 0));
    json_t *about = json_pack("{ss ss ss so?}", "namespace", client->namespace, "name", client->name, "node",
                              client->node, "identity", client->hbone ? identity_of(client) : NULL);
    return must_allocate(json_pack("{sb so ss so}", "allowed", allowed, "client", about, "destination",
                                   question->destination, "outcomes", outcomes));
}
