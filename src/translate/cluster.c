#include "translate/cluster.h"

struct scope *cluster_scope(const struct translator *translator, const char *namespace)
{
    return map_get_text(&translator->scopes, text_or(namespace, ""));
}

void *cluster_find(const struct translator *translator, struct object_ref ref)
{
    const struct scope *scope = cluster_scope(translator, kind_info(ref.kind)->namespaced ? ref.namespace : "");
    return scope ? map_get_text(&scope->records[ref.kind], ref.name) : NULL;
}

bool cluster_is_root(const struct translator *translator, const struct scope *scope)
{
    return text_equal(scope->name, translator->settings.root_namespace);
}

static void touch_workload(void *ledger, const struct selectable *workload)
{
    ledger_touch(ledger, workload->resource);
}

void cluster_touch_selected(struct translator *translator, const struct scope *scope, const struct selector *selector)
{
    label_index_find_workloads(&scope->labels, selector, touch_workload, &translator->ledger);
}

struct error *refuse_field(enum kind kind, const json_t *object, const char *field, const char *cause)
{
    return error_new(EINVAL, "%s: %s: %s", object_ref_to_text(object_ref_of(kind, object)).text, field, cause);
}

bool port_from_json(const json_t *value, uint16_t *ret)
{
    json_int_t number = json_integer_value(value);
    if (number < 1 || number > UINT16_MAX)
        return false;
    *ret = (uint16_t)number;
    return true;
}
