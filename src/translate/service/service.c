#include "translate/service/service.h"

#include "mesh/codec.h"
#include "translate/multi/global.h"
#include "translate/multi/merge.h"
#include "translate/places.h"
#include "translate/service/hosts.h"
#include "translate/service/traits.h"
#include "translate/waypoint/outcome.h"

void service_read_metadata(struct service_record *service, const json_t *object)
{
    struct arena *arena = &service->base.arena;
    service->created_ms = object_created_ms(object);
    service->waypoint = waypoint_wish_read(arena, object_labels(object), JSON_AT(object, "metadata", "annotations"));
    service->traffic_distribution = keep_text(arena, object_annotation(object, TRAFFIC_DISTRIBUTION_ANNOTATION));
    note_unknown_distribution(&service->base, object);
}

bool service_is_older(const struct service_record *a, const struct service_record *b)
{
    if (a->created_ms != b->created_ms)
        return a->created_ms < b->created_ms;
    int order = strcmp(a->base.scope->name, b->base.scope->name);
    return (order != 0 ? order : strcmp(a->base.name, b->base.name)) < 0;
}

/* Zero if the port leads nowhere on this workload. */
static uint16_t target_on(const struct service_record *service, const struct service_port *port,
                          const struct workload_record *workload)
{
    if (port->mapping.target_port == 0)
        return named_port_find(workload->ports, workload->port_count, port->target_name);
    /* Only between a Service and a pod does the port's own name mean nothing, as in Kubernetes. */
    bool by_name = service->base.kind == KIND_SERVICE_ENTRY || workload->kind != KIND_POD;
    uint16_t named = by_name ? named_port_find(workload->ports, workload->port_count, port->name) : 0;
    return named != 0 ? named : port->mapping.target_port;
}

void service_add_member(const struct translator *translator, const struct service_host *hosts, uint32_t host_count,
                        const struct workload_record *workload, struct workload_draft *draft)
{
    if (host_count == 0)
        return;
    const struct service_record *service = hosts->service;
    struct port_mapping *ports = ARENA_NEW(&draft->arena, struct port_mapping, service->port_count);
    uint32_t count = 0;
    for (const struct service_port *port = service->ports; port < service->ports + service->port_count; port++) {
        uint16_t target = target_on(service, port, workload);
        if (target != 0)
            ports[count++] = (struct port_mapping){.service_port = port->mapping.service_port, .target_port = target};
    }
    for (const struct service_host *host = hosts; host < hosts + host_count; host++) {
        if (host_is_won(translator, host))
            VECTOR_PUSH(&draft->services, (struct membership){host_key(host), ports, count});
    }
}

struct membership_search {
    const struct translator *translator;
    const struct workload_record *workload;
    struct workload_draft *draft;
};

static void add_membership(void *context, const struct selector *selector)
{
    if (selector->kind != KIND_SERVICE && selector->kind != KIND_SERVICE_ENTRY)
        return;
    const struct membership_search *search = context;
    const struct service_record *service = CONTAINER_OF(selector, struct service_record, selector);
    service_add_member(search->translator, service->hosts, service->host_count, search->workload, search->draft);
}

void services_of_workload(const struct translator *translator, const struct workload_record *workload,
                          struct workload_draft *draft)
{
    struct membership_search search = {translator, workload, draft};
    label_index_find_selectors(&workload->scope->labels, &workload->selectable, add_membership, &search);
}

struct binding service_binding(const struct translator *translator, const struct service_record *service)
{
    return waypoint_bind_service(translator, service->base.scope, service->waypoint,
                                 service_visibility(translator, service) == VISIBLE_IN_NAMESPACE);
}

static void draft_waypoints(const struct translator *translator, const struct service_record *service,
                            struct arena *arena, struct service *draft)
{
    struct binding binding = service_binding(translator, service);
    draft->waypoint = binding_address(&binding, service->base.scope, arena);
    draft->ingress_use_waypoint = binding.ingress;
    if (binding.canary.state != ATTACHMENT_MADE)
        return;
    const struct weighted_waypoint both[] = {
        {binding.primary.address, WAYPOINT_WHOLE_WEIGHT - binding.canary_weight},
        {binding.canary.address, binding.canary_weight},
    };
    draft->weighted_waypoints = ARENA_COPY(arena, both, ARRAY_LEN(both));
    draft->weighted_waypoint_count = ARRAY_LEN(both);
}

static struct balancing balancing_of(const struct translator *translator, const struct service_record *service)
{
    if (service->balancing.mode != BALANCING_STANDARD)
        return service->balancing;
    const char *lent = namespace_traffic_distribution(translator, service->base.scope->name);
    struct balancing balancing = balancing_for_distribution(text_or(service->traffic_distribution, lent));
    balancing.allow_unhealthy = service->balancing.allow_unhealthy;
    return balancing;
}

/* A waypoint may also serve what is not global, and of that its peers in other clusters know nothing. */
static void prefer_own_cluster(struct balancing *balancing)
{
    static const enum balancing_scope cluster[] = {SCOPE_NETWORK, SCOPE_CLUSTER};
    if (balancing->mode == BALANCING_STANDARD)
        *balancing = (struct balancing){BALANCING_FAILOVER, balancing->allow_unhealthy, cluster, ARRAY_LEN(cluster)};
}

