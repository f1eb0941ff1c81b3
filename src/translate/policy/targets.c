#include "translate/policy/targets.h"

#include "translate/service/service.h"
#include "translate/status.h"
#include "translate/waypoint/gateway.h"

#define WAYPOINT_CONTROLLER "istio.io/mesh-controller"

struct policy_target {
    struct object_ref ref;
    const char *field;
};

struct finding {
    const char *reason; /* Istio's. */
    const char *text;
};

static void add_target(struct policy_record *record, const json_t *json, const char *field)
{
    struct policy_target *target = &record->targets[record->target_count];
    *target = (struct policy_target){
        {.namespace = record->base.scope->name, .name = keep_text(&record->base.arena, JSON_TEXT(json, "name"))},
        field};
    record->target_count += kind_parse(JSON_TEXT(json, "kind"), &target->ref.kind);
}

bool targets_read(struct policy_record *record, const json_t *spec)
{
    const json_t *list = JSON_AT(spec, "targetRefs"), *only = JSON_AT(spec, "targetRef");
    if (!only && json_array_size(list) == 0)
        return false;
    record->targets = ARENA_NEW(&record->base.arena, struct policy_target, json_array_size(list) + 1);
    if (only)
        add_target(record, only, "spec.targetRef");
    for (size_t i = 0; i < json_array_size(list); i++)
        add_target(record, json_array_get(list, i), arena_printf(&record->base.arena, "spec.targetRefs[%zu]", i));
    record_note(&record->base, NOTICE_NOT_ENFORCED, only ? "spec.targetRef" : "spec.targetRefs",
                "a policy with targets is for a waypoint, and is not enforced by Lateen; use a selector for pods");
    return true;
}

bool targets_include(const struct policy_record *record, struct object_ref ref)
{
    for (uint32_t i = 0; i < record->target_count; i++) {
        const struct object_ref *target = &record->targets[i].ref;
        if (target->kind == ref.kind && text_equal(target->name, ref.name) &&
            text_equal(target->namespace, ref.namespace))
            return true;
    }
    return false;
}

/* The reason is NULL if the target leads to a waypoint. */
static struct finding examine(const struct translator *translator, const struct policy_record *record,
                              struct object_ref target)
{
    static const struct finding fine = {0}, missing = {"TargetNotFound", "does not exist"};
    if (target.kind == KIND_GATEWAY)
        return waypoint_is_ready(translator, target)
                   ? fine
                   : (struct finding){missing.reason, "does not exist, or has no address"};
    if (target.kind == KIND_GATEWAY_CLASS) {
        if (!cluster_is_root(translator, record->base.scope))
            return (struct finding){"Invalid", "can be a target only from the root namespace"};
        const char *controller = gateway_class_controller(translator, target.name);
        if (!controller)
            return missing;
        return text_equal(controller, WAYPOINT_CONTROLLER) ? fine : (struct finding){"Invalid", "is not for waypoints"};
    }
    const struct service_record *service = cluster_consult(translator, target);
    if (!service || service->host_count == 0)
        return missing;
    bool is_bound = service_binding(translator, service).primary.state == ATTACHMENT_MADE;
    return is_bound ? fine : (struct finding){"AncestorNotBound", "has no waypoint"};
}

void targets_notices(const struct translator *translator, const struct policy_record *record, notice_fn *visit,
                     void *context)
{
    for (uint32_t i = 0; i < record->target_count; i++) {
        const struct policy_target *target = &record->targets[i];
        struct finding finding = examine(translator, record, target->ref);
        if (!finding.reason)
            continue;
        AUTO_FREE char *text = xasprintf("%s %s, so nothing enforces the policy there",
                                         object_ref_to_text(target->ref).text, finding.text);
        visit(context, &(struct notice){record_ref(&record->base), NOTICE_WAYPOINT, target->field, text});
    }
}

void targets_add_condition(const struct translator *translator, const struct policy_record *record, json_t *conditions)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *reason = "Accepted";
    uint32_t bound = 0;
    for (uint32_t i = 0; i < record->target_count; i++) {
        struct finding finding = examine(translator, record, record->targets[i].ref);
        bound += !finding.reason;
        reason = text_or(finding.reason, reason);
        buffer_printf(&text, "%s %s; ", object_ref_to_text(record->targets[i].ref).text,
                      text_or(finding.text, "leads to a waypoint"));
    }
    if (record->target_count > 1 && bound < record->target_count)
        reason = bound > 0 ? "PartiallyInvalid" : "Invalid";
    buffer_add_text(&text, "a waypoint gets its policies from its own control plane, not from Lateen");
    conditions_add(conditions, CONDITION_WAYPOINT_ACCEPTED, bound > 0, reason, buffer_text(&text));
}
