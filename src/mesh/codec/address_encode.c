/* Workloads and services, as istio.workload.Address. */
#include "base/text.h"
#include "mesh/codec/extensions.h"
#include "mesh/codec/fields.h"
#include "proto/workload.pb-c.h"

static ProtobufCBinaryData encode_unless(const char *text, const char *implied)
{
    return encode_text(text_equal(text, implied) ? "" : text);
}

static Workload__Gateway *encode_gateway(struct arena *arena, const struct gateway *gateway)
{
    if (!gateway)
        return NULL;
    Workload__Gateway *out = message_new(arena, &workload__gateway__descriptor);
    out->hbone_mtls_port = gateway->hbone_port;
    if (!text_is_empty(gateway->hostname)) {
        out->destination_case = WORKLOAD__GATEWAY__DESTINATION_HOSTNAME;
        out->hostname = message_new(arena, &workload__hostname__descriptor);
        out->hostname->ns = encode_text(gateway->namespace);
        out->hostname->hostname = encode_text(gateway->hostname);
    } else {
        out->destination_case = WORKLOAD__GATEWAY__DESTINATION_ADDRESS;
        out->address = message_new(arena, &workload__network_address__descriptor);
        out->address->network = encode_text(gateway->network);
        out->address->address = encode_ip(&gateway->ip);
    }
    return out;
}

static Workload__Port **encode_ports(struct arena *arena, const struct port_mapping *ports, size_t count)
{
    Workload__Port **out = encoder_messages(arena, &workload__port__descriptor, count);
    for (size_t i = 0; i < count; i++) {
        out[i]->service_port = ports[i].service_port;
        out[i]->target_port = ports[i].target_port;
        out[i]->app_protocol = ports[i].app_protocol;
    }
    return out;
}

static Workload__Extension *encode_extension(struct arena *arena, const char *name)
{
    Workload__Extension *out = message_new(arena, &workload__extension__descriptor);
    out->name = encode_text(name);
    return out;
}

static void encode_workload_lists(struct arena *arena, const struct workload *workload, Workload__Workload *out)
{
    out->n_addresses = workload->address_count;
    out->addresses = ARENA_NEW(arena, ProtobufCBinaryData, out->n_addresses);
    for (size_t i = 0; i < out->n_addresses; i++)
        out->addresses[i] = encode_ip(&workload->addresses[i]);

    out->n_services = workload->service_count;
    out->services = encoder_messages(arena, &workload__membership__descriptor, out->n_services);
    for (size_t i = 0; i < out->n_services; i++) {
        Workload__PortList *list = message_new(arena, &workload__port_list__descriptor);
        list->n_ports = workload->services[i].port_count;
        list->ports = encode_ports(arena, workload->services[i].ports, list->n_ports);
        out->services[i]->service = encode_text(workload->services[i].service_key);
        out->services[i]->port_list = list;
    }

    out->n_authorization_policies = workload->policy_count;
    out->authorization_policies = encode_texts(arena, workload->policies, workload->policy_count);
}

static void encode_workload_options(struct arena *arena, const struct workload *workload, Workload__Workload *out)
{
    out->waypoint = encode_gateway(arena, workload->waypoint);
    out->network_gateway = encode_gateway(arena, workload->network_gateway);
    const struct locality *locality = &workload->locality;
    if (!locality_is_empty(locality)) {
        out->locality = message_new(arena, &workload__locality__descriptor);
        out->locality->region = encode_text(locality->region);
        out->locality->zone = encode_text(locality->zone);
        out->locality->subzone = encode_text(locality->subzone);
    }
    if (workload->application_tunnel.present) {
        out->application_tunnel = message_new(arena, &workload__application_tunnel__descriptor);
        out->application_tunnel->protocol = workload->application_tunnel.proxy_protocol;
        out->application_tunnel->port = workload->application_tunnel.port;
    }
    if (workload->outbound != OUTBOUND_ALLOW_ANY) {
        const char *name = workload->outbound == OUTBOUND_AUDIT ? EXTENSION_REGISTRY_AUDIT : EXTENSION_REGISTRY_ONLY;
        MESSAGE_APPEND(arena, out, extensions, encode_extension(arena, name));
    }
    if (workload->has_capacity) {
        out->capacity = message_new(arena, &workload__capacity__descriptor);
        out->capacity->value = workload->capacity;
    }
}