bool service_describe(const struct translator *translator, const char *key, struct arena *arena, struct service *ret)
{
    const struct service_host *host = host_winner(translator, key);
    if (!host)
        return false;
    const struct service_record *service = host->service;
    enum host_reach reach = host_reach(translator, host);
    struct network_address *addresses = ARENA_NEW(arena, struct network_address, host->address_count);
    for (size_t i = 0; i < host->address_count; i++)
        addresses[i] = (struct network_address){local_network(translator), host->addresses[i]};
    struct port_mapping *ports = ARENA_NEW(arena, struct port_mapping, service->port_count);
    for (size_t i = 0; i < service->port_count; i++)
        ports[i] = service->ports[i].mapping;
    *ret = (struct service){
        .name = service->base.name,
        .namespace = service->base.scope->name,
        .hostname = host->name,
        .addresses = addresses,
        .address_count = host->address_count,
        .ports = ports,
        .port_count = service->port_count,
        .subject_alt_names = service->alt_names,
        .subject_alt_name_count = service->alt_name_count,
        .balancing = balancing_of(translator, service),
        .ip_families = service->ip_families,
        .canonical = host_is_canonical(translator, host),
        .namespace_only = service_visibility(translator, service) == VISIBLE_IN_NAMESPACE,
        .client_affinity = service->client_affinity,
        .is_global = reach != REACH_CLUSTER,
    };
    if (reach == REACH_GLOBAL_AS_WAYPOINT)
        prefer_own_cluster(&ret->balancing);
    draft_waypoints(translator, service, arena, ret);
    return true;
}

bool service_resource_encode(const struct translator *translator, const void *key, struct buffer *out)
{
    AUTO_ARENA struct arena scratch = {0};
    struct service draft;
    if (!merge_find_base(translator, key, &scratch, &draft) || (translator->settings.is_remote && !draft.is_global))
        return false;
    if (draft.is_global)
        merge_complete(translator, key, &scratch, &draft);
    service_encode(&draft, out);
    return true;
}

static bool same_port(const struct service_port *a, const struct service_port *b)
{
    return a->mapping.service_port == b->mapping.service_port && a->mapping.target_port == b->mapping.target_port &&
           text_equal(a->name, b->name) && text_equal(a->target_name, b->target_name);
}

/* A load balancer's status changes a Service, and must not cost as much as its pods. */
static bool same_for_members(const struct service_record *a, const struct service_record *b)
{
    bool same = a && b && a->base.kind == KIND_SERVICE && selector_equal(&a->selector, &b->selector) &&
                a->port_count == b->port_count;
    for (uint32_t i = 0; same && i < a->port_count; i++)
        same = same_port(&a->ports[i], &b->ports[i]);
    return same;
}

void service_replace(struct translator *translator, struct scope *scope, struct service_record *old,
                     struct service_record *fresh)
{
    bool affects_members = !same_for_members(old, fresh);
    if (fresh) {
        for (struct service_host *host = fresh->hosts; host < fresh->hosts + fresh->host_count; host++)
            host_claim(translator, host);
        global_enter(translator, fresh);
        label_index_file(&scope->labels, &fresh->selector);
        if (affects_members)
            cluster_touch_selected(scope, &fresh->selector);
        translator->affinity_count += fresh->client_affinity;
        translator->canary_count += fresh->waypoint && fresh->waypoint->canary;
    }
    if (old) {
        for (struct service_host *host = old->hosts; host < old->hosts + old->host_count; host++)
            host_withdraw(translator, host);
        global_leave(translator, old);
        label_index_unfile(&scope->labels, &old->selector);
        if (affects_members)
            cluster_touch_selected(scope, &old->selector);
        translator->affinity_count -= old->client_affinity;
        translator->canary_count -= old->waypoint && old->waypoint->canary;
    }
}

void service_touch(const void *record)
{
    const struct service_record *service = record;
    for (uint32_t i = 0; i < service->host_count; i++)
        resource_touch(service->hosts[i].resource);
}

void service_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context)
{
    const struct service_record *service = record;
    struct object_ref ref = record_ref(&service->base);
    record_notices(translator, record, visit, context);
    if (service->host_count == 0)
        return;
    struct binding binding = service_binding(translator, service);
    binding_notices(&binding, ref, visit, context);
    waypoint_wish_notices(service->waypoint, ref, visit, context);
    if (service->base.kind == KIND_SERVICE && service->hosts->address_count == 0 &&
        binding.primary.state == ATTACHMENT_MADE)
        visit(context,
              &(struct notice){
                  ref, NOTICE_IGNORED, "spec.clusterIP",
                  "clients of a headless Service dial its pods, and so bypass its waypoint; give the pods a waypoint"});
    if (service->waypoint && !text_equal(text_or(service->waypoint->canary, "none"), "none") &&
        binding.primary.state == ATTACHMENT_NONE)
        visit(context, &(struct notice){ref, NOTICE_DISPLACED, "metadata.labels." USE_WAYPOINT_LABEL "-canary",
                                        "has no effect without a first waypoint, in " USE_WAYPOINT_LABEL});
    if (service->client_affinity && binding.primary.state == ATTACHMENT_MADE)
        visit(context, &(struct notice){ref, NOTICE_IGNORED, "spec.sessionAffinity",
                                        "the service has a waypoint, which picks endpoints by its own rules"});
}

void service_conditions(const struct translator *translator, const void *record, json_t *conditions)
{
    const struct service_record *service = record;
    if (service->host_count == 0)
        return;
    struct binding binding = service_binding(translator, service);
    binding_add_condition(&binding, conditions);
}
