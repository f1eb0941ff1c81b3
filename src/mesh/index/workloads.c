/* Workloads by uid, address and name, and as the endpoints of services. */
#include "mesh/index/tables.h"

#include "base/hash.h"
#include "base/text.h"

struct indexed_workload {
    const struct workload *workload;
    /* One for each of its keys. After them comes its position among the endpoints of each of its services. */
    struct multimap_link links[];
};

/* Kept apart from the service, which may come later than its workloads, or go and come back. */
struct endpoint_set {
    VECTOR(struct endpoint) members;
    uint32_t capacity_bound;
    char service_key[];
};

static uint64_t hash_name(const char *namespace, const char *name)
{
    return hash_for_table(slice_of_text(namespace)) * 31 + hash_for_table(slice_of_text(name));
}

static uint64_t hash_address(const struct ip_addr *ip)
{
    return hash_for_table(ip_addr_slice(ip));
}

static bool is_local(const struct mesh_index *mesh, const struct workload *workload)
{
    return !text_is_empty(workload->name) && !workload_is_remote(workload) &&
           (text_is_empty(mesh->node) || text_equal(workload->node, mesh->node));
}

static uint32_t key_count(const struct mesh_index *mesh, const struct workload *workload)
{
    return workload->address_count + is_local(mesh, workload) + !text_is_empty(workload->hostname);
}

static uint32_t *endpoint_positions(const struct mesh_index *mesh, struct indexed_workload *entry)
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
        struct indexed_workload *moved = map_get_text(&mesh->workloads, last.workload->uid);
        endpoint_positions(mesh, moved)[last.membership - last.workload->services] = position;
    } else if (set->members.len == 0) {
        map_remove_text(&mesh->endpoint_sets, key);
        VECTOR_DONE(&set->members);
        free(set);
    }
}

bool index_remove_workload(struct mesh_index *mesh, const char *uid)
{
    struct indexed_workload *entry = map_remove_text(&mesh->workloads, uid);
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
    index_remove_workload(mesh, workload->uid);
    struct indexed_workload *entry = xmalloc(sizeof(*entry) + key_count(mesh, workload) * sizeof(*entry->links) +
                                             workload->service_count * sizeof(uint32_t));
    entry->workload = workload;
    map_put_text(&mesh->workloads, workload->uid, entry);

    struct multimap_link *link = entry->links;
    for (uint32_t i = 0; i < workload->address_count; i++)
        multimap_add(&mesh->workload_keys, link++, hash_address(&workload->addresses[i]), workload);
    if (is_local(mesh, workload))
        multimap_add(&mesh->workload_keys, link++, hash_name(workload->namespace, workload->name), workload);
    if (!text_is_empty(workload->hostname))
        multimap_add(&mesh->workload_keys, link, hash_name(workload->namespace, workload->hostname), workload);
    for (uint32_t i = 0; i < workload->service_count; i++)
        endpoint_positions(mesh, entry)[i] = join_service(mesh, (struct endpoint){workload, &workload->services[i]});
}

/* Each merit outweighs all that follow it. */
static unsigned workload_rank(const struct workload *workload)
{
    return workload_is_pod(workload) << 3 | !workload_is_remote(workload) << 2 | (workload->waypoint != NULL) << 1 |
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
    const struct indexed_workload *entry = map_get_text(&mesh->workloads, uid);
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
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_address(ip)) {
        const struct workload *workload = link->item;
        if (!workload->host_network && workload_has_address(workload, ip) && text_equal(workload->network, network))
            best = better_workload(best, workload);
    }
    return best;
}

void mesh_visit_workloads_at(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip,
                             void (*visit)(void *context, const struct workload *workload), void *context)
{
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_address(ip)) {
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
    MULTIMAP_FOR_EACH (link, &mesh->workload_keys, hash_address(&address->ip)) {
        const struct workload *workload = link->item;
        if (workload_has_address(workload, &address->ip) && text_equal(workload->network, network) &&
            serves_port(mesh, workload, address->port, client_namespace))
            return true;
    }
    return false;
}

const struct workload *index_workload_with_hostname(const struct mesh_index *mesh, const char *namespace,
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

const struct workload *mesh_next_workload(const struct mesh_index *mesh, size_t *cursor)
{
    const struct indexed_workload *entry = map_next(&mesh->workloads, cursor);
    return entry ? entry->workload : NULL;
}

void index_workloads_done(struct mesh_index *mesh)
{
    MAP_FOR_EACH (struct indexed_workload, entry, &mesh->workloads) {
        workload_release(entry->workload);
        free(entry);
    }
    MAP_FOR_EACH (struct endpoint_set, set, &mesh->endpoint_sets) {
        VECTOR_DONE(&set->members);
        free(set);
    }
    map_done(&mesh->workloads);
    map_done(&mesh->endpoint_sets);
    multimap_done(&mesh->workload_keys);
}
