#include "translate/multi/merge.h"

#include "translate/multi/global.h"
#include "translate/multi/split.h"
#include "translate/places.h"
#include "translate/service/hosts.h"

/* Clusters on one network allocate their VIPs without regard for each other. */
struct remote_vip {
    struct group_member member;
    const struct service_copy *copy;
};

/* These name both a group and a topic. */
static char *copies_topic(const char *key)
{
    return xasprintf("copies of %s", key);
}

static char *vip_topic(const char *network, const struct ip_addr *ip)
{
    return xasprintf("vip %s/%s", network, ip_addr_to_text(ip).text);
}

static bool copy_precedes(const struct group_member *a, const struct group_member *b)
{
    return strcmp(CONTAINER_OF(a, struct service_copy, member)->cluster_id,
                  CONTAINER_OF(b, struct service_copy, member)->cluster_id) < 0;
}

static bool vip_precedes(const struct group_member *a, const struct group_member *b)
{
    return strcmp(CONTAINER_OF(a, struct remote_vip, member)->copy->service->key,
                  CONTAINER_OF(b, struct remote_vip, member)->copy->service->key) < 0;
}

void merge_enter(struct translator *translator, struct service_copy *copy, struct arena *arena)
{
    const struct service *service = copy->service;
    AUTO_FREE char *topic = copies_topic(service->key);
    copy->resource = ledger_share(translator->ledger, TRANSLATED_SERVICE, service->key, service_resource_encode);
    groups_join_in_order(&translator->service_copies, &copy->member, topic, copy_precedes);
    ledger_notify(translator->ledger, topic);
    copy->vips = ARENA_NEW(arena, struct remote_vip, service->address_count);
    for (uint32_t i = 0; i < service->address_count; i++) {
        AUTO_FREE char *vip = vip_topic(service->addresses[i].network, &service->addresses[i].range.addr);
        copy->vips[i].copy = copy;
        groups_join_in_order(&translator->remote_vips, &copy->vips[i].member, vip, vip_precedes);
        ledger_notify(translator->ledger, vip);
    }
}

void merge_leave(struct translator *translator, struct service_copy *copy)
{
    const struct service *service = copy->service;
    AUTO_FREE char *topic = copies_topic(service->key);
    resource_unshare(copy->resource);
    groups_leave(&translator->service_copies, &copy->member);
    ledger_notify(translator->ledger, topic);
    for (uint32_t i = 0; i < service->address_count; i++) {
        AUTO_FREE char *vip = vip_topic(service->addresses[i].network, &service->addresses[i].range.addr);
        groups_leave(&translator->remote_vips, &copy->vips[i].member);
        ledger_notify(translator->ledger, vip);
    }
}

/* The key of the service that an address leads to here, or NULL. A local Service always keeps its own. */
static const char *vip_owner(const struct translator *translator, const char *network, const struct ip_addr *ip)
{
    const struct service_record *local =
        text_equal(network, local_network(translator)) ? cluster_ip_owner(translator, ip) : NULL;
    if (local)
        return host_key(local->hosts);
    AUTO_FREE char *topic = vip_topic(network, ip);
    ledger_depend(translator->ledger, topic);
    const struct group_member *first = groups_first(&translator->remote_vips, topic);
    return first ? CONTAINER_OF(first, struct remote_vip, member)->copy->service->key : NULL;
}

const struct gateway *merge_check_waypoint(const struct translator *translator, const char *cluster_id,
                                           const struct gateway *waypoint, struct arena *arena)
{
    const char *owner =
        waypoint && waypoint->ip.len > 0 ? vip_owner(translator, waypoint->network, &waypoint->ip) : NULL;
    if (!owner)
        return waypoint;
    AUTO_FREE char *topic = vip_topic(waypoint->network, &waypoint->ip);
    ledger_depend(translator->ledger, topic);
    GROUP_FOR_EACH (struct remote_vip, vip, &translator->remote_vips, topic, member) {
        if (text_equal(vip->copy->cluster_id, cluster_id) && text_equal(vip->copy->service->key, owner))
            return waypoint;
    }
    const struct gateway missing = {translator->settings.system_namespace, "remote" MESH_MISSING_WAYPOINT_DOMAIN,
                                    .hbone_port = waypoint->hbone_port};
    return ARENA_COPY(arena, &missing, 1);
}

