#include "translate/service/service.h"

#include "mesh/codec.h"
#include "translate/places.h"
#include "translate/service/traits.h"

const char *service_key(const struct service_record *service)
{
    return resource_name(service->resource);
}

static void service_touch(const void *record)
{
    resource_touch(((const struct service_record *)record)->resource);
}

struct membership_search {
    const struct workload_record *workload;
    struct arena *arena;
    struct memberships *out;
};

static void add_membership(void *context, const struct selector *selector)
{
    if (selector->kind != KIND_SERVICE)
        return;
    const struct membership_search *search = context;
    const struct service_record *service = CONTAINER_OF(selector, struct service_record, selector);
    struct port_mapping *ports = ARENA_NEW(search->arena, struct port_mapping, service->port_count);
    uint32_t count = 0;
    for (uint32_t i = 0; i < service->port_count; i++) {
        const struct service_port *port = &service->ports[i];
        uint16_t target = port->mapping.target_port;
        if (target == 0)
            target = named_port_find(search->workload->ports, search->workload->port_count, port->target_name);
        if (target != 0)
            ports[count++] = (struct port_mapping){.service_port = port->mapping.service_port, .target_port = target};
    }
    VECTOR_PUSH(search->out, (struct membership){resource_name(service->resource), ports, count});
}

void services_of_workload(const struct workload_record *workload, struct arena *arena, struct memberships *out)
{
    struct membership_search search = {workload, arena, out};
    label_index_find_selectors(&workload->scope->labels, &workload->selectable, add_membership, &search);
}

static bool add_ip(struct service_record *service, const char *text)
{
    if (*text == '\0' || text_equal(text, "None"))
        return true;
    return service->ip_count < MAX_CLUSTER_IPS &&
           ip_addr_parse(slice_of_text(text), &service->ips[service->ip_count++]);
}

static bool read_ips(const json_t *spec, struct service_record *service)
{
    const json_t *ips = JSON_AT(spec, "clusterIPs");
    for (size_t i = 0; i < json_array_size(ips); i++) {
        if (!add_ip(service, json_text(json_array_get(ips, i))))
            return false;
    }
    return json_array_size(ips) > 0 || add_ip(service, JSON_TEXT(spec, "clusterIP"));
}

static bool read_port(struct arena *arena, const json_t *json, struct service_port *ret)
{
    struct port_mapping *mapping = &ret->mapping;
    const json_t *target = JSON_AT(json, "targetPort");
    if (!port_from_json(JSON_AT(json, "port"), &mapping->service_port))
        return false;
    const char *protocol = text_or(JSON_TEXT(json, "protocol"), "TCP");
    ret->tcp = text_equal(protocol, "TCP");
    if (!text_equal(protocol, "UDP"))
        mapping->app_protocol = app_protocol_of_port(text_or(JSON_TEXT(json, "appProtocol"), JSON_TEXT(json, "name")),
                                                     mapping->service_port);
    ret->name = keep_text(arena, JSON_TEXT(json, "name"));
    ret->target_name = keep_text(arena, json_text(target));
    if (json_integer_value(target) != 0)
        return port_from_json(target, &mapping->target_port);
    mapping->target_port = *ret->target_name ? 0 : mapping->service_port;
    return true;
}

static bool same_route(const struct service_port *a, const struct service_port *b)
{
    return a->mapping.service_port == b->mapping.service_port && a->mapping.target_port == b->mapping.target_port &&
           text_equal(a->target_name, b->target_name);
}

static struct slice port_key(const struct service_port *port)
{
    return slice_of(&port->mapping.service_port, sizeof(port->mapping.service_port));
}

static bool read_ports(const json_t *json, struct service_record *service)
{
    size_t count = json_array_size(json);
    AUTO_ARENA struct arena scratch = {0};
    AUTO_MAP struct map tcp_ports = {0};
    struct service_port *all = ARENA_NEW(&scratch, struct service_port, count);
    for (size_t i = 0; i < count; i++) {
        if (!read_port(&service->base.arena, json_array_get(json, i), &all[i]))
            return false;
        if (all[i].tcp)
            map_put(&tcp_ports, port_key(&all[i]), &all[i]);
    }
    /* The wire format has no protocols, so a UDP port with the number of a TCP one could misdirect TCP. */
    service->ports = ARENA_NEW(&service->base.arena, struct service_port, count);
    for (size_t i = 0; i < count; i++) {
        const struct service_port *tcp = map_get(&tcp_ports, port_key(&all[i]));
        if (!tcp || same_route(tcp, &all[i]))
            service->ports[service->port_count++] = all[i];
    }
    return true;
}

