#include "translate/policy/record.h"

void policy_record_free(struct policy_record *record)
{
    fault_done(&record->refusal);
    record_free(record);
}

bool policy_field_is_valid(enum kind kind, const char *field, const json_t *value)
{
    AUTO_JSON json_t *spec = json_object();
    json_object_set(spec, field, (json_t *)value);
    return spec_is_valid(kind, spec, NULL);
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

struct error *policy_record_read(const struct policy_kind *kind, const struct translator *translator,
                                 const struct scope *scope, const json_t *object, struct policy_record *old,
                                 void **ret_record)
{
    const json_t *spec = JSON_AT(object, "spec"), *revision = JSON_AT(object, "metadata", "labels", "istio.io/rev");
    if (revision && !text_equal(json_text(revision), translator->settings.revision)) {
        *ret_record = policy_record_new(kind->kind, scope, object, spec);
        record_note(*ret_record, NOTICE_NOT_ENFORCED, "metadata.labels.istio.io/rev",
                    "the policy is for another revision of the control plane, and is not enforced");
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

    const char *effect = NULL;
    struct policy_record *record = NULL;
    for (enum salvage salvage = SALVAGE_VALID_PARTS; !record; salvage = SALVAGE_NOTHING) {
        AUTO_JSON json_t *stand_in = kind->stand_in(spec, salvage, &effect);
        record = compile(kind, translator, scope, object, stand_in, false);
    }
    *ret_record = record;
    return refuse(record, &fault, record->enforced ? effect : "the policy would not be enforced in any case");
}
