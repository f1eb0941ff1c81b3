#include "translate/policy/peer.h"

#include "mesh/codec.h"
#include "translate/policy/stand_in.h"
#include "translate/status.h"

#define STRICT_POLICY_NAME "istio_converted_static_strict"
#define MODE_FIELD "spec.mtls.mode"

enum mtls_mode { MTLS_INHERITED, MTLS_PERMISSIVE, MTLS_STRICT };

struct port_mode {
    struct policy_value port;
    enum mtls_mode mode;
    const char *field;
};

struct peer_modes {
    int64_t created_ms;
    enum mtls_mode mode;
    const struct port_mode *ports; /* Ascending, and none inherited. */
    size_t port_count;
};

static const struct policy_value any_identity = {.kind = VALUE_PRESENT};
static const struct policy_match plaintext = {.none_of[ATTRIBUTE_PRINCIPAL] = {&any_identity, 1}};

static enum mtls_mode mode_of(const struct policy_record *record)
{
    return record ? record->peer->mode : MTLS_INHERITED;
}

/* Of several at one level, the oldest counts. Either may be NULL. */
static const struct policy_record *older(const struct policy_record *a, const struct policy_record *b)
{
    if (!a || !b)
        return a ? a : b;
    if (a->peer->created_ms != b->peer->created_ms)
        return a->peer->created_ms < b->peer->created_ms ? a : b;
    return strcmp(a->base.name, b->base.name) < 0 ? a : b;
}

static void keep_older(void *context, const struct selector *selector)
{
    const struct policy_record **oldest = context;
    if (selector->kind == KIND_PEER_AUTHENTICATION)
        *oldest = older(*oldest, CONTAINER_OF(selector, struct policy_record, selector));
}

static const struct policy_record *workload_level(const struct workload_record *workload)
{
    const struct policy_record *oldest = NULL;
    label_index_find_selectors(&workload->scope->labels, &workload->selectable, keep_older, (void *)&oldest);
    return oldest;
}

/* The policy whose mode holds where `own`, which may be NULL, has no exception. NULL unless that mode is STRICT. */
static const struct policy_record *strict_source(const struct translator *translator, const struct scope *scope,
                                                 const struct policy_record *own)
{
    const struct scope *root = cluster_scope(translator, translator->settings.root_namespace);
    const struct policy_record *levels[] = {own, scope->peer_default, root ? root->peer_default : NULL};
    for (size_t i = 0; i < ARRAY_LEN(levels); i++) {
        if (mode_of(levels[i]) != MTLS_INHERITED)
            return mode_of(levels[i]) == MTLS_STRICT ? levels[i] : NULL;
    }
    return NULL;
}

static bool has_exceptions(const struct policy_record *record, bool strict)
{
    for (size_t i = 0; i < record->peer->port_count; i++) {
        if ((record->peer->ports[i].mode == MTLS_STRICT) != strict)
            return true;
    }
    return false;
}

const char *peer_policy_of_workload(const struct translator *translator, const struct workload_record *workload)
{
    const struct policy_record *own = workload_level(workload);
    bool strict = strict_source(translator, workload->scope, own) != NULL;
    if (own && has_exceptions(own, strict))
        return resource_name(own->resource);
    return strict ? resource_name(translator->strict_policy) : NULL;
}

bool peer_strict_origin(const struct translator *translator, const struct workload_record *workload, uint16_t port,
                        struct origin *ret)
{
    const struct policy_record *own = workload_level(workload);
    for (size_t i = 0; own && i < own->peer->port_count; i++) {
        const struct port_mode *entry = &own->peer->ports[i];
        if (entry->port.port == port) {
            *ret = (struct origin){record_ref(&own->base), .field = entry->field};
            return entry->mode == MTLS_STRICT;
        }
    }
    const struct policy_record *source = strict_source(translator, workload->scope, own);
    if (source)
        *ret = (struct origin){record_ref(&source->base), .field = MODE_FIELD};
    return source != NULL;
}

/* A converted policy is a run of clauses with one match each: all in one rule, or in a rule each. */
struct converted_clause {
    struct policy_match match;
    struct origin origin;
};

struct conversion VECTOR_BODY(struct converted_clause);

/* Says whether the clauses make one rule. They are in Istio's order, which can test for plaintext twice. */
static bool convert(const struct translator *translator, const struct policy_record *record, struct conversion *out)
{
    bool strict = strict_source(translator, record->base.scope, record) != NULL;
    if (!has_exceptions(record, strict))
        return false;
    struct object_ref own = record_ref(&record->base);
    if (record->peer->mode == MTLS_STRICT)
        VECTOR_PUSH(out, (struct converted_clause){plaintext, {own, .field = MODE_FIELD}});
    for (size_t i = 0; i < record->peer->port_count; i++) {
        const struct port_mode *entry = &record->peer->ports[i];
        if ((entry->mode == MTLS_STRICT) == strict)
            continue;
        struct policy_match match = strict ? (struct policy_match){0} : plaintext;
        (strict ? match.none_of : match.any_of)[ATTRIBUTE_DESTINATION_PORT] = (struct policy_values){&entry->port, 1};
        VECTOR_PUSH(out, (struct converted_clause){match, {own, .field = entry->field}});
    }
    const struct policy_record *inherited = strict_source(translator, record->base.scope, NULL);
    if (strict && inherited)
        VECTOR_PUSH(out, (struct converted_clause){plaintext, {record_ref(&inherited->base), .field = MODE_FIELD}});
    return strict;
}

