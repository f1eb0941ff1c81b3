#include "translate/cluster.h"

#include "kube/conventions/injectors.h"
#include "kube/validate.h"

struct scope *cluster_scope(const struct translator *translator, const char *namespace)
{
    return map_get_text(&translator->scopes, text_or(namespace, ""));
}

void *cluster_find(const struct translator *translator, struct object_ref ref)
{
    const struct scope *scope = cluster_scope(translator, kind_info(ref.kind)->namespaced ? ref.namespace : "");
    return scope ? map_get_text(&scope->records[ref.kind], ref.name) : NULL;
}

const void *cluster_consult(const struct translator *translator, struct object_ref ref)
{
    AUTO_FREE char *topic = object_ref_key(ref);
    ledger_depend(translator->ledger, topic);
    return cluster_find(translator, ref);
}

bool cluster_is_root(const struct translator *translator, const struct scope *scope)
{
    return text_equal(scope->name, translator->settings.root_namespace);
}

bool cluster_is_foreign(const struct translator *translator, const json_t *object)
{
    const json_t *revision = JSON_AT(object, "metadata", "labels", REVISION_KEY);
    return revision && !text_equal(json_text(revision), translator->settings.revision);
}

static void touch_workload(void *context UNUSED, const struct selectable *workload)
{
    resource_touch(workload->resource);
}

void cluster_touch_selected(const struct scope *scope, const struct selector *selector)
{
    label_index_find_workloads(&scope->labels, selector, touch_workload, NULL);
}

void cluster_touch_scope(const struct scope *scope)
{
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        const struct reader_of_kind *reader = cluster_reader(kind);
        if (!reader || !reader->touch)
            continue;
        MAP_FOR_EACH (void, record, &scope->records[kind])
            reader->touch(record);
    }
}

struct error *refuse_field(enum kind kind, const json_t *object, const char *field, const char *cause)
{
    return error_new(EINVAL, "%s: %s: %s", object_ref_to_text(object_ref_of(kind, object)).text, field, cause);
}

struct error *refuse_invalid_spec(enum kind kind, const json_t *object)
{
    AUTO_FAULT struct fault fault = {0};
    if (!JSON_AT(object, "spec"))
        return refuse_field(kind, object, "spec", "is required");
    return spec_is_valid(kind, JSON_AT(object, "spec"), &fault) ? NULL
                                                                : fault_to_error(&fault, object_ref_of(kind, object));
}
