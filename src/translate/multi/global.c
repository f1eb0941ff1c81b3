#include "translate/multi/global.h"

#include "translate/places.h"
#include "translate/service/hosts.h"

/* Only a Service that some scope selects by its own labels has one. */
struct waypoint_use {
    struct derivation derivation;
    const struct service_record *service;
    struct group_member members[2]; /* With the primary waypoint and with the canary, under each one's topic. */
    char *topics[2];
};

static char *waypoint_topic(const char *address)
{
    return xasprintf("global through %s", address);
}

static bool is_selected(const struct translator *translator, const struct service_record *service)
{
    if (service->global_scopes == 0)
        return false;
    const char *namespace = service->base.scope->name;
    cluster_consult(translator, (struct object_ref){KIND_NAMESPACE, NULL, namespace});
    return service->global_scopes & mesh_config_global_scopes(translator->settings.config, "namespaceSelector",
                                                              namespace_labels(translator, namespace));
}

static bool is_used_at(const struct translator *translator, const char *address)
{
    AUTO_FREE char *topic = waypoint_topic(address);
    ledger_depend(translator->ledger, topic);
    return groups_first(&translator->global_waypoints, topic) != NULL;
}

enum host_reach host_reach(const struct translator *translator, const struct service_host *host)
{
    if (!translator->settings.multi_network || host->service->base.kind != KIND_SERVICE)
        return REACH_CLUSTER;
    if (is_selected(translator, host->service))
        return REACH_GLOBAL;
    bool is_waypoint = is_used_at(translator, host_key(host));
    for (uint32_t i = 0; !is_waypoint && i < host->address_count; i++)
        is_waypoint = is_used_at(translator, ip_addr_to_text(&host->addresses[i].addr).text);
    return is_waypoint ? REACH_GLOBAL_AS_WAYPOINT : REACH_CLUSTER;
}

uint32_t memberships_keep_global(const struct translator *translator, struct membership *items, size_t count)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const struct service_host *host = host_winner(translator, items[i].service_key);
        if (host && host_reach(translator, host) != REACH_CLUSTER)
            items[kept++] = items[i];
    }
    return kept;
}

/* Takes the topic, which may be NULL. */
static void set_waypoint(struct translator *translator, struct waypoint_use *use, size_t index, char *topic)
{
    AUTO_FREE char *old = use->topics[index];
    use->topics[index] = topic;
    if (text_equal(old, topic))
        return;
    groups_leave(&translator->global_waypoints, &use->members[index]);
    if (old && !groups_first(&translator->global_waypoints, old))
        ledger_notify(translator->ledger, old);
    if (!topic)
        return;
    if (!groups_first(&translator->global_waypoints, topic))
        ledger_notify(translator->ledger, topic);
    groups_join(&translator->global_waypoints, &use->members[index], topic);
}

static char *topic_of(const struct attachment *attachment)
{
    const struct gateway *address = &attachment->address;
    if (attachment->state != ATTACHMENT_MADE)
        return NULL;
    if (!address->hostname)
        return waypoint_topic(ip_addr_to_text(&address->ip).text);
    AUTO_FREE char *key = xasprintf("%s/%s", address->namespace, address->hostname);
    return waypoint_topic(key);
}

void global_settle(struct translator *translator)
{
    for (struct list *link; (link = list_pop(&translator->stale_waypoint_uses));) {
        struct waypoint_use *use = CONTAINER_OF(link, struct waypoint_use, derivation.link);
        struct binding binding = {0};
        ledger_begin(translator->ledger, &use->derivation);
        if (is_selected(translator, use->service))
            binding = service_binding(translator, use->service);
        ledger_end(translator->ledger);
        set_waypoint(translator, use, 0, topic_of(&binding.primary));
        set_waypoint(translator, use, 1, topic_of(&binding.canary));
    }
}

void global_enter(struct translator *translator, struct service_record *service)
{
    if (service->global_scopes == 0)
        return;
    struct waypoint_use *use = service->waypoint_use = ARENA_NEW(&service->base.arena, struct waypoint_use, 1);
    use->service = service;
    derivation_init(&use->derivation, &translator->stale_waypoint_uses);
    derivation_touch(&use->derivation);
}

void global_leave(struct translator *translator, struct service_record *service)
{
    struct waypoint_use *use = service->waypoint_use;
    if (!use)
        return;
    ledger_forget(translator->ledger, &use->derivation);
    for (size_t i = 0; i < ARRAY_LEN(use->topics); i++)
        set_waypoint(translator, use, i, NULL);
}
