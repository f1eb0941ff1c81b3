#include "translate/workload/workload.h"

#include "mesh/codec.h"
#include "translate/multi/gateways.h"
#include "translate/multi/global.h"
#include "translate/places.h"
#include "translate/policy/authorization.h"
#include "translate/policy/peer.h"
#include "translate/service/hosts.h"
#include "translate/waypoint/outcome.h"
#include "translate/workload/memberships.h"

static const char *first_label(const struct selectable *workload, const char *const keys[3], const char *fallback)
{
    for (size_t i = 0; i < 3; i++) {
        const char *value = selectable_label(workload, keys[i]);
        if (value)
            return value;
    }
    return fallback;
}

static bool speaks_hbone_itself(const struct selectable *workload)
{
    struct slice tunnels = slice_of_text(selectable_label(workload, "networking.istio.io/tunnel")), tunnel;
    while (slice_take_field(&tunnels, ',', &tunnel)) {
        if (slice_is(tunnel, "http"))
            return true;
    }
    return false;
}

static void add_identity(const struct translator *translator, const struct workload_record *record,
                         struct workload *workload)
{
    static const char *const name_keys[] = {"service.istio.io/canonical-name", "app.kubernetes.io/name", "app"};
    static const char *const revision_keys[] = {"service.istio.io/canonical-revision", "app.kubernetes.io/version",
                                                "version"};
    const struct selectable *labels = &record->selectable;
    workload->uid = resource_name(labels->resource);
    workload->namespace = record->scope->name;
    workload->type = WORKLOAD_POD;
    workload->cluster_id = translator->settings.cluster_id;
    workload->trust_domain = translator->settings.trust_domain;
    workload->canonical_name = first_label(labels, name_keys, workload->workload_name);
    workload->canonical_revision = first_label(labels, revision_keys, "latest");
    workload->native_tunnel = speaks_hbone_itself(labels);
    workload->hbone = record->captured || workload->native_tunnel;
}

/* For strictPolicy: closes the ports that a service without its waypoint leads to. A slice can name a pod of any
 * namespace, which gives its Service no say over that pod. */
static void deny_unbound_services(const struct translator *translator, const struct scope *scope,
                                  struct workload_draft *draft)
{
    AUTO_VECTOR struct policy_keys denials = {0};
    VECTOR_FOR_EACH (membership, &draft->services) {
        const struct service_record *service = host_winner(translator, membership->service_key)->service;
        if (service->base.scope != scope)
            continue;
        cluster_consult(translator, record_ref(&service->base));
        cluster_consult(translator, (struct object_ref){KIND_NAMESPACE, NULL, service->base.scope->name});
        if (!service_binding(translator, service).refuses)
            continue;
        for (uint32_t i = 0; i < membership->port_count; i++)
            VECTOR_PUSH(&denials, binding_require_denial(translator, membership->ports[i].target_port));
    }
    VECTOR_SORT(&denials, text_compare_indirect);
    VECTOR_FOR_EACH (key, &denials) {
        if (key == denials.items || *key != key[-1])
            VECTOR_PUSH(&draft->policies, *key);
    }
}

static void add_policies_and_waypoint(const struct translator *translator, const struct workload_record *record,
                                      struct workload_draft *draft)
{
    authorizations_of_workload(translator, record, &draft->policies);
    const char *peer_policy = peer_policy_of_workload(translator, record);
    if (peer_policy)
        VECTOR_PUSH(&draft->policies, peer_policy);
    struct binding binding = waypoint_bind_workload(translator, record->scope, record->waypoint);
    draft->workload.waypoint = binding_address(&binding, record->scope, &draft->arena);
    draft->workload.application_tunnel = binding.tunnel;
    if (binding.refuses)
        VECTOR_PUSH(&draft->policies, binding_require_denial(translator, 0));
    else if (translator->settings.config->strict_policy)
        deny_unbound_services(translator, record->scope, draft);
}

/* Fails if it is withheld. Only an entry can be on another network than its cluster. */
static bool place_on_network(const struct translator *translator, const struct workload_record *record,
                             struct workload *workload)
{
    if (record->kind == KIND_POD || text_equal(workload->network, local_network(translator)))
        return true;
    workload->network_gateway = network_declared_gateway(translator, workload->network);
    return !translator->settings.multi_network;
}

static void draft_done(struct workload_draft *draft)
{
    VECTOR_DONE(&draft->services);
    VECTOR_DONE(&draft->policies);
    arena_done(&draft->arena);
}
#define AUTO_DRAFT __attribute__((cleanup(draft_done)))

static bool encode(const struct translator *translator, const void *source, struct buffer *out)
{
    const struct workload_record *record = source;
    AUTO_DRAFT struct workload_draft draft = {0};
    if (!record->describe(translator, record, &draft) || !place_on_network(translator, record, &draft.workload))
        return false;
    draft.services.len = memberships_fit(record->scope->name, draft.services.items, draft.services.len);
    add_identity(translator, record, &draft.workload);
    add_policies_and_waypoint(translator, record, &draft);
    if (translator->settings.is_remote)
        draft.services.len = memberships_keep_global(translator, draft.services.items, draft.services.len);
    draft.workload.services = draft.services.items;
    draft.workload.service_count = (uint32_t)draft.services.len;
    draft.workload.policies = draft.policies.items;
    draft.workload.policy_count = (uint32_t)draft.policies.len;
    workload_encode(&draft.workload, out);
    return true;
}

void workload_record_claim(struct translator *translator, struct workload_record *record, const char *uid)
{
    record->selectable.resource = ledger_claim(translator->ledger, TRANSLATED_WORKLOAD, uid, encode, record);
}

void workload_record_release(struct scope *scope, struct workload_record *record)
{
    resource_release(record->selectable.resource, record);
    label_index_remove(&scope->labels, &record->selectable);
}

const struct workload_record *workload_record_find(const struct translator *translator, const char *uid)
{
    return ledger_source(translator->ledger, TRANSLATED_WORKLOAD, uid, encode);
}

static void excess_notice(const struct translator *translator, const struct workload_record *record,
                          struct object_ref ref, notice_fn *visit, void *context)
{
    AUTO_DRAFT struct workload_draft draft = {0};
    if (!record->describe(translator, record, &draft))
        return;
    size_t kept = memberships_fit(record->scope->name, draft.services.items, draft.services.len);
    if (kept == draft.services.len)
        return;
    AUTO_FREE char *text =
        xasprintf("its services take more than %zu MiB to list, so it is left out of %zu of them, such as %s",
                  MAX_MEMBERSHIPS_SIZE / MIB, draft.services.len - kept, draft.services.items[kept].service_key);
    visit(context, &(struct notice){ref, NOTICE_DISPLACED, "metadata.labels", text});
}

void workload_record_notices(const struct translator *translator, const struct workload_record *record,
                             const char *name, notice_fn *visit, void *context)
{
    struct binding binding = waypoint_bind_workload(translator, record->scope, record->waypoint);
    struct object_ref ref = {record->kind, record->scope->name, name};
    binding_notices(&binding, ref, visit, context);
    waypoint_wish_notices(record->waypoint, ref, visit, context);
    excess_notice(translator, record, ref, visit, context);
}
