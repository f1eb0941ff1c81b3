#include "translate/places.h"

#include "kube/conventions/east_west.h"
#include "translate/multi/imports.h"
#include "translate/service/traits.h"
#include "translate/waypoint/outcome.h"
#include "translate/workload/pod.h"

struct namespace_record {
    struct record base;
    json_t *labels;
    const char *traffic_distribution;
    const struct waypoint_wish *waypoint;
};

struct node_record {
    struct record base;
    struct locality locality;
};

static const struct namespace_record *or_no_namespace(const struct namespace_record *record)
{
    static const struct namespace_record none = {.traffic_distribution = ""};
    return record ? record : &none;
}

static const struct namespace_record *namespace_find(const struct translator *translator, const char *name)
{
    return or_no_namespace(cluster_find(translator, (struct object_ref){KIND_NAMESPACE, NULL, name}));
}

static const char *network_of(const struct namespace_record *namespace)
{
    return JSON_TEXT(namespace->labels, NETWORK_LABEL);
}

const char *local_network(const struct translator *translator)
{
    return network_of(namespace_find(translator, translator->settings.system_namespace));
}

const char *namespace_traffic_distribution(const struct translator *translator, const char *namespace)
{
    return namespace_find(translator, namespace)->traffic_distribution;
}

const json_t *namespace_labels(const struct translator *translator, const char *namespace)
{
    return namespace_find(translator, namespace)->labels;
}

const struct waypoint_wish *namespace_waypoint(const struct translator *translator, const char *namespace)
{
    return namespace_find(translator, namespace)->waypoint;
}

void note_unknown_distribution(struct record *record, const json_t *object)
{
    const char *distribution = object_annotation(object, TRAFFIC_DISTRIBUTION_ANNOTATION);
    if (*distribution && balancing_for_distribution(distribution).mode == BALANCING_STANDARD)
        record_note(record, NOTICE_IGNORED, "metadata.annotations." TRAFFIC_DISTRIBUTION_ANNOTATION,
                    "is not PreferClose, PreferSameZone or PreferSameNode, so no endpoint is preferred");
}

static struct error *namespace_read(const struct translator *translator UNUSED, struct scope *scope,
                                    const json_t *object, void *old UNUSED, void **ret_record)
{
    struct namespace_record *record = *ret_record = RECORD_NEW(struct namespace_record, KIND_NAMESPACE, scope, object);
    struct arena *arena = &record->base.arena;
    record->labels = json_deep_copy(object_labels(object));
    record->traffic_distribution = keep_text(arena, object_annotation(object, TRAFFIC_DISTRIBUTION_ANNOTATION));
    record->waypoint = waypoint_wish_read(arena, record->labels, JSON_AT(object, "metadata", "annotations"));
    note_unknown_distribution(&record->base, object);
    return NULL;
}

static const char *canary_weight_of(const struct namespace_record *namespace)
{
    const char *weight = namespace->waypoint ? namespace->waypoint->canary_weight : NULL;
    return weight ? weight : "0";
}

static bool lends_the_same(const struct namespace_record *a, const struct namespace_record *b)
{
    return (a->labels == b->labels || json_equal(a->labels, b->labels)) &&
           text_equal(a->traffic_distribution, b->traffic_distribution) &&
           text_equal(canary_weight_of(a), canary_weight_of(b));
}

static void namespace_replace(struct translator *translator, struct scope *unnamed UNUSED, void *old, void *fresh)
{
    const char *name = record_name(fresh ? fresh : old);
    const struct namespace_record *before = or_no_namespace(old), *after = or_no_namespace(fresh);
    if (text_equal(name, translator->settings.system_namespace) && !text_equal(network_of(before), network_of(after))) {
        MAP_FOR_EACH (struct scope, scope, &translator->scopes)
            cluster_touch_scope(scope);
        imports_touch_all(translator);
    }
    const struct scope *own = cluster_scope(translator, name);
    if (own && !lends_the_same(before, after))
        cluster_touch_scope(own);
    translator->canary_count += after->waypoint && after->waypoint->canary;
    translator->canary_count -= before->waypoint && before->waypoint->canary;
    json_decref(before->labels);
    record_free(old);
}

static void namespace_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context)
{
    const struct namespace_record *namespace = record;
    record_notices(translator, record, visit, context);
    waypoint_wish_notices(namespace->waypoint, record_ref(record), visit, context);
    struct binding binding = waypoint_bind_namespace(translator, record_name(record));
    binding_notices(&binding, (struct object_ref){.namespace = record_name(record)}, visit, context);
}

static bool namespace_may_have_remark(const void *record)
{
    return record_has_notices(record) || ((const struct namespace_record *)record)->waypoint;
}

const struct reader_of_kind namespace_reader = {
    .read = namespace_read,
    .name = record_name,
    .replace = namespace_replace,
    .notices = namespace_notices,
    .may_have_remark = namespace_may_have_remark,
};

static struct locality locality_of(const struct node_record *node)
{
    return node ? node->locality : (struct locality){"", "", ""};
}

struct locality node_locality(const struct translator *translator, const char *node)
{
    return locality_of(cluster_find(translator, (struct object_ref){KIND_NODE, NULL, node}));
}

static struct error *node_read(const struct translator *translator UNUSED, struct scope *scope, const json_t *object,
                               void *old UNUSED, void **ret_record)
{
    struct node_record *node = *ret_record = RECORD_NEW(struct node_record, KIND_NODE, scope, object);
    struct arena *arena = &node->base.arena;
    node->locality.region = keep_text(arena, object_label(object, "topology.kubernetes.io/region"));
    node->locality.zone = keep_text(arena, object_label(object, "topology.kubernetes.io/zone"));
    node->locality.subzone = keep_text(arena, object_label(object, "topology.istio.io/subzone"));
    return NULL;
}

static void node_replace(struct translator *translator, struct scope *unnamed UNUSED, void *old, void *fresh)
{
    struct locality before = locality_of(old), after = locality_of(fresh);
    if (!text_equal(before.region, after.region) || !text_equal(before.zone, after.zone) ||
        !text_equal(before.subzone, after.subzone))
        pods_touch_on_node(translator, record_name(fresh ? fresh : old));
    record_free(old);
}

const struct reader_of_kind node_reader = {
    .read = node_read,
    .name = record_name,
    .replace = node_replace,
};
