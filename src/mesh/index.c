#include "mesh/index.h"

#include "base/hash.h"
#include "base/map.h"
#include "base/multimap.h"
#include "base/text.h"

enum { PREFIX_LENGTHS = 128 + 1 };

struct workload_entry {
    const struct workload *workload;
    /* One for each of its keys. After them comes its position among the endpoints of each of its services. */
    struct multimap_link links[];
};

struct service_entry {
    const struct service *service;
    struct multimap_link by_hostname;
    struct multimap_link by_address[];
};

/* Kept apart from the service, which may come later than its workloads, or go and come back. */
struct endpoint_set {
    VECTOR(struct endpoint) members;
    uint32_t capacity_bound;
    char service_key[];
};

struct policy_list VECTOR_BODY(const struct policy *);

struct namespace_policies {
    struct policy_list list;
    char namespace[];
};

struct mesh_index {
    char *node;
    struct map workloads; /* By uid. */
    struct map services;  /* By key, as are the next two. */
    struct map endpoint_sets;
    struct map policies;
    struct map namespace_policies;
    struct policy_list global_policies;
    struct multimap workload_keys;            /* Host names, addresses, and the names of local ones. */
    struct multimap service_keys;             /* Host names and ranges. */
    uint32_t range_counts[2][PREFIX_LENGTHS]; /* By family: which prefix lengths are worth a look-up. */
};

static uint64_t hash_name(const char *namespace, const char *name)
{
    return hash_for_table(slice_of_text(namespace)) * 31 + hash_for_table(slice_of_text(name));
}

static uint64_t hash_range(const struct ip_range *range)
{
    return hash_for_table(ip_addr_slice(&range->addr)) + range->prefix_len;
}

/* Workloads */

static bool is_local(const struct mesh_index *mesh, const struct workload *workload)
{
    return !text_is_empty(workload->name) && !workload_is_remote(workload) &&
           (text_is_empty(mesh->node) || text_equal(workload->node, mesh->node));
}

static uint32_t key_count(const struct mesh_index *mesh, const struct workload *workload)
{
    return workload->address_count + is_local(mesh, workload) + !text_is_empty(workload->hostname);
}

static uint32_t *endpoint_positions(const struct mesh_index *mesh, struct workload_entry *entry)
{
    return (uint32_t *)(entry->links + key_count(mesh, entry->workload));
}

static uint32_t join_service(struct mesh_index *mesh, struct endpoint endpoint)
{
    const char *key = endpoint.membership->service_key;
    struct endpoint_set *set = map_get_text(&mesh->endpoint_sets, key);
    if (!set) {
        set = xcalloc(1, sizeof(*set) + strlen(key) + 1);
        map_put_text(&mesh->endpoint_sets, memcpy(set->service_key, key, strlen(key) + 1), set);
    }
    if (endpoint.workload->capacity > set->capacity_bound)
        set->capacity_bound = endpoint.workload->capacity;
    VECTOR_PUSH(&set->members, endpoint);
    return (uint32_t)set->members.len - 1;
}

static void leave_service(struct mesh_index *mesh, const char *key, uint32_t position)
{
    struct endpoint_set *set = map_get_text(&mesh->endpoint_sets, key);
    struct endpoint last = set->members.items[--set->members.len];
    if (position < set->members.len) {
        set->members.items[position] = last;
        struct workload_entry *moved = map_get_text(&mesh->workloads, last.workload->uid);
        endpoint_positions(mesh, moved)[last.membership - last.workload->services] = position;
    } else if (set->members.len == 0) {
        map_remove_text(&mesh->endpoint_sets, key);
        VECTOR_DONE(&set->members);
        free(set);
    }
}

static bool remove_workload(struct mesh_index *mesh, const char *uid)
{
    struct workload_entry *entry = map_remove_text(&mesh->workloads, uid);
    if (!entry)
        return false;
    const struct workload *workload = entry->workload;
    for (uint32_t i = 0; i < key_count(mesh, workload); i++)
        multimap_remove(&mesh->workload_keys, &entry->links[i]);
    for (uint32_t i = 0; i < workload->service_count; i++)
        leave_service(mesh, workload->services[i].service_key, endpoint_positions(mesh, entry)[i]);
    workload_release(workload);
    free(entry);
    return true;
}

