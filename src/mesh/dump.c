#include "mesh/dump.h"

#include "base/text.h"

#include <stdio.h>

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_string(text));
}

static void set_unless_empty(json_t *object, const char *key, const char *text)
{
    if (!text_is_empty(text))
        set_text(object, key, text);
}

/* Takes over `array`. */
static void set_unless_none(json_t *object, const char *key, json_t *array)
{
    if (json_array_size(array) > 0)
        json_object_set(object, key, array);
    json_decref(array);
}

static json_t *texts_to_json(const char *const *texts, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_string(texts[i]));
    return array;
}

static json_t *gateway_to_json(const struct gateway *gateway)
{
    json_t *destination = text_is_empty(gateway->hostname)
                              ? json_sprintf("%s/%s", gateway->network, ip_addr_to_text(&gateway->ip).text)
                              : json_sprintf("%s/%s", gateway->namespace, gateway->hostname);
    return json_pack("{so si}", "destination", destination, "hboneMtlsPort", gateway->hbone_port);
}

static const char *health_name(const struct workload *workload)
{
    return workload->unhealthy ? "Unhealthy" : "Healthy";
}

static void add_workload_options(json_t *out, const struct workload *workload)
{
    if (workload->native_tunnel)
        json_object_set_new(out, "nativeTunnel", json_true());
    if (workload->waypoint)
        json_object_set_new(out, "waypoint", gateway_to_json(workload->waypoint));
    if (workload->network_gateway)
        json_object_set_new(out, "networkGateway", gateway_to_json(workload->network_gateway));
    const struct application_tunnel *tunnel = &workload->application_tunnel;
    if (tunnel->present) {
        json_object_set_new(out, "applicationTunnel",
                            json_pack("{ss so?}", "protocol", tunnel->proxy_protocol ? "PROXY" : "NONE", "port",
                                      tunnel->port ? json_integer(tunnel->port) : NULL));
    }
    const struct locality *locality = &workload->locality;
    if (!locality_is_empty(locality)) {
        json_object_set_new(
            out, "locality",
            json_pack("{ss ss ss}", "region", locality->region, "zone", locality->zone, "subzone", locality->subzone));
    }
    set_unless_none(out, "authorizationPolicies", texts_to_json(workload->policies, workload->policy_count));
    json_t *services = json_array();
    for (uint32_t i = 0; i < workload->service_count; i++)
        json_array_append_new(services, json_string(workload->services[i].service_key));
    set_unless_none(out, "services", services);
}

json_t *workload_to_json(const struct workload *workload)
{
    json_t *out = json_object(), *ips = json_array();
    for (uint32_t i = 0; i < workload->address_count; i++)
        json_array_append_new(ips, json_string(ip_addr_to_text(&workload->addresses[i]).text));
    set_text(out, "uid", workload->uid);
    set_text(out, "name", workload->name);
    set_text(out, "namespace", workload->namespace);
    json_object_set_new(out, "workloadIps", ips);
    set_text(out, "protocol", workload->hbone ? "HBONE" : "TCP");
    set_text(out, "networkMode", workload->host_network ? "HostNetwork" : "Standard");
    set_text(out, "status", health_name(workload));
    set_text(out, "clusterId", workload->cluster_id);
    json_object_set_new(out, "capacity", json_integer(workload->capacity));
    set_text(out, "trustDomain", workload->trust_domain);
    set_text(out, "serviceAccount", workload->service_account);
    set_unless_empty(out, "network", workload->network);
    set_unless_empty(out, "node", workload->node);
    set_unless_empty(out, "hostname", workload->hostname);
    set_unless_empty(out, "workloadName", workload->workload_name);
    set_text(out, "workloadType", workload_type_name(workload->type));
    set_unless_empty(out, "canonicalName", workload->canonical_name);
    set_unless_empty(out, "canonicalRevision", workload->canonical_revision);
    static const char *const outbound[] = {[OUTBOUND_AUDIT] = "Audit", [OUTBOUND_REGISTRY_ONLY] = "RegistryOnly"};
    set_unless_empty(out, "outboundTrafficPolicy", outbound[workload->outbound]);
    add_workload_options(out, workload);
    return out;
}

static json_t *ports_to_json(const struct port_mapping *ports, size_t count)
{
    json_t *out = json_object();
    for (size_t i = 0; i < count; i++) {
        char key[sizeof("65535")];
        snprintf(key, sizeof(key), "%u", ports[i].service_port);
        json_object_set_new(out, key, json_integer(ports[i].target_port));
    }
    return out;
}

static int compare_endpoints(const void *a, const void *b)
{
    return strcmp(((const struct endpoint *)a)->workload->uid, ((const struct endpoint *)b)->workload->uid);
}

