#include "translate/translator.h"

#include "kube/validate.h"
#include "translate/multi/global.h"
#include "translate/multi/imports.h"
#include "translate/multi/split.h"
#include "translate/places.h"
#include "translate/policy/authorization.h"
#include "translate/policy/peer.h"
#include "translate/service/entry.h"
#include "translate/service/kubernetes.h"
#include "translate/service/slice.h"
#include "translate/status.h"
#include "translate/waypoint/gateway.h"
#include "translate/workload/pod.h"

static const struct reader_of_kind *const readers[KIND_COUNT] = {
    [KIND_NAMESPACE] = &namespace_reader,
    [KIND_NODE] = &node_reader,
    [KIND_POD] = &pod_reader,
    [KIND_SERVICE] = &service_reader,
    [KIND_ENDPOINT_SLICE] = &slice_reader,
    [KIND_SERVICE_ENTRY] = &service_entry_reader,
    [KIND_WORKLOAD_ENTRY] = &workload_entry_reader,
    [KIND_GATEWAY] = &gateway_reader,
    [KIND_GATEWAY_CLASS] = &gateway_class_reader,
    [KIND_AUTHORIZATION_POLICY] = &authorization_reader,
    [KIND_PEER_AUTHENTICATION] = &peer_reader,
};

const struct reader_of_kind *cluster_reader(enum kind kind)
{
    return readers[kind];
}

/* Fills in the defaults, and makes the strings and the reference the translator's own. */
static void adopt_settings(struct translator_settings *settings, struct arena *arena)
{
    if (settings->config)
        mesh_config_hold(settings->config);
    else if (mesh_config_parse(SLICE_LITERAL(""), &settings->config))
        abort();
    const char *trust_domain = text_or(settings->config->trust_domain, settings->trust_domain);
    const char *root_namespace = text_or(settings->config->root_namespace, settings->root_namespace);
    settings->cluster_id = keep_text(arena, text_or(settings->cluster_id, MESH_DEFAULT_CLUSTER));
    settings->cluster_domain = keep_text(arena, text_or(settings->cluster_domain, "cluster.local"));
    settings->trust_domain = keep_text(arena, text_or(trust_domain, MESH_DEFAULT_TRUST_DOMAIN));
    settings->system_namespace = keep_text(arena, text_or(settings->system_namespace, "istio-system"));
    settings->root_namespace = keep_text(arena, text_or(root_namespace, "istio-system"));
    settings->revision = keep_text(arena, text_or(settings->revision, "default"));
    static const struct ip_range default_ranges[FAMILY_COUNT] = {{{4, {240, 240}}, 16}, {{16, {0x20, 0x01, 0, 2}}, 48}};
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        if (settings->allocation_ranges[i].addr.len == 0)
            settings->allocation_ranges[i] = default_ranges[i];
    }
}

struct translator *translator_new(const struct translator_settings *settings)
{
    struct translator *translator = NEW(struct translator);
    if (settings)
        translator->settings = *settings;
    adopt_settings(&translator->settings, &translator->arena);
    list_init(&translator->stale_statuses);
    list_init(&translator->splits);
    list_init(&translator->stale_splits);
    list_init(&translator->stale_waypoint_uses);
    translator->ledger = ledger_new();
    return translator;
}

static struct scope *scope_ensure(struct translator *translator, const char *name)
{
    struct scope *scope = cluster_scope(translator, name);
    if (!scope) {
        scope = NEW(struct scope);
        scope->name = xstrdup(name);
        map_put_text(&translator->scopes, scope->name, scope);
    }
    return scope;
}

static void scope_prune(struct translator *translator, struct scope *scope)
{
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        if (scope->records[kind].len > 0)
            return;
    }
    map_remove_text(&translator->scopes, scope->name);
    free(scope->name);
    free(scope);
}

static void replace_record(struct translator *translator, struct scope *scope, enum kind kind, void *old, void *fresh)
{
    const struct reader_of_kind *reader = readers[kind];
    if (!old && !fresh)
        return;
    AUTO_FREE char *topic = object_ref_key((struct object_ref){kind, scope->name, reader->name(fresh ? fresh : old)});
    ledger_notify(translator->ledger, topic);
    if (fresh)
        map_put_text(&scope->records[kind], reader->name(fresh), fresh);
    else
        map_remove_text(&scope->records[kind], reader->name(old));
    reader->replace(translator, scope, old, fresh);
}

static void scope_clear(struct translator *translator, struct scope *scope)
{
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        AUTO_VECTOR VECTOR(void *) records = {0};
        MAP_FOR_EACH (void, record, &scope->records[kind])
            VECTOR_PUSH(&records, record);
        VECTOR_FOR_EACH (record, &records)
            replace_record(translator, scope, kind, *record, NULL);
    }
    scope_prune(translator, scope);
}