void mesh_put_workload(struct mesh_index *mesh, const struct workload *workload)
{
    remove_workload(mesh, workload->uid);
    struct workload_entry *entry = xmalloc(sizeof(*entry) + key_count(mesh, workload) * sizeof(*entry->links) +
                                           workload->service_count * sizeof(uint32_t));
    entry->workload = workload;
    map_put_text(&mesh->workloads, workload->uid, entry);

    struct multimap_link *link = entry->links;
    for (uint32_t i = 0; i < workload->address_count; i++)
        multimap_add(&mesh->workload_keys, link++, hash_for_table(ip_addr_slice(&workload->addresses[i])), workload);
    if (is_local(mesh, workload))
        multimap_add(&mesh->workload_keys, link++, hash_name(workload->namespace, workload->name), workload);
    if (!text_is_empty(workload->hostname))
        multimap_add(&mesh->workload_keys, link, hash_name(workload->namespace, workload->hostname), workload);
    for (uint32_t i = 0; i < workload->service_count; i++)
        endpoint_positions(mesh, entry)[i] = join_service(mesh, (struct endpoint){workload, &workload->services[i]});
}

static unsigned workload_rank(const struct workload *workload)
{
    return (workload_is_pod(workload) ? 8 : 0) + (workload_is_remote(workload) ? 0 : 4) + (workload->waypoint ? 2 : 0) +
           workload->hbone;
}

/* The uid settles a tie, so that the order of arrival does not. */
static const struct workload *better_workload(const struct workload *best, const struct workload *candidate)
{
    if (!best)
        return candidate;
    if (workload_rank(best) != workload_rank(candidate))
        return workload_rank(candidate) > workload_rank(best) ? candidate : best;
    return strcmp(candidate->uid, best->uid) < 0 ? candidate : best;
}

const struct workload *mesh_workload(const struct mesh_index *mesh, const char *uid)
{
    const struct workload_entry *entry = map_get_text(&mesh->workloads, uid);
    return entry ? entry->workload : NULL;
}

const struct workload *mesh_local_workload(const struct mesh_index *mesh, const char *namespace, const char *name,
                                           const char *service_account)
{
    const struct workload *best = NULL;
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_name(namespace, name)) {
        const struct workload *workload = link->item;
        if (text_equal(workload->name, name) && text_equal(workload->namespace, namespace) &&
            text_equal(workload->service_account, text_or(service_account, MESH_DEFAULT_SERVICE_ACCOUNT)) &&
            is_local(mesh, workload))
            best = better_workload(best, workload);
    }
    return best;
}

const struct workload *mesh_workload_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip)
{
    const struct workload *best = NULL;
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_for_table(ip_addr_slice(ip))) {
        const struct workload *workload = link->item;
        if (!workload->host_network && workload_has_address(workload, ip) && text_equal(workload->network, network))
            best = better_workload(best, workload);
    }
    return best;
}

void mesh_visit_workloads_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                             void (*visit)(void *context, const struct workload *workload), void *context)
{
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_for_table(ip_addr_slice(ip))) {
        const struct workload *workload = link->item;
        if (workload_has_address(workload, ip) && text_equal(workload->network, network))
            visit(context, workload);
    }
}

static bool serves_port(const struct mesh_index *mesh, const struct workload *workload, uint16_t port,
                        const char *client_namespace)
{
    for (uint32_t i = 0; i < workload->service_count; i++) {
        const struct service *service = mesh_service(mesh, workload->services[i].service_key);
        if (service && service_is_visible(service, client_namespace) &&
            service_targets_port(service, &workload->services[i], port))
            return true;
    }
    return false;
}

bool mesh_has_endpoint_at(const struct mesh_index *mesh, const char *network, const struct ip_port *address,
                          const char *client_namespace)
{
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_for_table(ip_addr_slice(&address->ip))) {
        const struct workload *workload = link->item;
        if (workload_has_address(workload, &address->ip) && text_equal(workload->network, network) &&
            serves_port(mesh, workload, address->port, client_namespace))
            return true;
    }
    return false;
}

static const struct workload *workload_with_hostname(const struct mesh_index *mesh, const char *namespace,
                                                     const char *hostname)
{
    const struct workload *best = NULL;
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_name(namespace, hostname)) {
        const struct workload *workload = link->item;
        if (text_equal(workload->hostname, hostname) && text_equal(workload->namespace, namespace))
            best = better_workload(best, workload);
    }
    return best;
}

struct endpoints mesh_endpoints(const struct mesh_index *mesh, const struct service *service)
{
    const struct endpoint_set *set = map_get_text(&mesh->endpoint_sets, service->key);
    return set ? (struct endpoints){set->members.items, set->members.len, set->capacity_bound} : (struct endpoints){0};
}