static enum ip_families read_families(const json_t *families)
{
    if (json_array_size(families) != 1)
        return json_array_size(families) == 0 ? IP_FAMILIES_ANY : IP_FAMILIES_DUAL;
    return text_equal(json_text(json_array_get(families, 0)), "IPv6") ? IP_FAMILIES_V6 : IP_FAMILIES_V4;
}

static struct error *service_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                  void *old UNUSED, void **ret_record)
{
    const json_t *spec = JSON_AT(object, "spec");
    if (text_equal(JSON_TEXT(spec, "type"), "ExternalName")) /* The cluster's DNS answers for these. */
        return NULL;
    AUTO_RECORD struct service_record *service = RECORD_NEW(struct service_record, KIND_SERVICE, scope, object);
    if (!read_ips(spec, service))
        return refuse_field(KIND_SERVICE, object, "spec.clusterIPs", "must be one or two IP addresses, or None");
    if (!read_ports(JSON_AT(spec, "ports"), service))
        return refuse_field(KIND_SERVICE, object, "spec.ports", "each port must be between 1 and 65535");
    struct arena *arena = &service->base.arena;
    service->hostname =
        arena_printf(arena, "%s.%s.svc.%s", service->base.name, scope->name, translator->settings.cluster_domain);
    service->selector = selector_read(arena, KIND_SERVICE, JSON_AT(spec, "selector"));
    service->ip_families = read_families(JSON_AT(spec, "ipFamilies"));
    service->node_local = text_equal(JSON_TEXT(spec, "internalTrafficPolicy"), "Local");
    service->publish_not_ready = json_is_true(JSON_AT(spec, "publishNotReadyAddresses"));
    const char *distribution = JSON_TEXT(spec, "trafficDistribution");
    if (balancing_for_distribution(distribution).mode == BALANCING_STANDARD)
        distribution = object_annotation(object, TRAFFIC_DISTRIBUTION_ANNOTATION);
    service->traffic_distribution = keep_text(arena, distribution);
    *ret_record = TAKE_PTR(service);
    return NULL;
}

static bool service_record_encode(const struct translator *translator, const void *source, struct buffer *out)
{
    const struct service_record *service = source;
    struct network_address addresses[MAX_CLUSTER_IPS];
    for (size_t i = 0; i < service->ip_count; i++)
        addresses[i] = (struct network_address){local_network(translator), {service->ips[i], service->ips[i].len * 8}};
    AUTO_ARENA struct arena scratch = {0};
    struct port_mapping *ports = ARENA_NEW(&scratch, struct port_mapping, service->port_count);
    for (size_t i = 0; i < service->port_count; i++)
        ports[i] = service->ports[i].mapping;
    const char *distribution =
        text_or(service->traffic_distribution, namespace_traffic_distribution(translator, service->base.scope->name));
    struct service draft = {
        .name = service->base.name,
        .namespace = service->base.scope->name,
        .hostname = service->hostname,
        .addresses = addresses,
        .address_count = service->ip_count,
        .ports = ports,
        .port_count = service->port_count,
        .balancing = service->node_local ? balancing_within_node() : balancing_for_distribution(distribution),
        .ip_families = service->ip_families,
        .canonical = true,
    };
    draft.balancing.allow_unhealthy = service->publish_not_ready;
    service_encode(&draft, out);
    return true;
}

static bool same_memberships(const struct service_record *a, const struct service_record *b)
{
    bool same = a && b && selector_equal(&a->selector, &b->selector) && a->port_count == b->port_count;
    for (uint32_t i = 0; same && i < a->port_count; i++)
        same = same_route(&a->ports[i], &b->ports[i]);
    return same;
}

static void service_replace(struct translator *translator, struct scope *scope, void *old_record, void *fresh_record)
{
    struct service_record *old = old_record, *fresh = fresh_record;
    bool affects_members = !same_memberships(old, fresh);
    if (fresh) {
        AUTO_FREE char *key = xasprintf("%s/%s", scope->name, fresh->hostname);
        fresh->resource = ledger_claim(translator->ledger, TRANSLATED_SERVICE, key, service_record_encode, fresh);
        label_index_file(&scope->labels, &fresh->selector);
        if (affects_members)
            cluster_touch_selected(scope, &fresh->selector);
    }
    if (old) {
        resource_release(old->resource, old);
        label_index_unfile(&scope->labels, &old->selector);
        if (affects_members)
            cluster_touch_selected(scope, &old->selector);
        record_free(old);
    }
}

const struct reader_of_kind service_reader = {service_read, record_name, service_replace, .touch = service_touch};
