/* Policies, to and from istio.security.Authorization. */
#include "mesh/codec/fields.h"
#include "proto/security.pb-c.h"

/* Calls `list(type, field, values)` for each of the twelve lists of a match. */
#define EACH_LIST(list, match)                                                                                         \
    do {                                                                                                               \
        list(patterns, namespaces, (match)->any_of[ATTRIBUTE_NAMESPACE]);                                              \
        list(patterns, not_namespaces, (match)->none_of[ATTRIBUTE_NAMESPACE]);                                         \
        list(patterns, principals, (match)->any_of[ATTRIBUTE_PRINCIPAL]);                                              \
        list(patterns, not_principals, (match)->none_of[ATTRIBUTE_PRINCIPAL]);                                         \
        list(ranges, source_ips, (match)->any_of[ATTRIBUTE_SOURCE_IP]);                                                \
        list(ranges, not_source_ips, (match)->none_of[ATTRIBUTE_SOURCE_IP]);                                           \
        list(ranges, destination_ips, (match)->any_of[ATTRIBUTE_DESTINATION_IP]);                                      \
        list(ranges, not_destination_ips, (match)->none_of[ATTRIBUTE_DESTINATION_IP]);                                 \
        list(ports, destination_ports, (match)->any_of[ATTRIBUTE_DESTINATION_PORT]);                                   \
        list(ports, not_destination_ports, (match)->none_of[ATTRIBUTE_DESTINATION_PORT]);                              \
        list(accounts, service_accounts, (match)->any_of[ATTRIBUTE_SERVICE_ACCOUNT]);                                  \
        list(accounts, not_service_accounts, (match)->none_of[ATTRIBUTE_SERVICE_ACCOUNT]);                             \
    } while (0)

/* In the decoders, a value that is left zeroed is VALUE_MALFORMED. */

static void decode_patterns(struct decoder *decoder, Security__Pattern *const *in, size_t count,
                            struct policy_value *out)
{
    for (size_t i = 0; i < count; i++) {
        if (in[i]->kind_case == SECURITY__PATTERN__KIND_EXACT)
            out[i] = (struct policy_value){VALUE_EXACT, .text = decode_text(decoder, "exact", in[i]->exact)};
        else if (in[i]->kind_case == SECURITY__PATTERN__KIND_PREFIX)
            out[i] = (struct policy_value){VALUE_PREFIX, .text = decode_text(decoder, "prefix", in[i]->prefix)};
        else if (in[i]->kind_case == SECURITY__PATTERN__KIND_SUFFIX)
            out[i] = (struct policy_value){VALUE_SUFFIX, .text = decode_text(decoder, "suffix", in[i]->suffix)};
        else if (in[i]->kind_case == SECURITY__PATTERN__KIND_PRESENCE)
            out[i].kind = VALUE_PRESENT;
    }
}

static void decode_ranges(struct decoder *decoder UNUSED, Security__Range *const *in, size_t count,
                          struct policy_value *out)
{
    for (size_t i = 0; i < count; i++) {
        struct ip_addr ip;
        if (ip_addr_from_bytes(message_slice(in[i]->address), &ip) && in[i]->length <= ip.len * 8U)
            out[i] = (struct policy_value){VALUE_RANGE, .range = {ip, (uint8_t)in[i]->length}};
    }
}

static void decode_ports(struct decoder *decoder UNUSED, const uint32_t *in, size_t count, struct policy_value *out)
{
    for (size_t i = 0; i < count; i++) {
        if (in[i] <= UINT16_MAX)
            out[i] = (struct policy_value){VALUE_PORT, .port = in[i]};
    }
}

static void decode_accounts(struct decoder *decoder, Security__Account *const *in, size_t count,
                            struct policy_value *out)
{
    for (size_t i = 0; i < count; i++) {
        if (in[i]->ns.len == 0 && in[i]->name.len == 0)
            continue;
        out[i].kind = VALUE_ACCOUNT;
        out[i].account.namespace = decode_text(decoder, "service_accounts", in[i]->ns);
        out[i].account.name = decode_text(decoder, "service_accounts", in[i]->name);
    }
}