/* Services */

static uint32_t *range_count(struct mesh_index *mesh, const struct ip_range *range)
{
    return &mesh->range_counts[range->addr.len == 16][range->prefix_len];
}

static void remove_service(struct mesh_index *mesh, const char *key)
{
    struct service_entry *entry = map_remove_text(&mesh->services, key);
    if (!entry)
        return;
    multimap_remove(&mesh->service_keys, &entry->by_hostname);
    for (uint32_t i = 0; i < entry->service->address_count; i++) {
        multimap_remove(&mesh->service_keys, &entry->by_address[i]);
        --*range_count(mesh, &entry->service->addresses[i].range);
    }
    service_release(entry->service);
    free(entry);
}

void mesh_put_service(struct mesh_index *mesh, const struct service *service)
{
    remove_service(mesh, service->key);
    struct service_entry *entry = xmalloc(sizeof(*entry) + service->address_count * sizeof(*entry->by_address));
    entry->service = service;
    map_put_text(&mesh->services, service->key, entry);
    multimap_add(&mesh->service_keys, &entry->by_hostname, hash_for_table(slice_of_text(service->hostname)), service);
    for (uint32_t i = 0; i < service->address_count; i++) {
        multimap_add(&mesh->service_keys, &entry->by_address[i], hash_range(&service->addresses[i].range), service);
        ++*range_count(mesh, &service->addresses[i].range);
    }
}

struct service_choice {
    const struct service *service;
    unsigned rank;
};

/* Keeps the better of the two. The key settles a tie, so that the order of arrival does not. */
static void consider_service(struct service_choice *best, const struct service *service,
                             const struct service_search *search, unsigned prefix_len)
{
    if (!service_is_visible(service, search->client_namespace) ||
        (search->accepts && !search->accepts(service, search->context)))
        return;
    bool own = text_equal(service->namespace, search->client_namespace);
    bool preferred = search->preferred_namespace && text_equal(service->namespace, search->preferred_namespace);
    /* istiod calls an entry canonical even if it lists a Service's address, but gives only a Service IP families. */
    bool has_families = service->ip_families != IP_FAMILIES_ANY;
    unsigned rank = (own * PREFIX_LENGTHS + prefix_len) << 3 | has_families << 2 | service->canonical << 1 | preferred;
    if (!best->service || rank > best->rank || (rank == best->rank && strcmp(service->key, best->service->key) < 0))
        *best = (struct service_choice){service, rank};
}

static bool has_range(const struct service *service, const char *network, const struct ip_range *masked)
{
    for (uint32_t i = 0; i < service->address_count; i++) {
        const struct network_address *address = &service->addresses[i];
        if (address->range.prefix_len == masked->prefix_len && ip_addr_equal(&address->range.addr, &masked->addr) &&
            text_equal(address->network, network))
            return true;
    }
    return false;
}

static void consider_range(const struct mesh_index *mesh, const char *network, struct ip_range range,
                           const struct service_search *search, struct service_choice *best)
{
    range = ip_range_masked(&range);
    MULTIMAP_FOR_EACH (link, &mesh->service_keys, hash_range(&range)) {
        if (has_range(link->item, network, &range))
            consider_service(best, link->item, search, range.prefix_len);
    }
}

void mesh_visit_services_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                            void (*visit)(void *context, const struct service *service), void *context)
{
    for (unsigned len = 0; len <= ip->len * 8U; len++) {
        if (mesh->range_counts[ip->len == 16][len] == 0)
            continue;
        struct ip_range range = ip_range_masked(&(struct ip_range){*ip, (uint8_t)len});
        MULTIMAP_FOR_EACH (link, &mesh->service_keys, hash_range(&range)) {
            if (has_range(link->item, network, &range))
                visit(context, link->item);
        }
    }
}

bool mesh_has_address(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip)
{
    const struct ip_range host = {*ip, (uint8_t)(ip->len * 8)};
    MULTIMAP_FOR_EACH (link, &mesh->service_keys, hash_range(&host)) {
        if (has_range(link->item, network, &host))
            return true;
    }
    return mesh_workload_at(mesh, network, ip) != NULL;
}

const struct service *mesh_service(const struct mesh_index *mesh, const char *key)
{
    const struct service_entry *entry = map_get_text(&mesh->services, key);
    return entry ? entry->service : NULL;
}

