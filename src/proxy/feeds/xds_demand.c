#include "proxy/feeds/xds_demand.h"

/* A destination's waypoint, and that waypoint's network gateway. */
enum { MAX_GATEWAYS_IN_A_ROUTE = 2 };

struct name {
    struct list link;
    char *text;
    char *network; /* With `ip`, if the name is an address; otherwise NULL, and the name is a service's key. */
    struct ip_addr ip;
    bool is_demanded; /* By the data path itself. */
    bool is_met;      /* As the data path was last told. */
    bool is_subscribed;
    bool is_answered;
    int64_t subscribed_ms;
    int64_t answered_ms;
    uint64_t last_needed; /* The number of a review. */
};

void xds_demand_init(struct xds_demand *demand)
{
    list_init(&demand->names);
}

static void name_free(struct xds_demand *demand, struct name *name)
{
    map_remove_text(&demand->by_name, name->text);
    list_remove(&name->link);
    free(name->text);
    free(name->network);
    free(name);
}

void xds_demand_done(struct xds_demand *demand)
{
    LIST_FOR_EACH (struct name, name, &demand->names, link)
        name_free(demand, name);
    map_done(&demand->by_name);
}

static struct name *need(struct xds_demand *demand, const char *text)
{
    struct name *name = map_get_text(&demand->by_name, text);
    if (!name) {
        name = NEW(struct name);
        name->text = xstrdup(text);
        const char *slash = strrchr(text, '/');
        if (slash && ip_addr_parse(slice_of_text(slash + 1), &name->ip))
            name->network = slice_dup(slice_of(text, (size_t)(slash - text)));
        map_put_text(&demand->by_name, name->text, name);
        list_append(&demand->names, &name->link);
    }
    name->last_needed = demand->review_count;
    return name;
}

void xds_demand_add(struct xds_demand *demand, const char *address)
{
    struct name *name = need(demand, address);
    name->is_demanded = true;
    name->is_met = false;
}

void xds_demand_remove(struct xds_demand *demand, const char *address)
{
    struct name *name = map_get_text(&demand->by_name, address);
    if (name)
        name->is_demanded = name->is_met = false;
}

static void note_answers(struct xds_demand *demand, const struct text_list *texts, int64_t now_ms)
{
    VECTOR_FOR_EACH (text, texts) {
        struct name *name = map_get_text(&demand->by_name, *text);
        if (name && name->is_subscribed) {
            name->is_answered = true;
            name->answered_ms = now_ms;
        }
    }
}

void xds_demand_note_answers(struct xds_demand *demand, const struct xds_update *applied, int64_t now_ms)
{
    if (applied->type != XDS_ADDRESSES)
        return;
    note_answers(demand, &applied->aliases, now_ms);
    note_answers(demand, &applied->removed, now_ms);
}

void xds_demand_restart(struct xds_demand *demand, bool keeps_index)
{
    LIST_FOR_EACH (struct name, name, &demand->names, link) {
        name->is_subscribed = false;
        name->is_answered &= keeps_index;
    }
}

static bool is_held(const struct xds_demand *demand, const struct name *name)
{
    if (!name->network)
        return mesh_service(demand->mesh, name->text) != NULL;
    return mesh_has_address(demand->mesh, name->network, &name->ip);
}

/* One walk over what a route to an address may take. */
struct walk {
    struct xds_demand *demand;
    struct xds_demand_review *review;
    const char *network;  /* The proxy's own. */
    struct name *current; /* What led to the service that is being visited. */
    unsigned gateways;    /* That lie behind it. */
    bool is_complete;
};

static void visit_name(struct walk *walk, struct name *name);

static void visit_gateway(struct walk *walk, const struct gateway *gateway)
{
    if (!gateway || walk->gateways == MAX_GATEWAYS_IN_A_ROUTE)
        return;
    AUTO_FREE char *text = text_is_empty(gateway->hostname)
                               ? xasprintf("%s/%s", gateway->network, ip_addr_to_text(&gateway->ip).text)
                               : xasprintf("%s/%s", gateway->namespace, gateway->hostname);
    struct name *current = walk->current;
    walk->gateways++;
    visit_name(walk, need(walk->demand, text));
    walk->gateways--;
    walk->current = current;
}

static void visit_network_gateway(struct walk *walk, const struct workload *workload)
{
    if (!text_equal(workload->network, walk->network))
        visit_gateway(walk, workload->network_gateway);
}

/* Connections go on meanwhile with the endpoints that are held. The review's end subscribes again. */
static void ask_for_newcomers(struct walk *walk, bool has_healthy_endpoint)
{
    struct xds_demand_review *review = walk->review;
    struct name *name = walk->current;
    if (!review->is_connected || review->server_reports_newcomers || !name->is_subscribed ||
        review->now_ms - name->subscribed_ms < (has_healthy_endpoint ? XDS_MEMBERS_HOLD_MS : XDS_UNKNOWN_HOLDS_MS))
        return;
    name->is_subscribed = false;
    text_list_add(&review->unsubscribe, slice_of_text(name->text));
}

