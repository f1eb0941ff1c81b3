#include "mesh/model.h"

#include "base/sealed.h"
#include "base/text.h"

static void seal_gateway_fields(struct sealer *sealer, struct gateway *gateway)
{
    bool named = !text_is_empty(gateway->hostname);
    gateway->hostname = sealer_text(sealer, gateway->hostname);
    gateway->namespace = sealer_text(sealer, named ? gateway->namespace : NULL);
    gateway->network = sealer_text(sealer, named ? NULL : gateway->network);
    if (named)
        gateway->ip = (struct ip_addr){0};
}

static const struct gateway *seal_gateway(struct sealer *sealer, const struct gateway *draft)
{
    if (!draft)
        return NULL;
    struct gateway *gateway = SEALER_COPY(sealer, draft, 1);
    seal_gateway_fields(sealer, gateway);
    return gateway;
}

/* Of two with one key, the later comes first: it is the one that counts in a protobuf map. */
static int compare_drafts(const void *a, const void *b)
{
    const struct membership *first = *(const struct membership *const *)a;
    const struct membership *second = *(const struct membership *const *)b;
    int order = strcmp(text_or(first->service_key, ""), text_or(second->service_key, ""));
    return order != 0 ? order : (first < second) - (first > second);
}

static bool membership_equal(const struct membership *a, const struct membership *b)
{
    bool equal = text_equal(a->service_key, b->service_key) && a->port_count == b->port_count;
    for (uint32_t i = 0; equal && i < a->port_count; i++) {
        const struct port_mapping *ours = &a->ports[i], *theirs = &b->ports[i];
        equal = ours->service_port == theirs->service_port && ours->target_port == theirs->target_port &&
                ours->app_protocol == theirs->app_protocol;
    }
    return equal;
}

static bool have_equal_memberships(const struct workload *a, const struct workload *b)
{
    bool equal = a->service_count == b->service_count;
    for (uint32_t i = 0; equal && i < a->service_count; i++)
        equal = membership_equal(&a->services[i], &b->services[i]);
    return equal;
}

static void seal_memberships(struct sealer *sealer, struct workload *workload)
{
    const struct workload *lender = sealer_lender(sealer);
    if (lender && have_equal_memberships(workload, lender)) {
        workload->services = lender->services;
        return;
    }
    AUTO_VECTOR VECTOR(const struct membership *) drafts = {0};
    for (uint32_t i = 0; i < workload->service_count; i++)
        VECTOR_PUSH(&drafts, &workload->services[i]);
    VECTOR_SORT(&drafts, compare_drafts);

    struct membership *services = SEALER_COPY(sealer, workload->services, workload->service_count);
    uint32_t count = 0;
    for (size_t i = 0; i < drafts.len; i++) {
        const struct membership *draft = drafts.items[i];
        if (count > 0 && text_equal(services[count - 1].service_key, draft->service_key))
            continue;
        services[count].service_key = sealer_text(sealer, draft->service_key);
        services[count].ports = SEALER_COPY(sealer, draft->ports, draft->port_count);
        services[count++].port_count = draft->port_count;
    }
    workload->services = services;
    workload->service_count = count;
}

static void *copy_workload(struct sealer *sealer, const void *draft)
{
    struct workload *copy = sealer_items(sealer, draft, 1, sizeof(*copy));
    const char **texts[] = {
        &copy->uid,           &copy->name,           &copy->namespace,          &copy->hostname,
        &copy->workload_name, &copy->canonical_name, &copy->canonical_revision,
    };
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        *texts[i] = sealer_text(sealer, *texts[i]);
    copy->service_account = sealer_text_or(sealer, copy->service_account, MESH_DEFAULT_SERVICE_ACCOUNT);
    copy->trust_domain = sealer_text_or(sealer, copy->trust_domain, MESH_DEFAULT_TRUST_DOMAIN);
    copy->cluster_id = sealer_text_or(sealer, copy->cluster_id, MESH_DEFAULT_CLUSTER);
    copy->network = sealer_text(sealer, copy->network);
    copy->node = sealer_text(sealer, copy->node);
    copy->locality.region = sealer_text(sealer, copy->locality.region);
    copy->locality.zone = sealer_text(sealer, copy->locality.zone);
    copy->locality.subzone = sealer_text(sealer, copy->locality.subzone);
    copy->version = sealer_text(sealer, copy->version);
    copy->waypoint = seal_gateway(sealer, copy->waypoint);
    copy->network_gateway = seal_gateway(sealer, copy->network_gateway);
    copy->addresses = SEALER_COPY(sealer, copy->addresses, copy->address_count);
    copy->policies = sealer_texts(sealer, copy->policies, copy->policy_count);
    seal_memberships(sealer, copy);
    if (!copy->has_capacity)
        copy->capacity = 1;
    if (!copy->application_tunnel.present)
        copy->application_tunnel = (struct application_tunnel){0};
    return copy;
}