void workload_encode(const struct workload *workload, struct buffer *out)
{
    AUTO(workload_release) const struct workload *sealed = workload_seal(workload);
    AUTO_ARENA struct arena arena = {0};
    Workload__Workload message = WORKLOAD__WORKLOAD__INIT;
    message.uid = encode_text(sealed->uid);
    message.name = encode_text(sealed->name);
    message.ns = encode_text(sealed->namespace);
    message.hostname = encode_text(sealed->hostname);
    message.network = encode_text(sealed->network);
    message.trust_domain = encode_unless(sealed->trust_domain, MESH_DEFAULT_TRUST_DOMAIN);
    message.service_account = encode_unless(sealed->service_account, MESH_DEFAULT_SERVICE_ACCOUNT);
    message.cluster_id = encode_unless(sealed->cluster_id, MESH_DEFAULT_CLUSTER);
    message.node = encode_text(sealed->node);
    message.canonical_name = encode_text(sealed->canonical_name);
    message.canonical_revision = encode_text(sealed->canonical_revision);
    message.workload_name = encode_text(sealed->workload_name);
    message.workload_type = sealed->type;
    message.tunnel_protocol = sealed->hbone;
    message.native_tunnel = sealed->native_tunnel;
    message.status = sealed->unhealthy;
    message.network_mode = sealed->host_network;
    encode_workload_lists(&arena, sealed, &message);
    encode_workload_options(&arena, sealed, &message);

    Workload__Address address = WORKLOAD__ADDRESS__INIT;
    address.kind_case = WORKLOAD__ADDRESS__KIND_WORKLOAD;
    address.workload = &message;
    message_add_packed(out, &address.base);
}

static Workload__LoadBalancing *encode_balancing(struct arena *arena, const struct balancing *balancing)
{
    if (balancing_is_default(balancing))
        return NULL;
    Workload__LoadBalancing *out = message_new(arena, &workload__load_balancing__descriptor);
    out->mode = balancing->mode;
    out->health_policy = balancing->allow_unhealthy;
    out->n_routing_preference = balancing->preference_count;
    out->routing_preference = ARENA_NEW(arena, uint32_t, out->n_routing_preference);
    for (size_t i = 0; i < out->n_routing_preference; i++)
        out->routing_preference[i] = balancing->preferences[i];
    return out;
}

static void encode_service_lists(struct arena *arena, const struct service *service, Workload__Service *out)
{
    out->n_addresses = service->address_count;
    out->addresses = encoder_messages(arena, &workload__network_address__descriptor, out->n_addresses);
    for (size_t i = 0; i < out->n_addresses; i++) {
        const struct network_address *address = &service->addresses[i];
        out->addresses[i]->network = encode_text(address->network);
        out->addresses[i]->address = encode_ip(&address->range.addr);
        if (!network_address_is_host(address)) {
            out->addresses[i]->prefix_case = WORKLOAD__NETWORK_ADDRESS__PREFIX_LENGTH;
            out->addresses[i]->length = address->range.prefix_len;
        }
    }

    out->n_weighted_waypoints = service->weighted_waypoint_count;
    out->weighted_waypoints =
        encoder_messages(arena, &workload__weighted_waypoint__descriptor, out->n_weighted_waypoints);
    for (size_t i = 0; i < out->n_weighted_waypoints; i++) {
        out->weighted_waypoints[i]->destination = encode_gateway(arena, &service->weighted_waypoints[i].gateway);
        out->weighted_waypoints[i]->weight = service->weighted_waypoints[i].weight;
    }

    out->n_ports = service->port_count;
    out->ports = encode_ports(arena, service->ports, service->port_count);
    out->n_subject_alt_names = service->subject_alt_name_count;
    out->subject_alt_names = encode_texts(arena, service->subject_alt_names, service->subject_alt_name_count);
}

static void encode_service_extensions(struct arena *arena, const struct service *service, Workload__Service *out)
{
    if (service->client_affinity)
        MESSAGE_APPEND(arena, out, extensions, encode_extension(arena, EXTENSION_CLIENT_AFFINITY));
    if (service->is_global)
        MESSAGE_APPEND(arena, out, extensions, encode_extension(arena, EXTENSION_GLOBAL));
}

void service_encode(const struct service *service, struct buffer *out)
{
    AUTO(service_release) const struct service *sealed = service_seal(service);
    AUTO_ARENA struct arena arena = {0};
    Workload__Service message = WORKLOAD__SERVICE__INIT;
    message.name = encode_text(sealed->name);
    message.ns = encode_text(sealed->namespace);
    message.hostname = encode_text(sealed->hostname);
    message.waypoint = encode_gateway(&arena, sealed->waypoint);
    message.load_balancing = encode_balancing(&arena, &sealed->balancing);
    message.ip_families = sealed->ip_families;
    message.canonical = sealed->canonical;
    message.ingress_use_waypoint = sealed->ingress_use_waypoint;
    message.visibility = sealed->namespace_only;
    encode_service_extensions(&arena, sealed, &message);
    encode_service_lists(&arena, sealed, &message);

    Workload__Address address = WORKLOAD__ADDRESS__INIT;
    address.kind_case = WORKLOAD__ADDRESS__KIND_SERVICE;
    address.service = &message;
    message_add_packed(out, &address.base);
}