static json_t *endpoints_to_json(struct endpoints endpoints)
{
    AUTO_VECTOR VECTOR(struct endpoint) sorted = {0};
    for (size_t i = 0; i < endpoints.count; i++)
        VECTOR_PUSH(&sorted, endpoints.items[i]);
    VECTOR_SORT(&sorted, compare_endpoints);
    json_t *out = json_object();
    VECTOR_FOR_EACH (endpoint, &sorted) {
        const char *uid = endpoint->workload->uid;
        json_t *ports = ports_to_json(endpoint->membership->ports, endpoint->membership->port_count);
        json_object_set_new(
            out, uid,
            json_pack("{ss so ss}", "workloadUid", uid, "port", ports, "status", health_name(endpoint->workload)));
    }
    return out;
}

static json_t *balancing_to_json(const struct balancing *balancing)
{
    static const char *const modes[] = {"Standard", "Strict", "Failover", "Passthrough"};
    static const char *const scopes[] = {[SCOPE_REGION] = "Region", "Zone", "Subzone", "Node", "Cluster", "Network"};
    json_t *preferences = json_array();
    for (uint32_t i = 0; i < balancing->preference_count; i++)
        json_array_append_new(preferences, json_string(scopes[balancing->preferences[i]]));
    return json_pack("{ss so ss}", "mode", modes[balancing->mode], "routingPreferences", preferences, "healthPolicy",
                     balancing->allow_unhealthy ? "AllowAll" : "OnlyHealthy");
}

static void add_service_addresses(json_t *out, const struct service *service)
{
    json_t *vips = json_array(), *ranges = json_array();
    for (uint32_t i = 0; i < service->address_count; i++) {
        const char *network = service->addresses[i].network;
        const struct ip_range *range = &service->addresses[i].range;
        if (network_address_is_host(&service->addresses[i]))
            json_array_append_new(vips, json_sprintf("%s/%s", network, ip_addr_to_text(&range->addr).text));
        else
            json_array_append_new(ranges,
                                  json_pack("{ss ss}", "network", network, "cidr", ip_range_to_text(range).text));
    }
    json_object_set_new(out, "vips", vips);
    set_unless_none(out, "cidrVips", ranges);
}

json_t *service_to_json(const struct mesh_index *mesh, const struct service *service)
{
    static const char *const families[] = {"", "IPv4", "IPv6", "Dual"};
    json_t *out = json_object();
    set_text(out, "name", service->name);
    set_text(out, "namespace", service->namespace);
    set_text(out, "hostname", service->hostname);
    add_service_addresses(out, service);
    json_object_set_new(out, "ports", ports_to_json(service->ports, service->port_count));
    json_object_set_new(out, "endpoints", endpoints_to_json(mesh_endpoints(mesh, service)));
    json_object_set_new(out, "subjectAltNames",
                        texts_to_json(service->subject_alt_names, service->subject_alt_name_count));
    json_object_set_new(out, "canonical", json_boolean(service->canonical));
    set_text(out, "visibility", service->namespace_only ? "Namespace" : "Public");
    set_unless_empty(out, "ipFamilies", families[service->ip_families]);
    set_unless_empty(out, "sessionAffinity", service->client_affinity ? "ClientIP" : "");
    if (service->is_global)
        json_object_set_new(out, "global", json_true());
    if (!balancing_is_default(&service->balancing))
        json_object_set_new(out, "loadBalancer", balancing_to_json(&service->balancing));
    if (service->waypoint)
        json_object_set_new(out, "waypoint", gateway_to_json(service->waypoint));
    json_t *waypoints = json_array();
    for (uint32_t i = 0; i < service->weighted_waypoint_count; i++) {
        const struct weighted_waypoint *waypoint = &service->weighted_waypoints[i];
        json_array_append_new(waypoints, json_pack("{so sI}", "destination", gateway_to_json(&waypoint->gateway),
                                                   "weight", (json_int_t)waypoint->weight));
    }
    set_unless_none(out, "weightedWaypoints", waypoints);
    return out;
}

static json_t *value_to_json(const struct policy_value *value)
{
    switch (value->kind) {
    case VALUE_MALFORMED:
        return json_null();
    case VALUE_EXACT:
        return json_pack("{ss}", "Exact", value->text);
    case VALUE_PREFIX:
        return json_pack("{ss}", "Prefix", value->text);
    case VALUE_SUFFIX:
        return json_pack("{ss}", "Suffix", value->text);
    case VALUE_PRESENT:
        return json_pack("{s[]}", "Presence");
    case VALUE_RANGE:
        return json_string(ip_range_to_text(&value->range).text);
    case VALUE_PORT:
        return json_integer(value->port);
    case VALUE_ACCOUNT:
        return json_pack("{ss ss}", "namespace", value->account.namespace, "serviceAccount", value->account.name);
    }
    abort();
}