static struct policy_value *new_values(struct decoder *decoder, size_t count, struct policy_values *values)
{
    struct policy_value *items = ARENA_NEW(&decoder->arena, struct policy_value, count);
    *values = (struct policy_values){items, count};
    return items;
}

static void decode_match(struct decoder *decoder, const Security__Match *in, struct policy_match *out)
{
#define DECODE(type, field, values)                                                                                    \
    decode_##type(decoder, in->field, in->n_##field, new_values(decoder, in->n_##field, &(values)))
    EACH_LIST(DECODE, out);
}

static struct policy_rule decode_rule(struct decoder *decoder, const Security__Rule *in)
{
    struct policy_clause *clauses = ARENA_NEW(&decoder->arena, struct policy_clause, in->n_clauses);
    for (size_t i = 0; i < in->n_clauses; i++) {
        const Security__Clause *clause = in->clauses[i];
        struct policy_match *matches = ARENA_NEW(&decoder->arena, struct policy_match, clause->n_matches);
        for (size_t j = 0; j < clause->n_matches; j++)
            decode_match(decoder, clause->matches[j], &matches[j]);
        clauses[i] = (struct policy_clause){matches, clause->n_matches};
    }
    return (struct policy_rule){clauses, in->n_clauses};
}

struct error *policy_decode(struct slice bytes, const char *version, const struct policy **ret)
{
    AUTO_DECODER struct decoder decoder = {0};
    const Security__Authorization *in = decoder_unpack(&decoder, &security__authorization__descriptor, bytes);
    if (!in)
        return TAKE_PTR(decoder.error);
    struct policy_rule *rules = ARENA_NEW(&decoder.arena, struct policy_rule, in->n_rules);
    for (size_t i = 0; i < in->n_rules; i++)
        rules[i] = decode_rule(&decoder, in->rules[i]);
    struct policy draft = {
        .name = decode_text(&decoder, "name", in->name),
        .namespace = decode_text(&decoder, "namespace", in->ns),
        .scope = decode_at_most(&decoder, "scope", in->scope, POLICY_SELECTOR),
        .action = decode_at_most(&decoder, "action", in->action, POLICY_DENY),
        .dry_run = in->dry_run,
        .rules = rules,
        .rule_count = in->n_rules,
        .version = version,
    };
    if (!decoder.error)
        *ret = policy_seal(&draft);
    return TAKE_PTR(decoder.error);
}

const struct policy *policy_stand_in(const char *key, struct slice bytes, const char *own_namespace)
{
    AUTO_DECODER struct decoder decoder = {0};
    const Security__AuthorizationHead *head =
        bytes.len > 0 ? decoder_unpack(&decoder, &security__authorization_head__descriptor, bytes) : NULL;
    struct slice name = slice_of_text(key), namespace = {0};
    slice_take_until(&name, '/', &namespace);
    bool may_be_root = namespace.len == 0 || slice_is(namespace, "istio-system") || slice_is(namespace, own_namespace);
    enum policy_scope widest = may_be_root ? POLICY_GLOBAL : POLICY_NAMESPACE;
    bool allows = head && head->action == POLICY_ALLOW;
    return policy_seal(&(struct policy){
        .name = arena_dup(&decoder.arena, name),
        .namespace = arena_dup(&decoder.arena, namespace),
        .scope = head && head->scope <= POLICY_SELECTOR ? (enum policy_scope)head->scope : widest,
        .action = allows ? POLICY_ALLOW : POLICY_DENY,
        .dry_run = head && head->dry_run,
        .rules = &(struct policy_rule){0}, /* It matches everything. */
        .rule_count = allows ? 0 : 1,
        .version = MESH_STAND_IN_VERSION,
    });
}

/* The encoders write a malformed value in a form that decodes as one. */

