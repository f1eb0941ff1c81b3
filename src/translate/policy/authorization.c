#include "translate/policy/authorization.h"

#include "mesh/codec.h"
#include "translate/policy/rules.h"
#include "translate/policy/stand_in.h"
#include "translate/policy/targets.h"
#include "translate/status.h"

struct authorization {
    struct policy policy;
    struct provenance provenance;
};

static void add_key(void *out, const struct selector *selector)
{
    if (selector->kind == KIND_AUTHORIZATION_POLICY)
        VECTOR_PUSH((struct policy_keys *)out,
                    resource_name(CONTAINER_OF(selector, struct policy_record, selector)->resource));
}

void authorizations_of_workload(const struct translator *translator, const struct workload_record *workload,
                                struct policy_keys *out)
{
    label_index_find_selectors(&workload->scope->labels, &workload->selectable, add_key, out);
    const struct scope *root = cluster_scope(translator, translator->settings.root_namespace);
    if (root && root != workload->scope)
        label_index_find_selectors(&root->labels, &workload->selectable, add_key, out);
    VECTOR_SORT(out, text_compare_indirect);
}

bool authorization_origin(const struct policy_record *record, struct policy_position position, struct origin *ret)
{
    if (!record->enforced)
        return false;
    const struct provenance *part = &record->authorization->provenance;
    const int indexes[] = {position.rule, position.clause, position.match};
    for (size_t level = 0; level < ARRAY_LEN(indexes) && indexes[level] >= 0; level++) {
        if ((uint32_t)indexes[level] >= part->part_count)
            return false;
        part = &part->parts[indexes[level]];
    }
    *ret = (struct origin){record_ref(&record->base), part->field, {part->trust_domains[0], part->trust_domains[1]}};
    return true;
}

/* Says why, if the policy is not for the node proxies. */
static bool is_for_proxies(const json_t *spec, struct policy_record *record)
{
    const char *action = JSON_TEXT(spec, "action");
    if (targets_read(record, spec))
        return false;
    if (!text_equal(action, "AUDIT") && !text_equal(action, "CUSTOM"))
        return true;
    record_note(&record->base, NOTICE_NOT_ENFORCED, "spec.action",
                "the proxy has only the actions ALLOW and DENY, so the policy is not enforced");
    return false;
}

static bool compile(const struct translator *translator, const json_t *object, const json_t *spec,
                    struct policy_record *record)
{
    if (!is_for_proxies(spec, record))
        return true;
    bool dry_run = false;
    const char *wish = object_annotation(object, DRY_RUN_ANNOTATION);
    if (*wish && !text_parse_bool(wish, &dry_run))
        record_note(&record->base, NOTICE_IGNORED, "metadata.annotations." DRY_RUN_ANNOTATION,
                    "is neither true nor false, so the policy is enforced");
    if (dry_run) {
        record_note(&record->base, NOTICE_DRY_RUN, "metadata.annotations." DRY_RUN_ANNOTATION,
                    "the policy is a dry run, and is not enforced");
        if (!translator->settings.send_dry_run)
            return true;
    }
    struct authorization *authorization = ARENA_NEW(&record->base.arena, struct authorization, 1);
    authorization->policy = (struct policy){
        .name = record->base.name,
        .namespace = record->base.scope->name,
        .scope = cluster_is_root(translator, record->base.scope) ? POLICY_GLOBAL : POLICY_NAMESPACE,
        .action = text_equal(JSON_TEXT(spec, "action"), "DENY") ? POLICY_DENY : POLICY_ALLOW,
        .dry_run = dry_run,
    };
    if (JSON_AT(spec, "selector")) {
        authorization->policy.scope = POLICY_SELECTOR;
        if (record->selector.count == 0)
            record_note(&record->base, NOTICE_NOT_ENFORCED, "spec.selector",
                        "a selector without labels selects no pod; leave it out to cover the namespace");
    }
    record->authorization = authorization;
    record->enforced = true;
    return rules_compile(translator, record, JSON_AT(spec, "rules"), &authorization->policy,
                         &authorization->provenance);
}

static struct error *authorization_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                        void *old, void **ret_record)
{
    static const struct policy_kind kind = {KIND_AUTHORIZATION_POLICY, compile, authorization_stand_in};
    return policy_record_read(&kind, translator, scope, object, old, ret_record);
}

static bool encode(const struct translator *translator UNUSED, const void *source, struct buffer *out)
{
    policy_encode(&((const struct policy_record *)source)->authorization->policy, out);
    return true;
}

static void touch_selected(struct translator *translator, const struct policy_record *record)
{
    if (!record || !record->enforced)
        return;
    if (!cluster_is_root(translator, record->base.scope)) {
        cluster_touch_selected(record->base.scope, &record->selector);
        return;
    }
    MAP_FOR_EACH (struct scope, scope, &translator->scopes)
        cluster_touch_selected(scope, &record->selector);
}

static void authorization_replace(struct translator *translator, struct scope *scope, void *old_record,
                                  void *fresh_record)
{
    struct policy_record *old = old_record, *fresh = fresh_record;
    if (!old || !fresh || old->enforced != fresh->enforced || !selector_equal(&old->selector, &fresh->selector)) {
        touch_selected(translator, old);
        touch_selected(translator, fresh);
    }
    if (fresh && fresh->enforced) {
        AUTO_FREE char *key = xasprintf("%s/%s", scope->name, fresh->base.name);
        fresh->resource = ledger_claim(translator->ledger, TRANSLATED_POLICY, key, encode, fresh);
        label_index_file(&scope->labels, &fresh->selector);
    }
    if (old) {
        resource_release(old->resource, old);
        label_index_unfile(&scope->labels, &old->selector);
        policy_record_free(old);
    }
}

static void authorization_notices(const struct translator *translator, const void *record, notice_fn *visit,
                                  void *context)
{
    policy_record_notices(record, visit, context);
    targets_notices(translator, record, visit, context);
}

static void authorization_conditions(const struct translator *translator, const void *source, json_t *conditions)
{
    const struct policy_record *record = source;
    if (record->target_count > 0) {
        targets_add_condition(translator, record, conditions);
        return;
    }
    bool as_written = record->enforced;
    VECTOR_FOR_EACH (notice, &record->base.notices)
        as_written &= notice->cause == NOTICE_DRY_RUN;
    AUTO_FREE char *text = conditions_describe_notices(translator, &record->base);
    conditions_add(conditions, CONDITION_PROXY_ACCEPTED, record->enforced, as_written ? "Accepted" : "UnsupportedValue",
                   text_or(text, "the node proxies enforce the policy"));
}

const struct reader_of_kind authorization_reader = {
    .read = authorization_read,
    .name = record_name,
    .replace = authorization_replace,
    .notices = authorization_notices,
    .conditions = authorization_conditions,
};