static void visit_service(void *context, const struct service *service)
{
    struct walk *walk = context;
    if (walk->gateways == 0) {
        visit_gateway(walk, service->waypoint);
        for (uint32_t i = 0; i < service->weighted_waypoint_count; i++)
            visit_gateway(walk, &service->weighted_waypoints[i].gateway);
    }
    struct endpoints endpoints = mesh_endpoints(walk->demand->mesh, service);
    bool has_healthy_endpoint = false;
    for (size_t i = 0; i < endpoints.count; i++) {
        visit_network_gateway(walk, endpoints.items[i].workload);
        has_healthy_endpoint |= !endpoints.items[i].workload->unhealthy;
    }
    if (service->balancing.mode != BALANCING_PASSTHROUGH)
        ask_for_newcomers(walk, has_healthy_endpoint);
}

static void await_name(struct walk *walk, const struct name *name)
{
    /* What is held at an address may not be all that is there, but in an outage it is better than nothing. */
    bool is_enough_to_hold = !name->network || !walk->review->is_connected;
    walk->is_complete &= name->is_answered || (is_enough_to_hold && is_held(walk->demand, name));
}

/* REGISTRY_ONLY admits a host outside the pod network on those ports to which a service leads. And one of those
 * services may have the host's own address, for which istiod sends only the workload. */
static void visit_services_of_host(void *context, const struct workload *workload)
{
    struct walk *walk = context;
    if (workload_is_pod(workload) && !workload->host_network)
        return;
    for (uint32_t i = 0; i < workload->service_count; i++)
        await_name(walk, need(walk->demand, workload->services[i].service_key));
}

static void visit_name(struct walk *walk, struct name *name)
{
    const struct mesh_index *mesh = walk->demand->mesh;
    walk->current = name;
    await_name(walk, name);
    if (!name->network) {
        const struct service *service = mesh_service(mesh, name->text);
        if (service)
            visit_service(walk, service);
        return;
    }
    mesh_visit_services_at(mesh, name->network, &name->ip, visit_service, walk);
    const struct workload *workload = mesh_workload_at(mesh, name->network, &name->ip);
    if (workload)
        visit_network_gateway(walk, workload);
    if (workload && walk->gateways == 0)
        visit_gateway(walk, workload->waypoint);
}

static void set_met(struct xds_demand *demand, struct name *name, bool is_met)
{
    if (name->is_met != is_met)
        demand->on_change(demand->context, name->text, is_met);
    name->is_met = is_met;
}

/* The next connection to such an address asks again. */
static void forget_old_unknowns(struct xds_demand *demand, struct xds_demand_review *review)
{
    LIST_FOR_EACH (struct name, name, &demand->names, link) {
        if (!name->network || !name->is_subscribed || !name->is_answered ||
            review->now_ms - name->answered_ms < XDS_UNKNOWN_HOLDS_MS || is_held(demand, name))
            continue;
        /* Also if it was never met: the data path would wait for an answer that nobody asks for any more. */
        demand->on_change(demand->context, name->text, false);
        name->is_met = name->is_demanded = name->is_subscribed = name->is_answered = false;
        text_list_add(&review->unsubscribe, slice_of_text(name->text));
    }
}

/* Their services name inbound connections in telemetry, and give the ports for an authority that is a host name.
 * Returns whether any of them is under REGISTRY_ONLY. */
static bool visit_local_workloads(struct xds_demand *demand)
{
    bool checks_registry = false;
    size_t cursor = 0;
    for (const struct workload *workload; (workload = mesh_next_workload(demand->mesh, &cursor));) {
        if (!workload->hbone || !text_equal(workload->node, demand->node))
            continue;
        checks_registry |= workload->outbound != OUTBOUND_ALLOW_ANY;
        for (uint32_t i = 0; i < workload->service_count; i++)
            need(demand, workload->services[i].service_key);
    }
    return checks_registry;
}

void xds_demand_review(struct xds_demand *demand, struct xds_demand_review *review)
{
    demand->review_count++;
    if (review->is_connected && !review->server_reports_newcomers)
        forget_old_unknowns(demand, review);
    bool checks_registry = visit_local_workloads(demand);
    LIST_FOR_EACH (struct name, name, &demand->names, link) {
        if (!name->is_demanded)
            continue;
        struct walk walk = {demand, review, name->network, .is_complete = true};
        visit_name(&walk, need(demand, name->text));
        if (checks_registry || !review->server_reports_newcomers)
            mesh_visit_workloads_at(demand->mesh, name->network, &name->ip, visit_services_of_host, &walk);
        set_met(demand, name, walk.is_complete);
    }
    LIST_FOR_EACH (struct name, name, &demand->names, link) {
        /* To unsubscribe from a resource's own name would leave it in the index, out of date. */
        bool stays = name->last_needed == demand->review_count || (!name->network && is_held(demand, name));
        if (review->is_connected && stays != name->is_subscribed) {
            text_list_add(stays ? &review->subscribe : &review->unsubscribe, slice_of_text(name->text));
            name->is_subscribed = stays;
            name->subscribed_ms = review->now_ms;
        }
        if (!stays)
            name_free(demand, name);
    }
}