static Security__Pattern **encode_patterns(struct arena *arena, struct policy_values values)
{
    Security__Pattern **out = encoder_messages(arena, &security__pattern__descriptor, values.count);
    for (size_t i = 0; i < values.count; i++) {
        const struct policy_value *value = &values.items[i];
        if (value->kind == VALUE_EXACT) {
            out[i]->kind_case = SECURITY__PATTERN__KIND_EXACT;
            out[i]->exact = encode_text(value->text);
        } else if (value->kind == VALUE_PREFIX) {
            out[i]->kind_case = SECURITY__PATTERN__KIND_PREFIX;
            out[i]->prefix = encode_text(value->text);
        } else if (value->kind == VALUE_SUFFIX) {
            out[i]->kind_case = SECURITY__PATTERN__KIND_SUFFIX;
            out[i]->suffix = encode_text(value->text);
        } else if (value->kind == VALUE_PRESENT) {
            out[i]->kind_case = SECURITY__PATTERN__KIND_PRESENCE;
            out[i]->presence = message_new(arena, &security__empty__descriptor);
        }
    }
    return out;
}

static Security__Range **encode_ranges(struct arena *arena, struct policy_values values)
{
    Security__Range **out = encoder_messages(arena, &security__range__descriptor, values.count);
    for (size_t i = 0; i < values.count; i++) {
        if (values.items[i].kind == VALUE_RANGE) {
            out[i]->address = encode_ip(&values.items[i].range.addr);
            out[i]->length = values.items[i].range.prefix_len;
        }
    }
    return out;
}

static uint32_t *encode_ports(struct arena *arena, struct policy_values values)
{
    uint32_t *out = ARENA_NEW(arena, uint32_t, values.count);
    for (size_t i = 0; i < values.count; i++)
        out[i] = values.items[i].kind == VALUE_PORT ? values.items[i].port : UINT16_MAX + 1;
    return out;
}

static Security__Account **encode_accounts(struct arena *arena, struct policy_values values)
{
    Security__Account **out = encoder_messages(arena, &security__account__descriptor, values.count);
    for (size_t i = 0; i < values.count; i++) {
        if (values.items[i].kind == VALUE_ACCOUNT) {
            out[i]->ns = encode_text(values.items[i].account.namespace);
            out[i]->name = encode_text(values.items[i].account.name);
        }
    }
    return out;
}

static void encode_match(struct arena *arena, const struct policy_match *match, Security__Match *out)
{
#define ENCODE(type, field, values) (out->n_##field = (values).count, out->field = encode_##type(arena, values))
    EACH_LIST(ENCODE, match);
}

static void encode_rule(struct arena *arena, const struct policy_rule *rule, Security__Rule *out)
{
    out->n_clauses = rule->clause_count;
    out->clauses = encoder_messages(arena, &security__clause__descriptor, out->n_clauses);
    for (size_t i = 0; i < out->n_clauses; i++) {
        Security__Clause *clause = out->clauses[i];
        clause->n_matches = rule->clauses[i].match_count;
        clause->matches = encoder_messages(arena, &security__match__descriptor, clause->n_matches);
        for (size_t j = 0; j < clause->n_matches; j++)
            encode_match(arena, &rule->clauses[i].matches[j], clause->matches[j]);
    }
}

void policy_encode(const struct policy *policy, struct buffer *out)
{
    AUTO(policy_release) const struct policy *sealed = policy_seal(policy);
    AUTO_ARENA struct arena arena = {0};
    Security__Authorization message = SECURITY__AUTHORIZATION__INIT;
    message.name = encode_text(sealed->name);
    message.ns = encode_text(sealed->namespace);
    message.scope = sealed->scope;
    message.action = sealed->action;
    message.dry_run = sealed->dry_run;
    message.n_rules = sealed->rule_count;
    message.rules = encoder_messages(&arena, &security__rule__descriptor, message.n_rules);
    for (size_t i = 0; i < message.n_rules; i++)
        encode_rule(&arena, &sealed->rules[i], message.rules[i]);
    message_add_packed(out, &message.base);
}
