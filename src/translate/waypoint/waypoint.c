#include "translate/waypoint/waypoint.h"

#include "kube/conventions/east_west.h"
#include "kube/schema/formats.h"
#include "kube/selector.h"
#include "mesh/ports.h"
#include "translate/multi/gateways.h"
#include "translate/places.h"

#define TRAFFIC_LABEL "istio.io/waypoint-for"
#define TUNNEL_ANNOTATION "ambient.istio.io/waypoint-inbound-binding"

/* A Gateway or a GatewayClass. What a Gateway leaves out is taken from its class. */
struct gateway_record {
    struct record base;
    const char *traffic; /* May be NULL. */
    bool sets_tunnel;
    struct application_tunnel tunnel;
    const char *controller;
    const char *class_name;
    json_t *listeners;
    const char *hostname;
    struct ip_addr ip;
    struct network_gateways networks;
};

static const char *keep_label(struct arena *arena, const json_t *labels, const char *key)
{
    const json_t *value = JSON_AT(labels, key);
    return value ? keep_text(arena, json_text(value)) : NULL;
}

const struct waypoint_wish *waypoint_wish_read(struct arena *arena, const json_t *labels, const json_t *annotations)
{
    const char *manager = JSON_TEXT(labels, "gateway.istio.io/managed");
    struct waypoint_wish wish = {
        .name = keep_label(arena, labels, USE_WAYPOINT_LABEL),
        .namespace = keep_label(arena, labels, USE_WAYPOINT_LABEL "-namespace"),
        .ingress = keep_label(arena, labels, INGRESS_USE_WAYPOINT_LABEL),
        .gateway = keep_label(arena, labels, "gateway.networking.k8s.io/gateway-name"),
        .canary = keep_label(arena, labels, USE_WAYPOINT_LABEL "-canary"),
        .serves_waypoint = words_include("istio.io-mesh-controller istio.io-eastwest-controller", manager),
    };
    if (!wish.name && !wish.namespace && !wish.ingress && !wish.gateway && !wish.canary && !wish.serves_waypoint)
        return NULL;
    wish.canary_namespace = keep_label(arena, labels, USE_WAYPOINT_LABEL "-canary-namespace");
    wish.canary_weight = keep_label(arena, annotations, USE_WAYPOINT_LABEL "-canary-weight");
    return ARENA_COPY(arena, &wish, 1);
}

static void read_tunnel(struct gateway_record *gateway, const json_t *annotation)
{
    struct slice port = slice_of_text(json_text(annotation)), protocol = {0};
    slice_take_field(&port, '/', &protocol);
    struct application_tunnel *tunnel = &gateway->tunnel;
    gateway->sets_tunnel = true;
    tunnel->proxy_protocol = slice_is(protocol, "PROXY");
    tunnel->present = tunnel->proxy_protocol || slice_is(protocol, "NONE");
    if (!tunnel->present || (port.len > 0 && !port_parse(port, &tunnel->port)))
        record_note(&gateway->base, NOTICE_IGNORED, "metadata.annotations." TUNNEL_ANNOTATION,
                    "must be NONE or PROXY, with an optional /PORT");
}

static struct gateway_record *read_defaults(enum kind kind, const struct scope *scope, const json_t *object)
{
    struct gateway_record *gateway = RECORD_NEW(struct gateway_record, kind, scope, object);
    gateway->traffic = keep_label(&gateway->base.arena, object_labels(object), TRAFFIC_LABEL);
    if (gateway->traffic && !words_include("service workload all none", gateway->traffic))
        record_note(&gateway->base, NOTICE_IGNORED, "metadata.labels." TRAFFIC_LABEL,
                    "must be service, workload, all or none, and so counts as none");
    const json_t *tunnel = JSON_AT(object, "metadata", "annotations", TUNNEL_ANNOTATION);
    if (tunnel)
        read_tunnel(gateway, tunnel);
    return gateway;
}

static struct error *class_read(const struct translator *translator UNUSED, struct scope *scope, const json_t *object,
                                void *old UNUSED, void **ret_record)
{
    struct gateway_record *class = *ret_record = read_defaults(KIND_GATEWAY_CLASS, scope, object);
    class->controller = keep_text(&class->base.arena, JSON_TEXT(object, "spec", "controllerName"));
    return NULL;
}

static bool has_address(const struct gateway_record *gateway)
{
    return gateway && (gateway->hostname || gateway->ip.len > 0);
}

