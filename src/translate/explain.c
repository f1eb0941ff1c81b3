#include "translate/explain.h"

#include "translate/policy/authorization.h"
#include "translate/policy/peer.h"
#include "translate/workload/pod.h"

struct policy_records VECTOR_BODY(const struct policy_record *);

static const enum kind policy_kinds[] = {KIND_AUTHORIZATION_POLICY, KIND_PEER_AUTHENTICATION};

/* `workload` may be NULL. */
static void visit_notices(const struct policy_record *record, const struct workload_record *workload, notice_fn *visit,
                          void *context)
{
    struct object_ref ref = record_ref(&record->base);
    if (record->refusal.cause)
        visit(context, &(struct notice){ref, NOTICE_INVALID, record->refusal.field, record->refusal.cause});
    VECTOR_FOR_EACH (notice, &record->base.notices)
        visit(context, notice);
    const char *displacement = ref.kind == KIND_PEER_AUTHENTICATION ? peer_displacement(record, workload) : NULL;
    if (displacement)
        visit(context, &(struct notice){ref, NOTICE_NOT_ENFORCED, "spec", displacement});
}

void translator_object_notices(const struct translator *translator, struct object_ref ref, notice_fn *visit,
                               void *context)
{
    bool is_policy = ref.kind == KIND_AUTHORIZATION_POLICY || ref.kind == KIND_PEER_AUTHENTICATION;
    const struct policy_record *record = is_policy ? cluster_find(translator, ref) : NULL;
    if (record)
        visit_notices(record, NULL, visit, context);
}

static int compare_records(const void *left, const void *right)
{
    struct object_ref a = record_ref(*(const struct record *const *)left);
    struct object_ref b = record_ref(*(const struct record *const *)right);
    if (a.kind != b.kind)
        return (int)a.kind - (int)b.kind;
    return text_equal(a.namespace, b.namespace) ? strcmp(a.name, b.name) : strcmp(a.namespace, b.namespace);
}

static bool covers(const struct policy_record *record, const struct workload_record *workload)
{
    return record->selector.count == 0 || selector_matches(&record->selector, &workload->selectable);
}

/* Of all policies, or of those that cover `workload`. */
static void visit_in_order(const struct translator *translator, const struct workload_record *workload,
                           notice_fn *visit, void *context)
{
    AUTO_VECTOR struct policy_records records = {0};
    MAP_FOR_EACH (struct scope, scope, &translator->scopes) {
        if (workload && scope != workload->scope && !cluster_is_root(translator, scope))
            continue;
        for (size_t i = 0; i < ARRAY_LEN(policy_kinds); i++) {
            MAP_FOR_EACH (struct policy_record, record, &scope->records[policy_kinds[i]]) {
                if (!workload || covers(record, workload))
                    VECTOR_PUSH(&records, record);
            }
        }
    }
    VECTOR_SORT(&records, compare_records);
    VECTOR_FOR_EACH (record, &records)
        visit_notices(*record, workload, visit, context);
}

void translator_all_notices(const struct translator *translator, notice_fn *visit, void *context)
{
    visit_in_order(translator, NULL, visit, context);
}

void translator_pod_notices(const struct translator *translator, const char *namespace, const char *name,
                            notice_fn *visit, void *context)
{
    const struct workload_record *workload = pod_workload(translator, namespace, name);
    if (workload)
        visit_in_order(translator, workload, visit, context);
}

bool translator_policy_origin(const struct translator *translator, const char *policy, struct policy_position position,
                              struct origin *ret)
{
    struct slice name = slice_of_text(policy), namespace;
    const struct scope *scope =
        slice_take_until(&name, '/', &namespace) ? map_get(&translator->scopes, namespace) : NULL;
    if (!scope)
        return false;
    bool converted = slice_take_prefix(&name, CONVERTED_POLICY_PREFIX);
    const struct policy_record *record =
        map_get(&scope->records[converted ? KIND_PEER_AUTHENTICATION : KIND_AUTHORIZATION_POLICY], name);
    if (!record)
        return false;
    return converted ? peer_converted_origin(translator, record, position, ret)
                     : authorization_origin(record, position, ret);
}

bool translator_strict_origin(const struct translator *translator, const char *namespace, const char *name,
                              uint16_t port, struct origin *ret)
{
    const struct workload_record *workload = pod_workload(translator, namespace, name);
    return workload && peer_strict_origin(translator, workload, port, ret);
}