static void *copy_service(struct sealer *sealer, const void *draft)
{
    struct service *copy = sealer_items(sealer, draft, 1, sizeof(*copy));
    copy->key = sealer_path(sealer, copy->namespace, copy->hostname);
    copy->hostname = sealer_text(sealer, copy->hostname);
    copy->namespace = sealer_text(sealer, copy->namespace);
    copy->name = sealer_text(sealer, copy->name);
    copy->version = sealer_text(sealer, copy->version);
    copy->ports = SEALER_COPY(sealer, copy->ports, copy->port_count);
    copy->subject_alt_names = sealer_texts(sealer, copy->subject_alt_names, copy->subject_alt_name_count);
    copy->waypoint = seal_gateway(sealer, copy->waypoint);
    copy->balancing.preferences = SEALER_COPY(sealer, copy->balancing.preferences, copy->balancing.preference_count);

    struct network_address *addresses = SEALER_COPY(sealer, copy->addresses, copy->address_count);
    for (uint32_t i = 0; i < copy->address_count; i++) {
        addresses[i].network = sealer_text(sealer, addresses[i].network);
        addresses[i].range = ip_range_masked(&addresses[i].range);
    }
    copy->addresses = addresses;

    struct weighted_waypoint *waypoints = SEALER_COPY(sealer, copy->weighted_waypoints, copy->weighted_waypoint_count);
    for (uint32_t i = 0; i < copy->weighted_waypoint_count; i++)
        seal_gateway_fields(sealer, &waypoints[i].gateway);
    copy->weighted_waypoints = waypoints;
    return copy;
}

const struct workload *workload_seal(const struct workload *draft)
{
    return sealed_new(copy_workload, draft);
}

const struct workload *workload_seal_like(const struct workload *draft, const struct workload *replica)
{
    return sealed_new_like(copy_workload, draft, replica);
}

const struct service *service_seal(const struct service *draft)
{
    return sealed_new(copy_service, draft);
}

const struct workload *workload_hold(const struct workload *workload)
{
    return sealed_hold(workload);
}

void workload_release(const struct workload *workload)
{
    sealed_release(workload);
}

const struct service *service_hold(const struct service *service)
{
    return sealed_hold(service);
}

void service_release(const struct service *service)
{
    sealed_release(service);
}

struct spiffe_id workload_identity(const struct workload *workload)
{
    return (struct spiffe_id){slice_of_text(workload->trust_domain), slice_of_text(workload->namespace),
                              slice_of_text(workload->service_account)};
}

bool workload_has_identity(const struct workload *workload, const struct spiffe_id *identity)
{
    return slice_is(identity->service_account, workload->service_account) &&
           slice_is(identity->namespace, workload->namespace) &&
           slice_is(identity->trust_domain, workload->trust_domain);
}

bool workload_has_address(const struct workload *workload, const struct ip_addr *ip)
{
    for (uint32_t i = 0; i < workload->address_count; i++) {
        if (ip_addr_equal(&workload->addresses[i], ip))
            return true;
    }
    return false;
}

const struct ip_addr *workload_address(const struct workload *workload, int family)
{
    for (uint32_t i = 0; i < workload->address_count; i++) {
        if (ip_addr_family(&workload->addresses[i]) == family)
            return &workload->addresses[i];
    }
    return NULL;
}

static int compare_key_with_membership(const void *key, const void *membership)
{
    return strcmp(key, ((const struct membership *)membership)->service_key);
}

const struct membership *workload_membership(const struct workload *workload, const char *service_key)
{
    if (workload->service_count == 0)
        return NULL;
    return bsearch(service_key, workload->services, workload->service_count, sizeof(*workload->services),
                   compare_key_with_membership);
}

bool workload_is_pod(const struct workload *workload)
{
    return strstr(workload->uid, "//Pod/") != NULL;
}

bool workload_is_remote(const struct workload *workload)
{
    return strchr(workload->node, '/') != NULL;
}

const char *workload_type_name(enum workload_type type)
{
    static const char *const names[] = {"deployment", "cronjob", "pod", "job"};
    return names[type];
}

/* A Service may list a number twice, for TCP and for UDP. As in Istio, the later one counts. */
static const struct port_mapping *find_port(const struct port_mapping *ports, uint32_t count, uint16_t port)
{
    while (count-- > 0) {
        if (ports[count].service_port == port)
            return &ports[count];
    }
    return NULL;
}

const struct port_mapping *service_port(const struct service *service, uint16_t port)
{
    return find_port(service->ports, service->port_count, port);
}

uint16_t service_target_port(const struct service *service, const struct membership *membership, uint16_t port)
{
    const struct port_mapping *mapping = membership ? find_port(membership->ports, membership->port_count, port) : NULL;
    if (!mapping || mapping->target_port == 0)
        mapping = service_port(service, port);
    return mapping ? mapping->target_port : 0;
}

bool service_targets_port(const struct service *service, const struct membership *membership, uint16_t port)
{
    for (uint32_t i = 0; i < service->port_count; i++) {
        if (service_target_port(service, membership, service->ports[i].service_port) == port)
            return true;
    }
    return false;
}

bool service_has_address(const struct service *service, const char *network, const struct ip_addr *ip)
{
    for (uint32_t i = 0; i < service->address_count; i++) {
        const struct network_address *address = &service->addresses[i];
        if (network_address_is_host(address) && ip_addr_equal(&address->range.addr, ip) &&
            text_equal(address->network, network))
            return true;
    }
    return false;
}

bool service_is_of_kubernetes(const struct service *service)
{
    struct slice rest = slice_of_text(service->hostname);
    return slice_take_prefix(&rest, service->name) && slice_take_prefix(&rest, ".") &&
           slice_take_prefix(&rest, service->namespace) && slice_take_prefix(&rest, ".svc.");
}

bool service_allows_family(const struct service *service, int family)
{
    return service->ip_families != (family == AF_INET6 ? IP_FAMILIES_V4 : IP_FAMILIES_V6);
}

bool service_admits_health(const struct service *service, const struct workload *endpoint)
{
    return !endpoint->unhealthy || service->balancing.allow_unhealthy;
}

bool service_is_visible(const struct service *service, const char *client_namespace)
{
    return !service->namespace_only || text_equal(service->namespace, client_namespace);
}
