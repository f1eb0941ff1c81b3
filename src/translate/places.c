#include "translate/places.h"

#include "translate/workload/pod.h"

struct place {
    struct arena arena;
    const char *name;
    const char *network; /* This and the next are a Namespace's. */
    const char *traffic_distribution;
    struct locality locality; /* A Node's. */
};

static const struct place nowhere = {.network = "", .traffic_distribution = "", .locality = {"", "", ""}};

static const struct place *or_nowhere(const struct place *place)
{
    return place ? place : &nowhere;
}

static const struct place *place_find(const struct translator *translator, enum kind kind, const char *name)
{
    return or_nowhere(cluster_find(translator, (struct object_ref){kind, NULL, name}));
}

const char *local_network(const struct translator *translator)
{
    return place_find(translator, KIND_NAMESPACE, translator->settings.system_namespace)->network;
}

const char *namespace_traffic_distribution(const struct translator *translator, const char *namespace)
{
    return place_find(translator, KIND_NAMESPACE, namespace)->traffic_distribution;
}

struct locality node_locality(const struct translator *translator, const char *node)
{
    return place_find(translator, KIND_NODE, node)->locality;
}

static struct error *place_read(const struct translator *translator UNUSED, struct scope *scope UNUSED,
                                const json_t *object, void *old UNUSED, void **ret_record)
{
    struct place *place = *ret_record = NEW(struct place);
    struct arena *arena = &place->arena;
    place->name = keep_text(arena, object_name(object));
    place->network = keep_text(arena, object_label(object, "topology.istio.io/network"));
    place->traffic_distribution = keep_text(arena, object_annotation(object, TRAFFIC_DISTRIBUTION_ANNOTATION));
    place->locality.region = keep_text(arena, object_label(object, "topology.kubernetes.io/region"));
    place->locality.zone = keep_text(arena, object_label(object, "topology.kubernetes.io/zone"));
    place->locality.subzone = keep_text(arena, object_label(object, "topology.istio.io/subzone"));
    return NULL;
}

static const char *place_name(const void *record)
{
    return ((const struct place *)record)->name;
}

static void place_free(struct place *place)
{
    if (place)
        arena_done(&place->arena);
    free(place);
}

static void namespace_replace(struct translator *translator, struct scope *unnamed UNUSED, void *old, void *fresh)
{
    const char *name = place_name(fresh ? fresh : old);
    const struct place *before = or_nowhere(old), *after = or_nowhere(fresh);
    if (text_equal(name, translator->settings.system_namespace) && !text_equal(before->network, after->network)) {
        MAP_FOR_EACH (struct scope, scope, &translator->scopes)
            cluster_touch_scope(scope);
    }
    const struct scope *own = cluster_scope(translator, name);
    if (own && !text_equal(before->traffic_distribution, after->traffic_distribution))
        cluster_touch_scope(own);
    place_free(old);
}

static void node_replace(struct translator *translator, struct scope *unnamed UNUSED, void *old, void *fresh)
{
    struct locality before = or_nowhere(old)->locality, after = or_nowhere(fresh)->locality;
    if (!text_equal(before.region, after.region) || !text_equal(before.zone, after.zone) ||
        !text_equal(before.subzone, after.subzone))
        pods_touch_on_node(translator, place_name(fresh ? fresh : old));
    place_free(old);
}

const struct reader_of_kind namespace_reader = {place_read, place_name, .replace = namespace_replace};
const struct reader_of_kind node_reader = {place_read, place_name, .replace = node_replace};
