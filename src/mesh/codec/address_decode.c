/* Workloads and services, from istio.workload.Address. */
#include "mesh/codec/extensions.h"
#include "mesh/codec/fields.h"
#include "proto/workload.pb-c.h"

enum { VISIBILITY_NAMESPACE = 1 };

static bool decode_flag(struct decoder *decoder, const char *field, uint32_t value)
{
    return decode_at_most(decoder, field, value, 1);
}

static uint16_t decode_port(struct decoder *decoder, const char *field, uint32_t value)
{
    return (uint16_t)decode_at_most(decoder, field, value, UINT16_MAX);
}

static const char *decode_hostname(struct decoder *decoder, const char *field, ProtobufCBinaryData text)
{
    if (text.len > MESH_MAX_HOSTNAME_LEN)
        decoder_fail(decoder, field, "a host name is at most %d bytes", MESH_MAX_HOSTNAME_LEN);
    return decode_text(decoder, field, text);
}

static struct ip_addr decode_ip(struct decoder *decoder, const char *field, ProtobufCBinaryData bytes)
{
    struct ip_addr ip = {0};
    if (!ip_addr_from_bytes(message_slice(bytes), &ip))
        decoder_fail(decoder, field, "an IP address is 4 or 16 bytes, not %zu", bytes.len);
    return ip;
}

static struct network_address decode_network_address(struct decoder *decoder, const Workload__NetworkAddress *in)
{
    struct ip_addr ip = decode_ip(decoder, "addresses", in->address);
    uint32_t length = ip.len * 8;
    if (in->prefix_case == WORKLOAD__NETWORK_ADDRESS__PREFIX_LENGTH)
        length = decode_at_most(decoder, "addresses.length", in->length, length);
    return (struct network_address){decode_text(decoder, "addresses.network", in->network), {ip, (uint8_t)length}};
}

static const struct gateway *decode_gateway(struct decoder *decoder, const char *field, const Workload__Gateway *in)
{
    if (!in)
        return NULL;
    struct gateway *gateway = ARENA_NEW(&decoder->arena, struct gateway, 1);
    gateway->hbone_port = decode_port(decoder, "hbone_mtls_port", in->hbone_mtls_port);
    if (in->destination_case == WORKLOAD__GATEWAY__DESTINATION_HOSTNAME && in->hostname->hostname.len > 0) {
        gateway->namespace = decode_text(decoder, field, in->hostname->ns);
        gateway->hostname = decode_hostname(decoder, field, in->hostname->hostname);
    } else if (in->destination_case == WORKLOAD__GATEWAY__DESTINATION_ADDRESS) {
        gateway->network = decode_text(decoder, field, in->address->network);
        gateway->ip = decode_ip(decoder, field, in->address->address);
    } else {
        decoder_fail(decoder, field, "has no destination");
    }
    return gateway;
}

static const struct port_mapping *decode_ports(struct decoder *decoder, Workload__Port *const *in, size_t count)
{
    struct port_mapping *ports = ARENA_NEW(&decoder->arena, struct port_mapping, count);
    for (size_t i = 0; i < count; i++) {
        ports[i].service_port = decode_port(decoder, "service_port", in[i]->service_port);
        ports[i].target_port = decode_port(decoder, "target_port", in[i]->target_port);
        ports[i].app_protocol = in[i]->app_protocol <= APP_PROTOCOL_TLS ? in[i]->app_protocol : APP_PROTOCOL_UNKNOWN;
    }
    return ports;
}

static const struct membership *decode_memberships(struct decoder *decoder, const Workload__Workload *in)
{
    struct membership *services = ARENA_NEW(&decoder->arena, struct membership, in->n_services);
    for (size_t i = 0; i < in->n_services; i++) {
        services[i].service_key = decode_text(decoder, "services", in->services[i]->service);
        if (!strchr(services[i].service_key, '/'))
            decoder_fail(decoder, "services", "a key must be <namespace>/<hostname>");
        const Workload__PortList *list = in->services[i]->port_list;
        if (list) {
            services[i].ports = decode_ports(decoder, list->ports, list->n_ports);
            services[i].port_count = list->n_ports;
        }
    }
    return services;
}

