/* Services by key, address and host name, and the choice among several that share one. */
#include "mesh/index/tables.h"

#include "base/hash.h"
#include "base/text.h"

struct indexed_service {
    const struct service *service;
    struct multimap_link by_hostname;
    struct multimap_link by_address[];
};

static uint64_t hash_range(const struct ip_range *range)
{
    return hash_for_table(ip_addr_slice(&range->addr)) + range->prefix_len;
}

static uint32_t *range_count(struct mesh_index *mesh, const struct ip_range *range)
{
    return &mesh->range_counts[range->addr.len == 16][range->prefix_len];
}

void index_remove_service(struct mesh_index *mesh, const char *key)
{
    struct indexed_service *entry = map_remove_text(&mesh->services, key);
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
    index_remove_service(mesh, service->key);
    struct indexed_service *entry = xmalloc(sizeof(*entry) + service->address_count * sizeof(*entry->by_address));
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

/* Each merit outweighs all that follow it. */
static unsigned service_rank(const struct service *service, const struct service_search *search, unsigned prefix_len)
{
    bool own = text_equal(service->namespace, search->client_namespace);
    bool preferred = search->preferred_namespace && text_equal(service->namespace, search->preferred_namespace);
    /* istiod calls an entry canonical even if it lists a Service's address, but gives only a Service IP families. */
    bool has_families = service->ip_families != IP_FAMILIES_ANY;
    return (own * PREFIX_LENGTHS + prefix_len) << 3 | has_families << 2 | service->canonical << 1 | preferred;
}

/* Keeps the better of the two. The key settles a tie, so that the order of arrival does not. */
static void consider_service(struct service_choice *best, const struct service *service,
                             const struct service_search *search, unsigned prefix_len)
{
    if (!service_is_visible(service, search->client_namespace) ||
        (search->accepts && !search->accepts(service, search->context)))
        return;
    unsigned rank = service_rank(service, search, prefix_len);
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

bool index_has_service_address(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip)
{
    const struct ip_range host = {*ip, (uint8_t)(ip->len * 8)};
    MULTIMAP_FOR_EACH (link, &mesh->service_keys, hash_range(&host)) {
        if (has_range(link->item, network, &host))
            return true;
    }
    return false;
}

const struct service *mesh_service(const struct mesh_index *mesh, const char *key)
{
    const struct indexed_service *entry = map_get_text(&mesh->services, key);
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

const struct service *mesh_next_service(const struct mesh_index *mesh, size_t *cursor)
{
    const struct indexed_service *entry = map_next(&mesh->services, cursor);
    return entry ? entry->service : NULL;
}

void index_services_done(struct mesh_index *mesh)
{
    MAP_FOR_EACH (struct indexed_service, entry, &mesh->services) {
        service_release(entry->service);
        free(entry);
    }
    map_done(&mesh->services);
    multimap_done(&mesh->service_keys);
}