const struct service *mesh_search_services_at(const struct mesh_index *mesh, const char *network,
                                              const struct ip_addr *ip, const struct service_search *search)
{
    struct service_choice best = {0};
    uint8_t full_len = ip->len * 8;
    consider_range(mesh, network, (struct ip_range){*ip, full_len}, search, &best);
    if (best.service)
        return best.service;
    for (uint8_t len = 0; len < full_len; len++) {
        if (mesh->range_counts[ip->len == 16][len] > 0)
            consider_range(mesh, network, (struct ip_range){*ip, len}, search, &best);
    }
    return best.service;
}

const struct service *mesh_service_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                                      const char *client_namespace)
{
    return mesh_search_services_at(mesh, network, ip, &(struct service_search){.client_namespace = client_namespace});
}

const struct service *mesh_search_services(const struct mesh_index *mesh, struct slice hostname,
                                           const struct service_search *search)
{
    struct service_choice best = {0};
    MULTIMAP_FOR_EACH (link, &mesh->service_keys, hash_for_table(hostname)) {
        const struct service *service = link->item;
        if (slice_is(hostname, service->hostname))
            consider_service(&best, service, search, 0);
    }
    return best.service;
}

const struct service *mesh_service_named(const struct mesh_index *mesh, struct slice hostname,
                                         const char *client_namespace)
{
    return mesh_search_services(mesh, hostname, &(struct service_search){.client_namespace = client_namespace});
}

static bool is_in_namespace(const struct service *service, const void *namespace)
{
    return text_equal(service->namespace, namespace);
}

struct mesh_address mesh_gateway(const struct mesh_index *mesh, const struct gateway *gateway,
                                 const char *client_namespace)
{
    if (!text_is_empty(gateway->hostname)) {
        struct service_search search = {gateway->namespace, .accepts = is_in_namespace, .context = gateway->namespace};
        const struct service *service = mesh_search_services(mesh, slice_of_text(gateway->hostname), &search);
        if (service)
            return (struct mesh_address){.service = service};
        return (struct mesh_address){.workload = workload_with_hostname(mesh, gateway->namespace, gateway->hostname)};
    }
    /* A range that happens to hold the address is not the gateway, nor is an entry that lists another's pod. */
    const struct service *service = mesh_service_at(mesh, gateway->network, &gateway->ip, client_namespace);
    const struct workload *workload = mesh_workload_at(mesh, gateway->network, &gateway->ip);
    if (service && service_has_address(service, gateway->network, &gateway->ip) &&
        (!workload || !workload_is_pod(workload) || text_equal(service->namespace, workload->namespace)))
        return (struct mesh_address){.service = service};
    return (struct mesh_address){.workload = workload};
}

bool mesh_gateway_includes(const struct mesh_index *mesh, const struct gateway *gateway,
                           const struct workload *workload, const struct ip_addr *ip)
{
    if (!gateway || !workload_has_address(workload, ip))
        return false;
    struct mesh_address found = mesh_gateway(mesh, gateway, workload->namespace);
    if (found.service)
        return workload_membership(workload, found.service->key) != NULL;
    struct spiffe_id identity = workload_identity(workload);
    return found.workload && workload_has_address(found.workload, ip) &&
           workload_has_identity(found.workload, &identity);
}

bool mesh_is_service_waypoint(const struct mesh_index *mesh, const struct service *service,
                              const struct workload *workload, const struct ip_addr *ip)
{
    for (uint32_t i = 0; i < service->weighted_waypoint_count; i++) {
        if (mesh_gateway_includes(mesh, &service->weighted_waypoints[i].gateway, workload, ip))
            return true;
    }
    return mesh_gateway_includes(mesh, service->waypoint, workload, ip);
}

void mesh_put_address(struct mesh_index *mesh, struct mesh_address address)
{
    if (address.workload)
        mesh_put_workload(mesh, address.workload);
    else
        mesh_put_service(mesh, address.service);
}

struct error *mesh_put_encoded(struct mesh_index *mesh, bool is_policy, struct slice encoding)
{
    if (is_policy) {
        const struct policy *policy;
        TRY(policy_decode(encoding, NULL, &policy));
        mesh_put_policy(mesh, policy);
    } else {
        struct mesh_address address;
        TRY(mesh_address_decode(encoding, NULL, 0, &address));
        mesh_put_address(mesh, address);
    }
    return NULL;
}

void mesh_remove_address(struct mesh_index *mesh, const char *name)
{
    if (!remove_workload(mesh, name))
        remove_service(mesh, name);
}

/* Policies */