void translator_free(struct translator *translator)
{
    if (!translator)
        return;
    imports_done(translator);
    AUTO_VECTOR VECTOR(struct scope *) scopes = {0};
    MAP_FOR_EACH (struct scope, scope, &translator->scopes)
        VECTOR_PUSH(&scopes, scope);
    VECTOR_FOR_EACH (scope, &scopes)
        scope_clear(translator, *scope);
    statuses_done(translator);
    ledger_free(translator->ledger);
    multimap_done(&translator->slices_by_pod);
    mesh_config_release(translator->settings.config);
    arena_done(&translator->arena);
    free(translator);
}

const struct translator_settings *translator_get_settings(const struct translator *translator)
{
    return &translator->settings;
}

bool translator_discovers(const struct translator *translator, const char *namespace, const json_t *labels)
{
    const struct translator_settings *settings = &translator->settings;
    return text_equal(namespace, settings->system_namespace) || text_equal(namespace, settings->root_namespace) ||
           mesh_config_selects(settings->config, labels);
}

bool translator_is_addressed_by(const struct translator *translator, const json_t *object)
{
    const char *namespace = object_namespace(object);
    return !cluster_is_foreign(translator, object) &&
           translator_discovers(translator, namespace, namespace_labels(translator, namespace));
}

/* NAMESPACE is up to the proxy, whereas an entry that is visible to NONE is never sent. */
static bool confines_entries(const json_t *visibility)
{
    const json_t *policies = JSON_AT(visibility, "policies");
    bool confines = text_equal(JSON_TEXT(visibility, "defaultVisibility"), "NAMESPACE");
    for (size_t i = 0; i < json_array_size(policies); i++)
        confines |= text_equal(JSON_TEXT(json_array_get(policies, i), "visibility"), "NAMESPACE");
    return confines;
}

char *translator_extension_in_use(const struct translator *translator)
{
    const struct mesh_config *config = translator->settings.config;
    const struct {
        const char *name;
        bool in_use;
    } features[] = {
        {"outboundTrafficPolicy", config->outbound != OUTBOUND_ALLOW_ANY},
        {"sessionAffinity", translator->affinity_count > 0},
        {"serviceEntryVisibility", confines_entries(config->entry_visibility)},
        {"istio.io/use-waypoint-canary", translator->canary_count > 0},
    };
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < ARRAY_LEN(features); i++) {
        if (features[i].in_use)
            buffer_printf(&names, "%s%s", names.len > 0 ? " or " : "", features[i].name);
    }
    return names.len > 0 ? buffer_take_text(&names) : NULL;
}

bool translator_reads(enum kind kind)
{
    return readers[kind] != NULL;
}

bool translator_needs(const struct translator *translator, enum kind kind)
{
    bool is_shared = !kind_info(kind)->custom || kind == KIND_GATEWAY;
    return translator_reads(kind) && (is_shared || !translator->settings.is_remote);
}

struct error *translator_put(struct translator *translator, enum kind kind, const json_t *object)
{
    if (!translator_needs(translator, kind))
        return NULL;
    struct object_ref ref = object_ref_of(kind, object);
    if (!object_ref_is_valid(ref)) /* Resource names are made from these, and must not collide. */
        return refuse_field(kind, object, "metadata", "the name or the namespace is not valid");
    const struct reader_of_kind *reader = readers[kind];
    struct scope *scope = scope_ensure(translator, ref.namespace);
    void *old = map_get_text(&scope->records[kind], ref.name), *fresh = NULL;
    struct error *error = reader->read(translator, scope, object, old, &fresh);
    if (fresh || !error)
        replace_record(translator, scope, kind, old, fresh);
    scope_prune(translator, scope);
    if (translator->settings.is_remote) /* Its own control plane writes the statuses there. */
        return error;
    if (reader->conditions || (fresh && reader->may_have_remark && reader->may_have_remark(fresh)))
        status_observe(translator, kind, object, error);
    else if (reader->may_have_remark)
        status_forget(translator, ref);
    return error;
}

void translator_delete(struct translator *translator, struct object_ref ref)
{
    status_forget(translator, ref);
    void *old = cluster_find(translator, ref);
    if (!old)
        return;
    struct scope *scope = cluster_scope(translator, kind_info(ref.kind)->namespaced ? ref.namespace : "");
    replace_record(translator, scope, ref.kind, old, NULL);
    scope_prune(translator, scope);
}

void translator_flush(struct translator *translator, const struct translator_output *output)
{
    global_settle(translator);
    split_settle(translator);
    ledger_flush(translator->ledger, translator, output);
}