static bool has_extension(Workload__Extension *const *extensions, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (slice_is(message_slice(extensions[i]->name), name))
            return true;
    }
    return false;
}

static void decode_workload_texts(struct decoder *decoder, const Workload__Workload *in, struct workload *out)
{
    out->uid = decode_text(decoder, "uid", in->uid);
    out->name = decode_text(decoder, "name", in->name);
    out->namespace = decode_text(decoder, "namespace", in->ns);
    out->hostname = decode_hostname(decoder, "hostname", in->hostname);
    out->network = decode_text(decoder, "network", in->network);
    out->trust_domain = decode_text(decoder, "trust_domain", in->trust_domain);
    out->service_account = decode_text(decoder, "service_account", in->service_account);
    out->node = decode_text(decoder, "node", in->node);
    out->cluster_id = decode_text(decoder, "cluster_id", in->cluster_id);
    out->canonical_name = decode_text(decoder, "canonical_name", in->canonical_name);
    out->canonical_revision = decode_text(decoder, "canonical_revision", in->canonical_revision);
    out->workload_name = decode_text(decoder, "workload_name", in->workload_name);
    if (in->locality) {
        out->locality.region = decode_text(decoder, "locality.region", in->locality->region);
        out->locality.zone = decode_text(decoder, "locality.zone", in->locality->zone);
        out->locality.subzone = decode_text(decoder, "locality.subzone", in->locality->subzone);
    }
}

static void decode_workload(struct decoder *decoder, const Workload__Workload *in, struct workload *out)
{
    decode_workload_texts(decoder, in, out);
    struct ip_addr *addresses = ARENA_NEW(&decoder->arena, struct ip_addr, in->n_addresses);
    for (size_t i = 0; i < in->n_addresses; i++)
        addresses[i] = decode_ip(decoder, "addresses", in->addresses[i]);
    out->addresses = addresses;
    out->address_count = in->n_addresses;
    out->services = decode_memberships(decoder, in);
    out->service_count = in->n_services;
    out->policies =
        decode_texts(decoder, "authorization_policies", in->authorization_policies, in->n_authorization_policies);
    out->policy_count = in->n_authorization_policies;
    out->waypoint = decode_gateway(decoder, "waypoint", in->waypoint);
    out->network_gateway = decode_gateway(decoder, "network_gateway", in->network_gateway);
    out->has_capacity = in->capacity != NULL;
    out->capacity = in->capacity ? in->capacity->value : 0;
    out->type = in->workload_type <= WORKLOAD_JOB ? in->workload_type : WORKLOAD_DEPLOYMENT;
    out->hbone = decode_flag(decoder, "tunnel_protocol", in->tunnel_protocol);
    out->native_tunnel = in->native_tunnel != 0;
    out->unhealthy = decode_flag(decoder, "status", in->status);
    out->host_network = decode_flag(decoder, "network_mode", in->network_mode);
    if (has_extension(in->extensions, in->n_extensions, EXTENSION_REGISTRY_ONLY))
        out->outbound = OUTBOUND_REGISTRY_ONLY;
    else if (has_extension(in->extensions, in->n_extensions, EXTENSION_REGISTRY_AUDIT))
        out->outbound = OUTBOUND_AUDIT;
    if (in->application_tunnel) {
        out->application_tunnel = (struct application_tunnel){
            .present = true,
            .proxy_protocol = decode_flag(decoder, "application_tunnel.protocol", in->application_tunnel->protocol),
            .port = decode_port(decoder, "application_tunnel.port", in->application_tunnel->port),
        };
    }
}

static struct balancing decode_balancing(struct decoder *decoder, const Workload__LoadBalancing *in)
{
    enum balancing_scope *preferences = ARENA_NEW(&decoder->arena, enum balancing_scope, in->n_routing_preference);
    for (size_t i = 0; i < in->n_routing_preference; i++) {
        preferences[i] = decode_at_most(decoder, "routing_preference", in->routing_preference[i], SCOPE_NETWORK);
        if (preferences[i] < SCOPE_REGION)
            decoder_fail(decoder, "routing_preference", "has no scope");
    }
    return (struct balancing){
        .mode = decode_at_most(decoder, "load_balancing.mode", in->mode, BALANCING_PASSTHROUGH),
        .allow_unhealthy = decode_flag(decoder, "health_policy", in->health_policy),
        .preferences = preferences,
        .preference_count = in->n_routing_preference,
    };
}