/* The list that a policy belongs in, which is created if need be. A selector policy is in none. */
static struct policy_list *list_for(struct mesh_index *mesh, const struct policy *policy)
{
    if (policy->scope != POLICY_NAMESPACE)
        return policy->scope == POLICY_GLOBAL ? &mesh->global_policies : NULL;
    struct namespace_policies *owner = map_get_text(&mesh->namespace_policies, policy->namespace);
    if (!owner) {
        size_t size = strlen(policy->namespace) + 1;
        owner = xcalloc(1, sizeof(*owner) + size);
        map_put_text(&mesh->namespace_policies, memcpy(owner->namespace, policy->namespace, size), owner);
    }
    return &owner->list;
}

void mesh_remove_policy(struct mesh_index *mesh, const char *key)
{
    AUTO(policy_release) const struct policy *policy = map_remove_text(&mesh->policies, key);
    struct policy_list *list = policy ? list_for(mesh, policy) : NULL;
    if (!list)
        return;
    size_t kept = 0;
    VECTOR_FOR_EACH (member, list) {
        if (*member != policy)
            list->items[kept++] = *member;
    }
    list->len = kept;
    if (kept == 0) {
        VECTOR_DONE(list);
        if (policy->scope == POLICY_NAMESPACE)
            free(map_remove_text(&mesh->namespace_policies, policy->namespace));
    }
}

void mesh_put_policy(struct mesh_index *mesh, const struct policy *policy)
{
    mesh_remove_policy(mesh, policy->key);
    map_put_text(&mesh->policies, policy->key, (void *)policy);
    struct policy_list *list = list_for(mesh, policy);
    if (!list)
        return;
    VECTOR_PUSH(list, policy);
    size_t at = list->len - 1;
    for (; at > 0 && strcmp(list->items[at - 1]->key, policy->key) > 0; at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = policy;
}

const struct policy *mesh_policy(const struct mesh_index *mesh, const char *key)
{
    return map_get_text(&mesh->policies, key);
}

struct policies mesh_global_policies(const struct mesh_index *mesh)
{
    return (struct policies){mesh->global_policies.items, mesh->global_policies.len};
}

struct policies mesh_namespace_policies(const struct mesh_index *mesh, const char *namespace)
{
    const struct namespace_policies *owner = map_get_text(&mesh->namespace_policies, namespace);
    return owner ? (struct policies){owner->list.items, owner->list.len} : (struct policies){0};
}

/* The whole */

struct mesh_index *mesh_index_new(void)
{
    return mesh_index_new_for_node("");
}

struct mesh_index *mesh_index_new_for_node(const char *node)
{
    struct mesh_index *mesh = NEW(struct mesh_index);
    mesh->node = xstrdup(text_or(node, ""));
    return mesh;
}

void mesh_index_free(struct mesh_index *mesh)
{
    if (!mesh)
        return;
    MAP_FOR_EACH (struct workload_entry, entry, &mesh->workloads) {
        workload_release(entry->workload);
        free(entry);
    }
    MAP_FOR_EACH (struct service_entry, entry, &mesh->services) {
        service_release(entry->service);
        free(entry);
    }
    MAP_FOR_EACH (struct endpoint_set, set, &mesh->endpoint_sets) {
        VECTOR_DONE(&set->members);
        free(set);
    }
    MAP_FOR_EACH (struct namespace_policies, owner, &mesh->namespace_policies) {
        VECTOR_DONE(&owner->list);
        free(owner);
    }
    MAP_FOR_EACH (const struct policy, policy, &mesh->policies)
        policy_release(policy);
    free(mesh->node);
    map_done(&mesh->workloads);
    map_done(&mesh->services);
    map_done(&mesh->endpoint_sets);
    map_done(&mesh->namespace_policies);
    map_done(&mesh->policies);
    VECTOR_DONE(&mesh->global_policies);
    multimap_done(&mesh->workload_keys);
    multimap_done(&mesh->service_keys);
    free(mesh);
}

const struct workload *mesh_next_workload(const struct mesh_index *mesh, size_t *cursor)
{
    const struct workload_entry *entry = map_next(&mesh->workloads, cursor);
    return entry ? entry->workload : NULL;
}

const struct service *mesh_next_service(const struct mesh_index *mesh, size_t *cursor)
{
    const struct service_entry *entry = map_next(&mesh->services, cursor);
    return entry ? entry->service : NULL;
}

const struct policy *mesh_next_policy(const struct mesh_index *mesh, size_t *cursor)
{
    return map_next(&mesh->policies, cursor);
}
