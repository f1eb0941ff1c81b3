#include "translate/multi/split.h"

#include "mesh/codec.h"
#include "mesh/ports.h"
#include "translate/multi/gateways.h"
#include "translate/multi/merge.h"
#include "translate/places.h"

struct identity_count {
    uint32_t count;
    char uri[];
};

/* The members of one service on one network. */
struct split {
    struct derivation naming;
    struct group_member of_service; /* Under the topic. */
    struct list link;
    struct resource *resource; /* NULL while the network has no gateway. */
    struct map identities;
    uint32_t member_count, healthy_count;
    char *service_key, *network;
};

static char *members_topic(const char *service_key)
{
    return xasprintf("members of %s", service_key);
}

static struct split *split_ensure(struct translator *translator, const char *topic, const char *service_key,
                                  const char *network)
{
    GROUP_FOR_EACH (struct split, known, &translator->splits_by_service, topic, of_service) {
        if (text_equal(known->network, network))
            return known;
    }
    struct split *split = NEW(struct split);
    split->service_key = xstrdup(service_key);
    split->network = xstrdup(network);
    groups_join(&translator->splits_by_service, &split->of_service, topic);
    list_append(&translator->splits, &split->link);
    derivation_init(&split->naming, &translator->stale_splits);
    derivation_touch(&split->naming);
    return split;
}

static void split_free(struct translator *translator, struct split *split)
{
    resource_release(split->resource, split);
    ledger_forget(translator->ledger, &split->naming);
    groups_leave(&translator->splits_by_service, &split->of_service);
    list_remove(&split->link);
    map_done(&split->identities);
    free(split->service_key);
    free(split->network);
    free(split);
}

/* Says whether the set of identities has changed. */
static bool count_identity(struct split *split, const char *uri, int change)
{
    struct identity_count *identity = map_get_text(&split->identities, uri);
    if (!identity) {
        size_t size = strlen(uri) + 1;
        identity = xcalloc(1, sizeof(*identity) + size);
        memcpy(identity->uri, uri, size);
        identity->count = 1;
        map_put_text(&split->identities, identity->uri, identity);
        return true;
    }
    identity->count += change;
    if (identity->count > 0)
        return false;
    free(map_remove_text(&split->identities, uri));
    return true;
}

void split_count(struct translator *translator, const struct workload *member, int change)
{
    if (member->host_network) /* No proxy stands before it to end the inner tunnel. */
        return;
    AUTO_FREE char *uri = spiffe_format(translator->settings.trust_domain, member->namespace, member->service_account);
    for (uint32_t i = 0; i < member->service_count; i++) {
        const char *key = member->services[i].service_key;
        AUTO_FREE char *topic = members_topic(key);
        struct split *split = split_ensure(translator, topic, key, member->network);
        split->member_count += change;
        split->healthy_count += member->unhealthy ? 0 : change;
        if (count_identity(split, uri, change))
            ledger_notify(translator->ledger, topic);
        resource_touch(split->resource);
        if (split->member_count == 0)
            split_free(translator, split);
    }
}

void split_add_identities(const struct translator *translator, const char *service_key, struct identities *out)
{
    AUTO_FREE char *topic = members_topic(service_key);
    ledger_depend(translator->ledger, topic);
    GROUP_FOR_EACH (struct split, split, &translator->splits_by_service, topic, of_service) {
        if (text_equal(split->network, local_network(translator)))
            continue;
        MAP_FOR_EACH (struct identity_count, identity, &split->identities)
            VECTOR_PUSH(out, identity->uri);
    }
}

/* The far side finds the target port. A proxy here only needs one that is not 0, which a named port would give. */
static struct membership membership_in(const struct service *service, const char *key, struct arena *arena)
{
    struct port_mapping *ports = ARENA_NEW(arena, struct port_mapping, service->port_count);
    for (uint32_t i = 0; i < service->port_count; i++) {
        const struct port_mapping *port = &service->ports[i];
        ports[i] = (struct port_mapping){.service_port = port->service_port,
                                         .target_port = port->target_port ? port->target_port : port->service_port};
    }
    return (struct membership){key, ports, service->port_count};
}

static bool encode(const struct translator *translator, const void *source, struct buffer *out)
{
    const struct split *split = source;
    AUTO_ARENA struct arena scratch = {0};
    struct service service;
    const struct network_gateway *gateway = network_first_gateway(translator, split->network);
    if (!gateway || text_equal(split->network, local_network(translator)) ||
        !merge_find_base(translator, split->service_key, &scratch, &service) || !service.is_global)
        return false;
    /* istiod counts every member, and so sends connections to a network where none is ready. */
    uint32_t capacity = service.balancing.allow_unhealthy ? split->member_count : split->healthy_count;
    if (capacity == 0)
        return false;
    struct gateway way_in = gateway->address;
    way_in.hbone_port = way_in.hbone_port ? way_in.hbone_port : MESH_PORT_HBONE;
    const struct membership membership = membership_in(&service, split->service_key, &scratch);
    const struct workload draft = {
        .uid = resource_name(split->resource),
        .name = resource_name(split->resource),
        .namespace = service.namespace,
        .network = split->network,
        .cluster_id = gateway->cluster_id,
        .trust_domain = translator->settings.trust_domain,
        .type = WORKLOAD_POD,
        .hbone = true,
        .network_gateway = &way_in,
        .services = &membership,
        .service_count = 1,
        .capacity = capacity,
        .has_capacity = true,
    };
    workload_encode(&draft, out);
    return true;
}

void split_settle(struct translator *translator)
{
    for (struct list *link; (link = list_pop(&translator->stale_splits));) {
        struct split *split = CONTAINER_OF(link, struct split, naming.link);
        ledger_begin(translator->ledger, &split->naming);
        const struct network_gateway *gateway = network_first_gateway(translator, split->network);
        ledger_end(translator->ledger);
        resource_release(TAKE_PTR(split->resource), split);
        if (!gateway)
            continue;
        AUTO_FREE char *uid =
            xasprintf("%s/SplitHorizonWorkload/%s/%s/%s/%s", split->network, gateway->address.namespace, gateway->name,
                      gateway->address_text, split->service_key);
        split->resource = ledger_claim(translator->ledger, TRANSLATED_WORKLOAD, uid, encode, split);
    }
}

void split_touch_all(struct translator *translator)
{
    LIST_FOR_EACH (struct split, split, &translator->splits, link)
        resource_touch(split->resource);
}
