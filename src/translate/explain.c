#include "translate/explain.h"

#include "translate/policy/authorization.h"
#include "translate/policy/peer.h"
#include "translate/policy/targets.h"
#include "translate/service/hosts.h"

struct object_refs VECTOR_BODY(struct object_ref);

void translator_object_notices(const struct translator *translator, struct object_ref ref, notice_fn *visit,
                               void *context)
{
    const void *record = cluster_find(translator, ref);
    if (record && cluster_reader(ref.kind)->notices)
        cluster_reader(ref.kind)->notices(translator, record, visit, context);
}

static int compare_refs(const void *left, const void *right)
{
    const struct object_ref *a = left, *b = right;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    return text_equal(a->namespace, b->namespace) ? strcmp(a->name, b->name) : strcmp(a->namespace, b->namespace);
}

/* All the objects of a namespace can have the same to say of it. */
struct first_mentions {
    notice_fn *visit;
    void *context;
    json_t *seen;
};

static void visit_if_new(void *context, const struct notice *notice)
{
    struct first_mentions *mentions = context;
    AUTO_FREE char *key = xasprintf("%s %s %s", object_ref_to_text(notice->object).text, notice->field, notice->text);
    if (!json_object_get(mentions->seen, key))
        mentions->visit(mentions->context, notice);
    json_object_set_new_nocheck(mentions->seen, key, json_true());
}

void translator_all_notices(const struct translator *translator, notice_fn *visit, void *context)
{
    AUTO_VECTOR struct object_refs refs = {0};
    MAP_FOR_EACH (struct scope, scope, &translator->scopes) {
        for (int kind = 0; kind < KIND_COUNT; kind++) {
            MAP_FOR_EACH (void, record, &scope->records[kind])
                VECTOR_PUSH(&refs, (struct object_ref){kind, scope->name, cluster_reader(kind)->name(record)});
        }
    }
    VECTOR_SORT(&refs, compare_refs);
    AUTO_JSON json_t *seen = json_object();
    VECTOR_FOR_EACH (ref, &refs)
        translator_object_notices(translator, *ref, visit_if_new, &(struct first_mentions){visit, context, seen});
}

static bool covers(const struct policy_record *record, const struct workload_record *workload)
{
    return record->target_count == 0 &&
           (record->selector.count == 0 || selector_matches(&record->selector, &workload->selectable));
}

static void add_covering(const struct scope *scope, const struct workload_record *workload, struct object_refs *out)
{
    static const enum kind kinds[] = {KIND_AUTHORIZATION_POLICY, KIND_PEER_AUTHENTICATION};
    for (size_t i = 0; scope && i < ARRAY_LEN(kinds); i++) {
        MAP_FOR_EACH (struct policy_record, record, &scope->records[kinds[i]]) {
            if (covers(record, workload))
                VECTOR_PUSH(out, record_ref(&record->base));
        }
    }
}

void translator_policy_notices(const struct translator *translator, const char *uid, notice_fn *visit, void *context)
{
    const struct workload_record *workload = workload_record_find(translator, uid);
    if (!workload)
        return;
    AUTO_VECTOR struct object_refs refs = {0};
    add_covering(workload->scope, workload, &refs);
    if (!cluster_is_root(translator, workload->scope))
        add_covering(cluster_scope(translator, translator->settings.root_namespace), workload, &refs);
    VECTOR_SORT(&refs, compare_refs);
    VECTOR_FOR_EACH (ref, &refs) {
        if (ref->kind == KIND_PEER_AUTHENTICATION)
            peer_notices(cluster_find(translator, *ref), workload, visit, context);
        else
            translator_object_notices(translator, *ref, visit, context);
    }
}

/* `service` is NULL for a connection to a workload's own address. */
static void visit_targeting(const struct translator *translator, const struct scope *scope,
                            const struct service_record *service, const struct binding *binding, notice_fn *visit,
                            void *context)
{
    AUTO_VECTOR struct object_refs refs = {0};
    MAP_FOR_EACH (struct policy_record, record, &scope->records[KIND_AUTHORIZATION_POLICY]) {
        if ((service && targets_include(record, record_ref(&service->base))) ||
            (binding->primary.state != ATTACHMENT_NONE && targets_include(record, binding->primary.gateway)))
            VECTOR_PUSH(&refs, record_ref(&record->base));
    }
    VECTOR_SORT(&refs, compare_refs);
    VECTOR_FOR_EACH (ref, &refs)
        translator_object_notices(translator, *ref, visit, context);
}

enum kind translator_workload_kind(const struct translator *translator, const struct workload *workload)
{
    const struct workload_record *record = workload_record_find(translator, workload->uid);
    return record ? record->kind : KIND_ENDPOINT_SLICE;
}

void translator_destination_notices(const struct translator *translator, const struct service *service,
                                    const struct workload *workload, notice_fn *visit, void *context)
{
    const struct service_host *host = service ? host_winner(translator, service->key) : NULL;
    const struct workload_record *record =
        !service && workload ? workload_record_find(translator, workload->uid) : NULL;
    if (!host && !record)
        return;
    const struct scope *scope = host ? host->service->base.scope : record->scope;
    struct binding binding =
        host ? service_binding(translator, host->service) : waypoint_bind_workload(translator, scope, record->waypoint);
    AUTO_JSON json_t *seen = json_object();
    struct first_mentions mentions = {visit, context, seen};
    struct object_ref ref =
        host ? record_ref(&host->service->base) : (struct object_ref){record->kind, scope->name, workload->name};
    translator_object_notices(translator, ref, visit_if_new, &mentions);
    visit_targeting(translator, scope, host ? host->service : NULL, &binding, visit_if_new, &mentions);
    const struct scope *home =
        binding.primary.state != ATTACHMENT_NONE ? cluster_scope(translator, binding.primary.gateway.namespace) : NULL;
    if (home && home != scope)
        visit_targeting(translator, home, NULL, &binding, visit_if_new, &mentions);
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

bool translator_strict_origin(const struct translator *translator, const char *uid, uint16_t port, struct origin *ret)
{
    const struct workload_record *workload = workload_record_find(translator, uid);
    return workload && peer_strict_origin(translator, workload, port, ret);
}
