#include "translate/policy/record.h"

void policy_record_free(struct policy_record *record)
{
    fault_done(&record->refusal);
    record_free(record);
}

void policy_record_notices(const struct policy_record *record, notice_fn *visit, void *context)
{
    const struct fault *refusal = &record->refusal;
    if (refusal->cause)
        visit(context, &(struct notice){record_ref(&record->base), NOTICE_INVALID, refusal->field, refusal->cause});
    record_notices(NULL, record, visit, context);
}

static struct policy_record *policy_record_new(enum kind kind, const struct scope *scope, const json_t *object,
                                               const json_t *spec)
{
    struct policy_record *record = RECORD_NEW(struct policy_record, kind, scope, object);
    record->selector = selector_read(&record->base.arena, kind, JSON_AT(spec, "selector", "matchLabels"));
    return record;
}

static struct policy_record *compile(const struct policy_kind *kind, const struct translator *translator,
                                     const struct scope *scope, const json_t *object, const json_t *spec, bool valid)
{
    struct policy_record *record = policy_record_new(kind->kind, scope, object, spec);
    record->valid = valid;
    if (kind->compile(translator, object, spec, record))
        return record;
    policy_record_free(record);
    return NULL;
}

static struct error *refuse(struct policy_record *in_force, const struct fault *fault, const char *effect)
{
    fault_done(&in_force->refusal);
    in_force->refusal = (struct fault){xstrdup(fault->field), xasprintf("%s (%s)", fault->cause, effect)};
    return fault_to_error(&in_force->refusal, record_ref(&in_force->base));
}

static char *describe_stand_in(const struct translator *translator, const struct policy_record *record,
                               const json_t *spec, const char *effect)
{
    if (!record->enforced)
        return xstrdup("until this is mended, it has no effect");
    bool selects =
        record->selector.count > 0 || (record->base.kind == KIND_AUTHORIZATION_POLICY && JSON_AT(spec, "selector"));
    const char *wide =
        cluster_is_root(translator, record->base.scope) ? "EVERY POD OF THE MESH" : "every pod of its namespace";
    return xasprintf("until this is mended, %s, for %s", effect, selects ? "the pods with its readable labels" : wide);
}

struct error *policy_record_read(const struct policy_kind *kind, const struct translator *translator,
                                 const struct scope *scope, const json_t *object, struct policy_record *old,
                                 void **ret_record)
{
    const json_t *spec = JSON_AT(object, "spec");
    if (cluster_is_foreign(translator, object)) {
        *ret_record = policy_record_new(kind->kind, scope, object, spec);
        record_note_if_foreign(translator, *ret_record, object);
        return NULL;
    }
    AUTO_FAULT struct fault fault = {0};
    if (spec_is_valid(kind->kind, spec, &fault)) {
        *ret_record = compile(kind, translator, scope, object, spec, true);
        if (*ret_record)
            return NULL;
        fault = (struct fault){xstrdup("spec"), xstrdup("is too large to send to the proxies; split it")};
    }
    if (old && old->valid)
        return refuse(old, &fault, "the last valid version stays in force");

    /* Its valid parts may be too large as well. With nothing salvaged, it always fits. */
    for (enum salvage salvage = SALVAGE_VALID_PARTS;; salvage = SALVAGE_NOTHING) {
        const char *effect = NULL;
        AUTO_JSON json_t *stand_in = kind->stand_in(spec, cluster_is_root(translator, scope), salvage, &effect);
        *ret_record = stand_in ? compile(kind, translator, scope, object, stand_in, false)
                               : policy_record_new(kind->kind, scope, object, spec);
        if (!*ret_record)
            continue;
        AUTO_FREE char *text = describe_stand_in(translator, *ret_record, stand_in, effect);
        return refuse(*ret_record, &fault, text);
    }
}
