#include "translate/multi/gateways.h"

#include "kube/conventions/east_west.h"
#include "kube/pod_ports.h"
#include "mesh/codec.h"

#define DECLARED_CLASS "istio-remote"

static const json_t *hbone_listener(const json_t *object, bool must_terminate)
{
    JSON_FOR_EACH (listener, JSON_AT(object, "spec", "listeners")) {
        if (text_equal(JSON_TEXT(listener, "protocol"), "HBONE") &&
            (!must_terminate || text_equal(JSON_TEXT(listener, "tls", "mode"), "Terminate")))
            return listener;
    }
    return NULL;
}

/* Resource names are made from these, and must not collide. */
static bool is_fit_for_name(const char *text)
{
    return *text && !strchr(text, '/') && strlen(text) <= MESH_MAX_HOSTNAME_LEN;
}

static bool read_address(struct arena *arena, const json_t *address, struct network_gateway *gateway)
{
    const char *type = text_or(JSON_TEXT(address, "type"), "IPAddress"), *value = JSON_TEXT(address, "value");
    if (text_equal(type, "Hostname") && is_fit_for_name(value))
        gateway->address_text = gateway->address.hostname = keep_text(arena, value);
    else if (text_equal(type, "IPAddress") && ip_addr_parse(slice_of_text(value), &gateway->address.ip))
        gateway->address_text = keep_text(arena, ip_addr_to_text(&gateway->address.ip).text);
    return gateway->address_text != NULL;
}

struct network_gateways network_gateways_read(const struct translator *translator, struct arena *arena,
                                              const json_t *object)
{
    bool is_remote = translator->settings.is_remote;
    const char *network = object_label(object, NETWORK_LABEL), *name = object_name(object);
    const json_t *listener = hbone_listener(object, is_remote), *addresses = JSON_AT(object, "status", "addresses");
    uint16_t port = 0;
    bool is_of_class =
        text_equal(JSON_TEXT(object, "spec", "gatewayClassName"), is_remote ? EAST_WEST_CLASS : DECLARED_CLASS);
    bool listens = listener && (is_remote || port_from_json(JSON_AT(listener, "port"), &port));
    if (!is_of_class || !listens || !is_fit_for_name(network))
        return (struct network_gateways){0};
    const char *usual_account = arena_printf(arena, "%s%s", name, is_remote ? "" : "-" DECLARED_CLASS);
    const struct network_gateway common = {
        .cluster_id = translator->settings.cluster_id,
        .name = keep_text(arena, name),
        .service_account =
            keep_text(arena, text_or(object_annotation(object, "gateway.istio.io/service-account"), usual_account)),
        .address = {keep_text(arena, object_namespace(object)), .network = keep_text(arena, network),
                    .hbone_port = port},
    };
    struct network_gateways all = {ARENA_NEW(arena, struct network_gateway, json_array_size(addresses)), 0};
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        all.items[all.count] = common;
        all.count += read_address(arena, json_array_get(addresses, i), &all.items[all.count]);
    }
    return all;
}

struct network_gateways network_gateways_import(struct arena *arena, const struct workload *workload)
{
    struct network_gateway gateway = {
        .cluster_id = workload->cluster_id,
        .name = workload->workload_name,
        .service_account = workload->service_account,
        .address_text = workload->hostname,
        .address = {workload->namespace, text_or(workload->hostname, NULL), workload->network},
    };
    if (workload->address_count > 0) {
        gateway.address.ip = workload->addresses[0];
        gateway.address_text = keep_text(arena, ip_addr_to_text(&gateway.address.ip).text);
    }
    return (struct network_gateways){ARENA_COPY(arena, &gateway, 1), 1};
}

static bool precedes(const struct network_gateway *a, const struct network_gateway *b)
{
    const char *const pairs[][2] = {{resource_name(a->resource), resource_name(b->resource)},
                                    {a->cluster_id, b->cluster_id},
                                    {a->address.namespace, b->address.namespace},
                                    {a->name, b->name}};
    int order = 0;
    for (size_t i = 0; order == 0 && i < ARRAY_LEN(pairs); i++)
        order = strcmp(pairs[i][0], pairs[i][1]);
    return order < 0;
}

static bool precedes_on_network(const struct group_member *a, const struct group_member *b)
{
    return precedes(CONTAINER_OF(a, struct network_gateway, on_network),
                    CONTAINER_OF(b, struct network_gateway, on_network));
}

static bool precedes_with_uid(const struct group_member *a, const struct group_member *b)
{
    return precedes(CONTAINER_OF(a, struct network_gateway, with_uid),
                    CONTAINER_OF(b, struct network_gateway, with_uid));
}

static bool encode(const struct translator *translator, const void *uid, struct buffer *out)
{
    const struct network_gateway *gateway =
        CONTAINER_OF(groups_first(&translator->network_gateways, uid), struct network_gateway, with_uid);
    const struct workload draft = {
        .uid = uid,
        .name = uid,
        .namespace = gateway->address.namespace,
        .network = gateway->address.network,
        .hostname = gateway->address.hostname,
        .addresses = &gateway->address.ip,
        .address_count = gateway->address.ip.len > 0,
        .service_account = gateway->service_account,
        .trust_domain = translator->settings.trust_domain,
        .cluster_id = gateway->cluster_id,
        .workload_name = translator->settings.is_remote ? gateway->name : NULL, /* For network_gateways_import. */
    };
    workload_encode(&draft, out);
    return true;
}

/* It names both the group and the topic. */
static char *network_topic(const char *network)
{
    return xasprintf("gateways of %s", network);
}

void network_gateways_enter(struct translator *translator, struct network_gateways gateways)
{
    for (uint32_t i = 0; i < gateways.count; i++) {
        struct network_gateway *gateway = &gateways.items[i];
        AUTO_FREE char *topic = network_topic(gateway->address.network);
        AUTO_FREE char *uid = xasprintf("NetworkGateway/%s/%s/%u", gateway->address.network, gateway->address_text,
                                        gateway->address.hbone_port);
        gateway->resource = ledger_share(translator->ledger, TRANSLATED_WORKLOAD, uid, encode);
        groups_join_in_order(&translator->network_gateways, &gateway->with_uid, uid, precedes_with_uid);
        groups_join_in_order(&translator->network_gateways, &gateway->on_network, topic, precedes_on_network);
        ledger_notify(translator->ledger, topic);
    }
}

void network_gateways_leave(struct translator *translator, struct network_gateways gateways)
{
    for (uint32_t i = 0; i < gateways.count; i++) {
        struct network_gateway *gateway = &gateways.items[i];
        AUTO_FREE char *topic = network_topic(gateway->address.network);
        groups_leave(&translator->network_gateways, &gateway->with_uid);
        groups_leave(&translator->network_gateways, &gateway->on_network);
        resource_unshare(gateway->resource);
        ledger_notify(translator->ledger, topic);
    }
}

static const struct network_gateway *find(const struct translator *translator, const char *network, bool needs_port)
{
    AUTO_FREE char *topic = network_topic(network);
    ledger_depend(translator->ledger, topic);
    GROUP_FOR_EACH (struct network_gateway, gateway, &translator->network_gateways, topic, on_network) {
        if (!needs_port || gateway->address.hbone_port != 0)
            return gateway;
    }
    return NULL;
}

const struct network_gateway *network_first_gateway(const struct translator *translator, const char *network)
{
    return find(translator, network, false);
}

const struct gateway *network_declared_gateway(const struct translator *translator, const char *network)
{
    const struct network_gateway *gateway = find(translator, network, true);
    return gateway ? &gateway->address : NULL;
}