static json_t *values_to_json(struct policy_values values)
{
    json_t *out = json_array();
    for (uint32_t i = 0; i < values.count; i++)
        json_array_append_new(out, value_to_json(&values.items[i]));
    return out;
}

static json_t *clause_to_json(const struct policy_clause *clause)
{
    json_t *matches = json_array();
    for (uint32_t i = 0; i < clause->match_count; i++) {
        json_t *match = json_object();
        for (int attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
            set_unless_none(match, policy_list_name(attribute, false),
                            values_to_json(clause->matches[i].any_of[attribute]));
            set_unless_none(match, policy_list_name(attribute, true),
                            values_to_json(clause->matches[i].none_of[attribute]));
        }
        json_array_append_new(matches, match);
    }
    return matches;
}

json_t *policy_to_json(const struct policy *policy)
{
    static const char *const scopes[] = {"Global", "Namespace", "WorkloadSelector"};
    json_t *out = json_object(), *rules = json_array();
    for (uint32_t i = 0; i < policy->rule_count; i++) {
        json_t *clauses = json_array();
        for (uint32_t j = 0; j < policy->rules[i].clause_count; j++)
            json_array_append_new(clauses, clause_to_json(&policy->rules[i].clauses[j]));
        json_array_append_new(rules, clauses);
    }
    set_text(out, "name", policy->name);
    set_text(out, "namespace", policy->namespace);
    set_text(out, "scope", scopes[policy->scope]);
    set_text(out, "action", policy->action == POLICY_DENY ? "Deny" : "Allow");
    json_object_set_new(out, "dryRun", json_boolean(policy->dry_run));
    json_object_set_new(out, "rules", rules);
    return out;
}

static int compare_workloads(const void *a, const void *b)
{
    return strcmp((*(const struct workload *const *)a)->uid, (*(const struct workload *const *)b)->uid);
}

static int compare_services(const void *a, const void *b)
{
    const struct service *first = *(const struct service *const *)a, *second = *(const struct service *const *)b;
    int order = strcmp(first->hostname, second->hostname);
    return order != 0 ? order : strcmp(first->namespace, second->namespace);
}

static int compare_policies(const void *a, const void *b)
{
    return strcmp((*(const struct policy *const *)a)->key, (*(const struct policy *const *)b)->key);
}

#define COLLECT(type, next, compare)                                                                                   \
    do {                                                                                                               \
        size_t cursor = 0;                                                                                             \
        for (const type *item; (item = next(mesh, &cursor));) {                                                        \
            if (!namespace || text_equal(item->namespace, namespace))                                                  \
                VECTOR_PUSH(&list, item);                                                                              \
        }                                                                                                              \
        VECTOR_SORT(&list, compare);                                                                                   \
    } while (0)

struct resource_list mesh_list(const struct mesh_index *mesh, enum mesh_collection collection, const char *namespace)
{
    struct resource_list list = {0};
    if (collection == MESH_WORKLOADS)
        COLLECT(struct workload, mesh_next_workload, compare_workloads);
    else if (collection == MESH_SERVICES)
        COLLECT(struct service, mesh_next_service, compare_services);
    else
        COLLECT(struct policy, mesh_next_policy, compare_policies);
    return list;
}

static json_t *resource_to_json(const struct mesh_index *mesh, enum mesh_collection collection, const void *resource)
{
    if (collection == MESH_WORKLOADS)
        return workload_to_json(resource);
    return collection == MESH_SERVICES ? service_to_json(mesh, resource) : policy_to_json(resource);
}

void mesh_dump(const struct mesh_index *mesh, enum mesh_collection collection, const char *namespace, size_t flags,
               struct buffer *out)
{
    AUTO_VECTOR struct resource_list list = mesh_list(mesh, collection, namespace);
    bool indented = (flags & JSON_MAX_INDENT) != 0;
    if (list.len == 0)
        buffer_add_text(out, "[]");
    /* Each item is written as an array of one, for its indentation, and joined to the last in place of the brackets. */
    for (size_t i = 0; i < list.len; i++) {
        if (i > 0)
            buffer_truncate(out, out->len - strlen(indented ? "\n]" : "]"));
        size_t start = out->len;
        AUTO_JSON json_t *array = json_pack("[o]", resource_to_json(mesh, collection, list.items[i]));
        json_add_to_buffer(out, array, flags);
        if (i > 0)
            out->data[start] = ',';
    }
}