static void check_waypoints(const struct translator *translator, const char *cluster_id, struct arena *arena,
                            struct service *draft)
{
    draft->waypoint = merge_check_waypoint(translator, cluster_id, draft->waypoint, arena);
    struct weighted_waypoint *checked = ARENA_NEW(arena, struct weighted_waypoint, draft->weighted_waypoint_count);
    for (uint32_t i = 0; i < draft->weighted_waypoint_count; i++) {
        const struct weighted_waypoint *given = &draft->weighted_waypoints[i];
        checked[i].gateway = *merge_check_waypoint(translator, cluster_id, &given->gateway, arena);
        checked[i].weight = given->weight;
    }
    draft->weighted_waypoints = checked;
}

bool merge_find_base(const struct translator *translator, const char *key, struct arena *arena, struct service *ret)
{
    if (service_describe(translator, key, arena, ret))
        return true;
    AUTO_FREE char *topic = copies_topic(key);
    ledger_depend(translator->ledger, topic);
    const struct group_member *first = groups_first(&translator->service_copies, topic);
    if (!first)
        return false;
    const struct service_copy *copy = CONTAINER_OF(first, struct service_copy, member);
    *ret = *copy->service;
    ret->address_count = 0; /* They come with those of the other copies, which are checked. */
    ret->canonical = !host_is_claimed_by_entry(translator, ret->hostname);
    check_waypoints(translator, copy->cluster_id, arena, ret);
    return true;
}

static int compare_addresses(const void *left, const void *right)
{
    const struct network_address *a = left, *b = right;
    int order = strcmp(a->network, b->network);
    if (order == 0)
        order = a->range.addr.len - b->range.addr.len;
    return order != 0 ? order : memcmp(a->range.addr.bytes, b->range.addr.bytes, a->range.addr.len);
}

/* The local addresses stay first, since a proxy that needs just one takes that. */
static void merge_addresses(const struct translator *translator, const char *key, struct arena *arena,
                            struct service *draft)
{
    AUTO_FREE char *topic = copies_topic(key);
    AUTO_VECTOR VECTOR(struct network_address) remote = {0};
    GROUP_FOR_EACH (struct service_copy, copy, &translator->service_copies, topic, member) {
        for (uint32_t i = 0; i < copy->service->address_count; i++) {
            const struct network_address *address = &copy->service->addresses[i];
            if (text_equal(vip_owner(translator, address->network, &address->range.addr), key))
                VECTOR_PUSH(&remote, *address);
        }
    }
    VECTOR_SORT(&remote, compare_addresses);
    struct network_address *all = ARENA_NEW(arena, struct network_address, draft->address_count + remote.len);
    for (uint32_t i = 0; i < draft->address_count; i++)
        all[i] = draft->addresses[i];
    draft->addresses = all;
    VECTOR_FOR_EACH (address, &remote) {
        if (!service_has_address(draft, address->network, &address->range.addr))
            all[draft->address_count++] = *address;
    }
}

/* A Service has none of its own. */
static void merge_identities(const struct translator *translator, const char *key, struct arena *arena,
                             struct service *draft)
{
    AUTO_VECTOR struct identities found = {0};
    split_add_identities(translator, key, &found);
    VECTOR_SORT(&found, text_compare_indirect);
    const char **distinct = ARENA_NEW(arena, const char *, found.len);
    draft->subject_alt_names = distinct;
    draft->subject_alt_name_count = 0;
    VECTOR_FOR_EACH (uri, &found) {
        if (uri == found.items || !text_equal(*uri, uri[-1]))
            distinct[draft->subject_alt_name_count++] = *uri;
    }
}

void merge_complete(const struct translator *translator, const char *key, struct arena *arena, struct service *draft)
{
    merge_addresses(translator, key, arena, draft);
    merge_identities(translator, key, arena, draft);
}

bool merge_admits_members(const struct translator *translator, const char *key)
{
    const struct service_host *host = host_winner(translator, key);
    return !host || host_reach(translator, host) != REACH_CLUSTER;
}