static struct error *gateway_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                  void *old UNUSED, void **ret_record)
{
    struct gateway_record *gateway = *ret_record = read_defaults(KIND_GATEWAY, scope, object);
    gateway->class_name = keep_text(&gateway->base.arena, JSON_TEXT(object, "spec", "gatewayClassName"));
    gateway->listeners = json_deep_copy(JSON_AT(object, "spec", "listeners"));
    size_t i;
    json_t *addresses = JSON_AT(object, "status", "addresses"), *address;
    json_array_foreach (addresses, i, address) {
        const char *type = text_or(JSON_TEXT(address, "type"), "IPAddress"), *value = JSON_TEXT(address, "value");
        struct ip_addr ip;
        if (text_equal(type, "Hostname") && !gateway->hostname && *value && strlen(value) <= MESH_MAX_HOSTNAME_LEN)
            gateway->hostname = keep_text(&gateway->base.arena, value);
        if (text_equal(type, "IPAddress") && gateway->ip.len == 0 && ip_addr_parse(slice_of_text(value), &ip))
            gateway->ip = ip;
    }
    gateway->networks = network_gateways_read(translator, &gateway->base.arena, object);
    if (!has_address(gateway) && !gateway_is_own_east_west(object) &&
        slice_starts_with(slice_of_text(gateway->class_name), "istio"))
        record_note(&gateway->base, NOTICE_IGNORED, "status.addresses",
                    "is empty; Lateen routes to waypoints, but another controller must deploy them and gateways");
    return NULL;
}

/* All that uses a gateway has consulted it. */
static void gateway_replace(struct translator *translator, struct scope *scope UNUSED, void *old_record,
                            void *fresh_record)
{
    struct gateway_record *old = old_record, *fresh = fresh_record;
    if (fresh)
        network_gateways_enter(translator, fresh->networks);
    if (old) {
        network_gateways_leave(translator, old->networks);
        json_decref(old->listeners);
    }
    record_free(old);
}

const struct reader_of_kind gateway_reader = {
    .read = gateway_read,
    .name = record_name,
    .replace = gateway_replace,
    .notices = record_notices,
    .may_have_remark = record_has_notices,
};

const struct reader_of_kind gateway_class_reader = {
    .read = class_read,
    .name = record_name,
    .replace = gateway_replace,
    .notices = record_notices,
    .may_have_remark = record_has_notices,
};

static const struct gateway_record *consult_class(const struct translator *translator, const char *name)
{
    return cluster_consult(translator, (struct object_ref){KIND_GATEWAY_CLASS, NULL, name});
}

bool waypoint_is_ready(const struct translator *translator, struct object_ref gateway)
{
    return has_address(cluster_consult(translator, gateway));
}

const char *gateway_class_controller(const struct translator *translator, const char *name)
{
    const struct gateway_record *class = consult_class(translator, name);
    return class ? class->controller : NULL;
}

static struct application_tunnel tunnel_of(const struct translator *translator, const struct gateway_record *gateway)
{
    const struct gateway_record *class = gateway->sets_tunnel ? NULL : consult_class(translator, gateway->class_name);
    return (class ? class : gateway)->tunnel;
}

static bool carries(const struct translator *translator, const struct gateway_record *gateway, const char *traffic)
{
    const struct gateway_record *class = gateway->traffic ? NULL : consult_class(translator, gateway->class_name);
    const char *carried = (class ? class : gateway)->traffic;
    return text_equal(carried ? carried : "service", traffic) || text_equal(carried, "all");
}

/* A zero port or a NULL protocol stands for any. */
static const json_t *find_listener(const struct gateway_record *gateway, uint16_t port, const char *protocol)
{
    size_t i;
    json_t *listener;
    json_array_foreach (gateway->listeners, i, listener) {
        if ((port == 0 || json_integer_value(JSON_AT(listener, "port")) == port) &&
            (!protocol || text_equal(JSON_TEXT(listener, "protocol"), protocol)))
            return listener;
    }
    return NULL;
}

static bool admits(const struct translator *translator, const struct gateway_record *gateway, const char *user)
{
    struct application_tunnel tunnel = tunnel_of(translator, gateway);
    const json_t *listener = NULL;
    if (tunnel.port != 0 || tunnel.proxy_protocol)
        listener = find_listener(gateway, tunnel.port, tunnel.port != 0 ? NULL : "istio.io/PROXY");
    if (!listener)
        listener = find_listener(gateway, MESH_PORT_HBONE, "HBONE");
    const json_t *namespaces = JSON_AT(listener, "allowedRoutes", "namespaces");
    const char *from = JSON_TEXT(namespaces, "from");
    if (text_equal(from, "Selector"))
        return label_selector_matches(JSON_AT(namespaces, "selector"), namespace_labels(translator, user));
    return text_equal(from, "All") || text_equal(user, gateway->base.scope->name);
}

/* `user` is the namespace of what asks. */
static struct attachment attach(const struct translator *translator, const char *user, const char *namespace,
                                const char *name, const char *traffic)
{
    struct attachment attachment = {.gateway = {KIND_GATEWAY, text_or(namespace, user), name}};
    const struct gateway_record *gateway = cluster_consult(translator, attachment.gateway);
    if (!has_address(gateway)) {
        attachment.state = gateway ? ATTACHMENT_NO_ADDRESS : ATTACHMENT_NO_GATEWAY;
    } else if (!admits(translator, gateway, user)) {
        attachment.state = ATTACHMENT_DENIED;
    } else if (!carries(translator, gateway, traffic)) {
        attachment.state = ATTACHMENT_WRONG_TRAFFIC;
    } else {
        attachment.state = ATTACHMENT_MADE;
        attachment.address = (struct gateway){gateway->base.scope->name, gateway->hostname, local_network(translator),
                                              gateway->ip, MESH_PORT_HBONE};
    }
    return attachment;
}