bool peer_converted_origin(const struct translator *translator, const struct policy_record *record,
                           struct policy_position position, struct origin *ret)
{
    AUTO_VECTOR struct conversion clauses = {0};
    bool one_rule = record->enforced && convert(translator, record, &clauses);
    int rule_count = one_rule ? 1 : (int)clauses.len, clause_count = one_rule ? (int)clauses.len : 1;
    if (clauses.len == 0 || position.rule >= rule_count || position.clause >= clause_count || position.match >= 1)
        return false;
    if (position.rule < 0)
        *ret = (struct origin){record_ref(&record->base), .field = "spec"};
    else if (one_rule && position.clause < 0)
        *ret = (struct origin){record_ref(&strict_source(translator, record->base.scope, record)->base),
                               .field = MODE_FIELD};
    else
        *ret = clauses.items[one_rule ? position.clause : position.rule].origin;
    return true;
}

static void encode_denial(const char *namespace, const char *name, const struct conversion *converted, bool one_rule,
                          struct buffer *out)
{
    AUTO_ARENA struct arena scratch = {0};
    struct policy_clause *clauses = ARENA_NEW(&scratch, struct policy_clause, converted->len);
    struct policy_rule *rules = ARENA_NEW(&scratch, struct policy_rule, converted->len);
    for (size_t i = 0; i < converted->len; i++) {
        clauses[i] = (struct policy_clause){&converted->items[i].match, 1};
        rules[i] = (struct policy_rule){&clauses[i], one_rule ? (uint32_t)converted->len : 1};
    }
    struct policy policy = {name,        namespace,      POLICY_SELECTOR,
                            POLICY_DENY, .rules = rules, .rule_count = one_rule ? 1 : (uint32_t)converted->len};
    policy_encode(&policy, out);
}

static bool encode_converted(const struct translator *translator, const void *source, struct buffer *out)
{
    const struct policy_record *record = source;
    AUTO_VECTOR struct conversion clauses = {0};
    bool one_rule = convert(translator, record, &clauses);
    if (clauses.len == 0)
        return false;
    AUTO_FREE char *name = xasprintf(CONVERTED_POLICY_PREFIX "%s", record->base.name);
    encode_denial(record->base.scope->name, name, &clauses, one_rule, out);
    return true;
}

static bool encode_strict(const struct translator *translator, const void *source UNUSED, struct buffer *out)
{
    if (translator->peer_authentication_count == 0)
        return false;
    struct conversion clauses = {&(struct converted_clause){.match = plaintext}, .len = 1};
    encode_denial(translator->settings.root_namespace, STRICT_POLICY_NAME, &clauses, true, out);
    return true;
}

static enum mtls_mode read_mode(const json_t *mtls)
{
    const char *mode = text_or(JSON_TEXT(mtls, "mode"), "UNSET");
    if (text_equal(mode, "UNSET"))
        return MTLS_INHERITED;
    return text_equal(mode, "STRICT") ? MTLS_STRICT : MTLS_PERMISSIVE; /* HBONE cannot be turned off by DISABLE. */
}

static int compare_ports(const void *a, const void *b)
{
    return (int)((const struct port_mode *)a)->port.port - (int)((const struct port_mode *)b)->port.port;
}

static void read_ports(struct arena *arena, json_t *by_port, struct peer_modes *peer)
{
    struct port_mode *ports = ARENA_NEW(arena, struct port_mode, json_object_size(by_port));
    const char *key;
    json_t *mtls;
    json_object_foreach (by_port, key, mtls) {
        uint16_t port;
        if (read_mode(mtls) != MTLS_INHERITED && port_parse(slice_of_text(key), &port))
            ports[peer->port_count++] = (struct port_mode){
                {VALUE_PORT, .port = port}, read_mode(mtls), arena_printf(arena, "spec.portLevelMtls.%s.mode", key)};
    }
    qsort(ports, peer->port_count, sizeof(*ports), compare_ports);
    peer->ports = ports;
}