static const struct weighted_waypoint *decode_weighted_waypoints(struct decoder *decoder, const Workload__Service *in)
{
    struct weighted_waypoint *all = ARENA_NEW(&decoder->arena, struct weighted_waypoint, in->n_weighted_waypoints);
    for (size_t i = 0; i < in->n_weighted_waypoints; i++) {
        const Workload__WeightedWaypoint *entry = in->weighted_waypoints[i];
        const struct gateway *gateway = decode_gateway(decoder, "weighted_waypoints", entry->destination);
        if (gateway)
            all[i] = (struct weighted_waypoint){*gateway, entry->weight};
        else
            decoder_fail(decoder, "weighted_waypoints", "has no destination");
    }
    return all;
}

static void decode_service(struct decoder *decoder, const Workload__Service *in, struct service *out)
{
    out->name = decode_text(decoder, "name", in->name);
    out->namespace = decode_text(decoder, "namespace", in->ns);
    out->hostname = decode_hostname(decoder, "hostname", in->hostname);
    struct network_address *addresses = ARENA_NEW(&decoder->arena, struct network_address, in->n_addresses);
    for (size_t i = 0; i < in->n_addresses; i++)
        addresses[i] = decode_network_address(decoder, in->addresses[i]);
    out->addresses = addresses;
    out->address_count = in->n_addresses;
    out->ports = decode_ports(decoder, in->ports, in->n_ports);
    out->port_count = in->n_ports;
    out->subject_alt_names = decode_texts(decoder, "subject_alt_names", in->subject_alt_names, in->n_subject_alt_names);
    out->subject_alt_name_count = in->n_subject_alt_names;
    out->waypoint = decode_gateway(decoder, "waypoint", in->waypoint);
    out->weighted_waypoints = decode_weighted_waypoints(decoder, in);
    out->weighted_waypoint_count = in->n_weighted_waypoints;
    if (in->load_balancing)
        out->balancing = decode_balancing(decoder, in->load_balancing);
    out->ip_families = decode_at_most(decoder, "ip_families", in->ip_families, IP_FAMILIES_DUAL);
    out->canonical = in->canonical;
    out->ingress_use_waypoint = in->ingress_use_waypoint;
    out->namespace_only = in->visibility == VISIBILITY_NAMESPACE;
    out->client_affinity = has_extension(in->extensions, in->n_extensions, EXTENSION_CLIENT_AFFINITY);
    out->is_global = has_extension(in->extensions, in->n_extensions, EXTENSION_GLOBAL);
}

struct error *mesh_address_decode(struct slice bytes, const char *version, int64_t received_ms,
                                  struct mesh_address *ret)
{
    AUTO_DECODER struct decoder decoder = {0};
    const Workload__Address *in = decoder_unpack(&decoder, &workload__address__descriptor, bytes);
    if (in && in->kind_case == WORKLOAD__ADDRESS__KIND_WORKLOAD) {
        struct workload draft = {.version = version, .received_ms = received_ms};
        decode_workload(&decoder, in->workload, &draft);
        if (!decoder.error)
            *ret = (struct mesh_address){.workload = workload_seal(&draft)};
    } else if (in && in->kind_case == WORKLOAD__ADDRESS__KIND_SERVICE) {
        struct service draft = {.version = version};
        decode_service(&decoder, in->service, &draft);
        if (!decoder.error)
            *ret = (struct mesh_address){.service = service_seal(&draft)};
    } else {
        decoder_fail(&decoder, "Address", "is neither a workload nor a service");
    }
    return TAKE_PTR(decoder.error);
}

void mesh_address_release(struct mesh_address *address)
{
    workload_release(address->workload);
    service_release(address->service);
    *address = (struct mesh_address){0};
}
