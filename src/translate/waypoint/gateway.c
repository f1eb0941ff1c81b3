#include "translate/waypoint/gateway.h"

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

bool gateway_has_address(const struct gateway_record *gateway)
{
    return gateway && (gateway->hostname || gateway->ip.len > 0);
}

static struct error *gateway_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                  void *old UNUSED, void **ret_record)
{
    struct gateway_record *gateway = *ret_record = read_defaults(KIND_GATEWAY, scope, object);
    gateway->class_name = keep_text(&gateway->base.arena, JSON_TEXT(object, "spec", "gatewayClassName"));
    gateway->listeners = json_deep_copy(JSON_AT(object, "spec", "listeners"));
    JSON_FOR_EACH (address, JSON_AT(object, "status", "addresses")) {
        const char *type = text_or(JSON_TEXT(address, "type"), "IPAddress"), *value = JSON_TEXT(address, "value");
        struct ip_addr ip;
        if (text_equal(type, "Hostname") && !gateway->hostname && *value && strlen(value) <= MESH_MAX_HOSTNAME_LEN)
            gateway->hostname = keep_text(&gateway->base.arena, value);
        if (text_equal(type, "IPAddress") && gateway->ip.len == 0 && ip_addr_parse(slice_of_text(value), &ip))
            gateway->ip = ip;
    }
    gateway->networks = network_gateways_read(translator, &gateway->base.arena, object);
    if (!gateway_has_address(gateway) && !gateway_is_own_east_west(object) &&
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
    return gateway_has_address(cluster_consult(translator, gateway));
}

const char *gateway_class_controller(const struct translator *translator, const char *name)
{
    const struct gateway_record *class = consult_class(translator, name);
    return class ? class->controller : NULL;
}

struct application_tunnel gateway_tunnel(const struct translator *translator, const struct gateway_record *gateway)
{
    const struct gateway_record *class = gateway->sets_tunnel ? NULL : consult_class(translator, gateway->class_name);
    return (class ? class : gateway)->tunnel;
}

bool gateway_carries(const struct translator *translator, const struct gateway_record *gateway, const char *traffic)
{
    const struct gateway_record *class = gateway->traffic ? NULL : consult_class(translator, gateway->class_name);
    const char *carried = (class ? class : gateway)->traffic;
    return text_equal(carried ? carried : "service", traffic) || text_equal(carried, "all");
}

/* A zero port or a NULL protocol stands for any. */
static const json_t *find_listener(const struct gateway_record *gateway, uint16_t port, const char *protocol)
{
    JSON_FOR_EACH (listener, gateway->listeners) {
        if ((port == 0 || json_integer_value(JSON_AT(listener, "port")) == port) &&
            (!protocol || text_equal(JSON_TEXT(listener, "protocol"), protocol)))
            return listener;
    }
    return NULL;
}

bool gateway_admits(const struct translator *translator, const struct gateway_record *gateway, const char *user)
{
    struct application_tunnel tunnel = gateway_tunnel(translator, gateway);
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

struct gateway gateway_address(const struct translator *translator, const struct gateway_record *gateway)
{
    return (struct gateway){gateway->base.scope->name, gateway->hostname, local_network(translator), gateway->ip,
                            MESH_PORT_HBONE};
}