static bool compile(const struct translator *translator, const json_t *object, const json_t *spec,
                    struct policy_record *record)
{
    bool dry_run = false;
    if (text_parse_bool(object_annotation(object, DRY_RUN_ANNOTATION), &dry_run) && dry_run)
        record_note(&record->base, NOTICE_IGNORED, "metadata.annotations." DRY_RUN_ANNOTATION,
                    "only an AuthorizationPolicy can be a dry run, so this is enforced");
    if (record->selector.count > 0 && cluster_is_root(translator, record->base.scope)) {
        record_note(&record->base, NOTICE_NOT_ENFORCED, "spec.selector",
                    "in the root namespace, a PeerAuthentication with a selector has no effect");
        return true;
    }
    struct peer_modes *peer = ARENA_NEW(&record->base.arena, struct peer_modes, 1);
    /* With its selector lost, a stand-in could otherwise be displaced by one that it was to refine. */
    peer->created_ms = record->valid ? object_created_ms(object) : INT64_MIN;
    peer->mode = read_mode(JSON_AT(spec, "mtls"));
    read_ports(&record->base.arena, JSON_AT(spec, "portLevelMtls"), peer);
    record->peer = peer;
    record->enforced = true;
    return true;
}

static struct error *peer_read(const struct translator *translator, struct scope *scope, const json_t *object,
                               void *old, void **ret_record)
{
    static const struct policy_kind kind = {KIND_PEER_AUTHENTICATION, compile, peer_stand_in};
    return policy_record_read(&kind, translator, scope, object, old, ret_record);
}

static bool is_namespace_wide(const struct policy_record *record)
{
    return record && record->enforced && record->selector.count == 0;
}

static void touch_inheritors(const struct scope *scope)
{
    cluster_touch_scope(scope);
    MAP_FOR_EACH (struct policy_record, record, &scope->records[KIND_PEER_AUTHENTICATION])
        resource_touch(record->resource);
}

static char *default_topic(const struct scope *scope)
{
    return object_ref_key((struct object_ref){KIND_PEER_AUTHENTICATION, scope->name, ""});
}

static void choose_default(struct translator *translator, struct scope *scope)
{
    AUTO_FREE char *topic = default_topic(scope);
    ledger_notify(translator->ledger, topic);
    enum mtls_mode before = mode_of(scope->peer_default);
    scope->peer_default = NULL;
    MAP_FOR_EACH (struct policy_record, record, &scope->records[KIND_PEER_AUTHENTICATION]) {
        if (is_namespace_wide(record))
            scope->peer_default = older(scope->peer_default, record);
    }
    if (mode_of(scope->peer_default) == before)
        return;
    if (!cluster_is_root(translator, scope)) {
        touch_inheritors(scope);
        return;
    }
    MAP_FOR_EACH (struct scope, each, &translator->scopes)
        touch_inheritors(each);
}

static void peer_replace(struct translator *translator, struct scope *scope, void *old_record, void *fresh_record)
{
    struct policy_record *old = old_record, *fresh = fresh_record;
    AUTO_FREE char *strict_key = xasprintf("%s/" STRICT_POLICY_NAME, translator->settings.root_namespace);
    translator->strict_policy =
        ledger_claim(translator->ledger, TRANSLATED_POLICY, strict_key, encode_strict, translator);
    if (fresh && fresh->enforced) {
        translator->peer_authentication_count++;
        AUTO_FREE char *key = xasprintf("%s/" CONVERTED_POLICY_PREFIX "%s", scope->name, fresh->base.name);
        fresh->resource = ledger_claim(translator->ledger, TRANSLATED_POLICY, key, encode_converted, fresh);
        label_index_file(&scope->labels, &fresh->selector);
        cluster_touch_selected(scope, &fresh->selector);
    }
    if (old && old->enforced) {
        translator->peer_authentication_count--;
        resource_release(old->resource, old);
        label_index_unfile(&scope->labels, &old->selector);
        cluster_touch_selected(scope, &old->selector);
    }
    if (is_namespace_wide(old) || is_namespace_wide(fresh))
        choose_default(translator, scope);
    if (old)
        policy_record_free(old);
}

void peer_notices(const struct policy_record *record, const struct workload_record *workload, notice_fn *visit,
                  void *context)
{
    policy_record_notices(record, visit, context);
    const struct policy_record *winner = record->base.scope->peer_default;
    if (record->selector.count > 0)
        winner = workload ? workload_level(workload) : NULL;
    if (!record->enforced || !winner || winner == record)
        return;
    AUTO_FREE char *text = xasprintf("only the oldest policy at each level counts, and that is %s", winner->base.name);
    visit(context, &(struct notice){record_ref(&record->base), NOTICE_NOT_ENFORCED, "spec", text});
}

static void own_notices(const struct translator *translator, const void *source, notice_fn *visit, void *context)
{
    const struct policy_record *record = source;
    if (is_namespace_wide(record)) {
        AUTO_FREE char *topic = default_topic(record->base.scope);
        ledger_depend(translator->ledger, topic);
    }
    peer_notices(record, NULL, visit, context);
}

const struct reader_of_kind peer_reader = {
    .read = peer_read,
    .name = record_name,
    .replace = peer_replace,
    .notices = own_notices,
    .conditions = conditions_add_warning,
};