static const struct waypoint_wish *or_no_wish(const struct waypoint_wish *wish)
{
    static const struct waypoint_wish none = {0};
    return wish ? wish : &none;
}

/* A namespace's label covers both services and workloads, and is meant only for those that its waypoint carries. */
static bool is_meant(const struct translator *translator, const struct binding *binding, const char *traffic)
{
    const struct gateway_record *gateway = cluster_find(translator, binding->primary.gateway);
    return !binding->inherited || !gateway || carries(translator, gateway, traffic);
}

static struct binding bind_primary(const struct translator *translator, const struct scope *scope,
                                   const struct waypoint_wish *own, const char *traffic)
{
    const struct waypoint_wish *wish = own->name ? own : or_no_wish(namespace_waypoint(translator, scope->name));
    struct binding binding = {.inherited = !own->name};
    if (!wish->name || text_equal(wish->name, "none"))
        return binding;
    binding.primary = attach(translator, scope->name, wish->namespace, wish->name, traffic);
    binding.refuses = translator->settings.config->strict_policy && binding.primary.state != ATTACHMENT_MADE &&
                      !own->gateway && is_meant(translator, &binding, traffic);
    return binding;
}

static void bind_canary(const struct translator *translator, const struct scope *scope,
                        const struct waypoint_wish *wish, struct binding *binding)
{
    if (!wish->canary || text_equal(wish->canary, "none"))
        return;
    struct attachment *canary = &binding->canary;
    *canary = attach(translator, scope->name, wish->canary_namespace, wish->canary, "service");
    uint64_t weight = 0;
    if ((wish->canary_weight &&
         !slice_parse_uint(slice_of_text(wish->canary_weight), WAYPOINT_WHOLE_WEIGHT, &weight)) ||
        cluster_find(translator, canary->gateway) == cluster_find(translator, binding->primary.gateway))
        canary->state = ATTACHMENT_BAD_CANARY;
    binding->canary_weight = (uint32_t)weight;
}

static bool keep_within(struct attachment *attachment, const struct scope *scope)
{
    if (attachment->state != ATTACHMENT_MADE || text_equal(attachment->gateway.namespace, scope->name))
        return true;
    attachment->state = ATTACHMENT_LEAVES_NAMESPACE;
    return false;
}

struct binding waypoint_bind_service(const struct translator *translator, const struct scope *scope,
                                     const struct waypoint_wish *wish, bool namespace_only)
{
    const struct waypoint_wish *own = or_no_wish(wish), *lent = or_no_wish(namespace_waypoint(translator, scope->name));
    if (own->serves_waypoint)
        return (struct binding){0};
    struct binding binding = bind_primary(translator, scope, own, "service");
    if (namespace_only && !keep_within(&binding.primary, scope))
        binding.refuses = translator->settings.config->strict_policy;
    if (binding.primary.state != ATTACHMENT_MADE)
        return binding;
    text_parse_bool(text_or(own->ingress ? own->ingress : lent->ingress, "false"), &binding.ingress);
    bind_canary(translator, scope, own->name || own->canary ? own : lent, &binding);
    if (namespace_only)
        keep_within(&binding.canary, scope);
    return binding;
}

struct binding waypoint_bind_namespace(const struct translator *translator, const char *name)
{
    const struct waypoint_wish *wish = or_no_wish(namespace_waypoint(translator, name));
    if (!wish->name || text_equal(wish->name, "none"))
        return (struct binding){0};
    struct attachment primary = attach(translator, name, wish->namespace, wish->name, "workload");
    if (primary.state == ATTACHMENT_MADE || primary.state == ATTACHMENT_WRONG_TRAFFIC)
        return (struct binding){0};
    return (struct binding){primary, .inherited = true, .refuses = translator->settings.config->strict_policy};
}

struct binding waypoint_bind_workload(const struct translator *translator, const struct scope *scope,
                                      const struct waypoint_wish *wish)
{
    const struct waypoint_wish *own = or_no_wish(wish);
    struct object_ref part_of = {KIND_GATEWAY, scope->name, own->gateway};
    if (own->gateway && waypoint_is_ready(translator, part_of))
        return (struct binding){.tunnel = tunnel_of(translator, cluster_find(translator, part_of))};
    struct binding binding = bind_primary(translator, scope, own, "workload");
    if (binding.inherited && binding.primary.state == ATTACHMENT_WRONG_TRAFFIC)
        binding.primary.state = ATTACHMENT_NONE;
    return binding;
}
