#include "translate/policy/rules.h"

#include "mesh/codec.h"

/* What the proxy can see of a connection. Every other field and condition needs HTTP. */
static const struct field {
    const char *any_of;
    const char *none_of;
    const char *condition;
    enum policy_attribute attribute;
    bool trust_domain; /* The wire format has none, but it is how a principal starts. */
} fields[] = {
    {"principals", "notPrincipals", "source.principal", ATTRIBUTE_PRINCIPAL, false},
    {"namespaces", "notNamespaces", "source.namespace", ATTRIBUTE_NAMESPACE, false},
    {"serviceAccounts", "notServiceAccounts", "source.serviceAccount", ATTRIBUTE_SERVICE_ACCOUNT, false},
    {"trustDomains", "notTrustDomains", "source.trustDomain", ATTRIBUTE_PRINCIPAL, true},
    {"ipBlocks", "notIpBlocks", "source.ip", ATTRIBUTE_SOURCE_IP, false},
    {"ports", "notPorts", "destination.port", ATTRIBUTE_DESTINATION_PORT, false},
    {NULL, NULL, "destination.ip", ATTRIBUTE_DESTINATION_IP, false},
};

/* A source, an operation or a condition. */
struct item {
    const char *path;
    struct policy_match match;
    struct policy_values trust_domains; /* If it has principals too, which one match cannot combine with them. */
    const char *http_path;              /* Of its first field that needs HTTP, or NULL. */
    bool only_trust_domains[2];         /* Of each list of principals. */
    bool enforceable;                   /* It has some other field. */
};

/* `from`, `to` or one condition: any of its items must match. */
struct section {
    const char *path;
    struct item *items;
    size_t count;
};

struct sections VECTOR_BODY(struct section);

struct compiler {
    struct policy_record *record;
    struct arena *arena;
    const struct policy *policy;
    VECTOR(struct policy_rule) rules;
    VECTOR(struct provenance) origins;
    size_t encoded_size;
    bool strict;
};

static struct policy_value text_value(struct arena *arena, enum policy_value_kind kind, struct slice text)
{
    return (struct policy_value){kind, .text = arena_dup(arena, text)};
}

static struct policy_value read_pattern(struct arena *arena, struct slice text)
{
    if (slice_take_prefix(&text, "*"))
        return text_value(arena, text.len > 0 ? VALUE_SUFFIX : VALUE_PRESENT, text);
    bool is_prefix = slice_take_suffix(&text, "*");
    return text_value(arena, is_prefix ? VALUE_PREFIX : VALUE_EXACT, text);
}

static struct policy_value read_trust_domain(struct compiler *compiler, const char *path, struct slice text,
                                             bool negated)
{
    struct policy_value value = read_pattern(compiler->arena, text);
    if (value.kind == VALUE_EXACT)
        return (struct policy_value){VALUE_PREFIX, .text = arena_printf(compiler->arena, "%s/", value.text)};
    if (value.kind != VALUE_SUFFIX)
        return value;
    /* The end of a trust domain is in the middle of a principal. As an exact value, the pattern matches none. */
    bool matches_all = (compiler->policy->action == POLICY_DENY) != negated;
    record_note(&compiler->record->base, NOTICE_APPROXIMATED, path,
                matches_all ? "the proxy cannot match the end of a trust domain, so this counts as every one"
                            : "the proxy cannot match the end of a trust domain, so this counts as none");
    return text_value(compiler->arena, matches_all ? VALUE_PRESENT : VALUE_EXACT, text);
}

static struct policy_value read_value(struct compiler *compiler, enum policy_attribute attribute, struct slice text)
{
    struct policy_value value = {.kind = VALUE_MALFORMED};
    struct slice namespace = slice_of_text(compiler->policy->namespace);
    uint64_t port;
    switch (attribute) {
    case ATTRIBUTE_NAMESPACE:
    case ATTRIBUTE_PRINCIPAL:
        return read_pattern(compiler->arena, text);
    case ATTRIBUTE_SOURCE_IP:
    case ATTRIBUTE_DESTINATION_IP:
        if (ip_range_parse(text, &value.range))
            value.kind = VALUE_RANGE;
        break;
    case ATTRIBUTE_DESTINATION_PORT:
        if (slice_parse_uint(text, UINT16_MAX, &port))
            value = (struct policy_value){VALUE_PORT, .port = (uint32_t)port};
        break;
    case ATTRIBUTE_SERVICE_ACCOUNT:
        slice_take_until(&text, '/', &namespace);
        value = (struct policy_value){
            VALUE_ACCOUNT, .account = {arena_dup(compiler->arena, namespace), arena_dup(compiler->arena, text)}};
        break;
    }
    return value;
}

/* Istio accepts these, and a DENY that holds one lets through what it was meant to stop. */
static void check_can_match(struct compiler *compiler, const char *path, struct slice text)
{
    const char *problem = NULL;
    slice_take_prefix(&text, "*");
    if (slice_starts_with(text, SPIFFE_SCHEME))
        problem = "a value that starts with " SPIFFE_SCHEME " matches no peer; leave that part out";
    for (uint8_t byte; slice_take_u8(&text, &byte);) {
        if (byte <= ' ' || byte > '~' || byte == ',' || (byte == '*' && text.len > 0))
            problem = "a value that holds a space, a comma, an inner '*' or anything but ASCII matches no peer";
    }
    if (problem)
        record_note(&compiler->record->base, NOTICE_NEVER_MATCHES, path, problem);
}

static void add_values(struct compiler *compiler, struct item *item, const struct field *field, bool negated,
                       const json_t *texts)
{
    if (json_array_size(texts) == 0)
        return;
    struct policy_values *list = &(negated ? item->match.none_of : item->match.any_of)[field->attribute];
    if (field->trust_domain && list->count == 0)
        item->only_trust_domains[negated] = true;
    if (!negated && list->count > 0)
        list = &item->trust_domains;
    struct policy_value *values = ARENA_NEW(compiler->arena, struct policy_value, list->count + json_array_size(texts));
    for (uint32_t i = 0; i < list->count; i++)
        values[i] = list->items[i];
    list->items = values;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        struct slice text = slice_of_text(json_text(json_array_get(texts, i)));
        check_can_match(compiler, item->path, text);
        values[list->count++] = field->trust_domain ? read_trust_domain(compiler, item->path, text, negated)
                                                    : read_value(compiler, field->attribute, text);
    }
    item->enforceable = true;
}

bool rules_field_needs_http(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (text_equal(name, fields[i].any_of) || text_equal(name, fields[i].none_of))
            return false;
    }
    return true;
}

static void read_item(struct compiler *compiler, json_t *json, struct item *item)
{
    for (const struct field *field = fields; field < fields + ARRAY_LEN(fields); field++) {
        add_values(compiler, item, field, false, json_object_get(json, field->any_of));
        add_values(compiler, item, field, true, json_object_get(json, field->none_of));
    }
    const char *name;
    json_t *values;
    json_object_foreach (json, name, values) {
        if (!item->http_path && json_array_size(values) > 0 && rules_field_needs_http(name))
            item->http_path = arena_printf(compiler->arena, "%s.%s", item->path, name);
    }
}

static struct section section_new(struct compiler *compiler, const char *path, size_t count)
{
    return (struct section){path, ARENA_NEW(compiler->arena, struct item, count), count};
}

static void read_list(struct compiler *compiler, const json_t *rule, const char *rule_path, const char *list_name,
                      const char *item_name, struct sections *out)
{
    const json_t *list = JSON_AT(rule, list_name);
    if (json_array_size(list) == 0)
        return;
    struct section section =
        section_new(compiler, arena_printf(compiler->arena, "%s.%s", rule_path, list_name), json_array_size(list));
    for (size_t i = 0; i < section.count; i++) {
        section.items[i].path = arena_printf(compiler->arena, "%s[%zu].%s", section.path, i, item_name);
        read_item(compiler, JSON_AT(json_array_get(list, i), item_name), &section.items[i]);
    }
    VECTOR_PUSH(out, section);
}

static struct section read_condition(struct compiler *compiler, const json_t *condition, const char *path)
{
    struct section section = section_new(compiler, path, 1);
    struct item *item = section.items;
    item->path = path;
    for (const struct field *field = fields; field < fields + ARRAY_LEN(fields); field++) {
        if (text_equal(JSON_TEXT(condition, "key"), field->condition)) {
            add_values(compiler, item, field, false, JSON_AT(condition, "values"));
            add_values(compiler, item, field, true, JSON_AT(condition, "notValues"));
        }
    }
    if (!item->enforceable)
        item->http_path = arena_printf(compiler->arena, "%s.key", path);
    return section;
}

/* Fails, with a notice, if the rule needs HTTP, which keeps it from allowing anything. */
static bool check_allow(struct compiler *compiler, const struct sections *sections)
{
    VECTOR_FOR_EACH (section, sections) {
        for (const struct item *item = section->items; item < section->items + section->count; item++) {
            if (!item->http_path)
                continue;
            record_note(&compiler->record->base, NOTICE_HTTP_IN_ALLOW, item->http_path,
                        "only a waypoint can match this, so the rule allows nothing");
            return false;
        }
    }
    return true;
}

static bool is_enforceable(const struct section *section)
{
    for (size_t i = 0; i < section->count; i++) {
        if (section->items[i].enforceable)
            return true;
    }
    return false;
}

static const struct item *find_http_only(const struct section *section)
{
    for (size_t i = 0; i < section->count; i++) {
        if (!section->items[i].enforceable)
            return &section->items[i];
    }
    return NULL;
}

/* For strictPolicy: any connection could carry the request that is to be denied, so such a section always matches. */
static void drop_http_only(struct compiler *compiler, struct sections *sections)
{
    size_t kept = 0;
    VECTOR_FOR_EACH (section, sections) {
        const struct item *item = find_http_only(section);
        if (item)
            record_note(&compiler->record->base, NOTICE_HTTP_IN_DENY, item->http_path,
                        "only a waypoint can match this, so strictPolicy takes it to match every connection");
        else
            sections->items[kept++] = *section;
    }
    sections->len = kept;
}

/* As in Istio, a DENY loses its HTTP fields, and an item that has no other never matches. */
static void check_deny(struct compiler *compiler, struct sections *sections)
{
    if (compiler->strict)
        drop_http_only(compiler, sections);
    VECTOR_FOR_EACH (section, sections) {
        if (!is_enforceable(section)) {
            record_note(&compiler->record->base, NOTICE_HTTP_ONLY_DENY, section->items[0].http_path,
                        "only a waypoint can match this, so the rule denies nothing");
            return;
        }
    }
    VECTOR_FOR_EACH (section, sections) {
        for (const struct item *item = section->items; item < section->items + section->count; item++) {
            if (item->http_path && item->enforceable)
                record_note(&compiler->record->base, NOTICE_HTTP_IN_DENY, item->http_path,
                            "only a waypoint can match this, so all that the other fields match is denied");
            else if (item->http_path)
                record_note(&compiler->record->base, NOTICE_HTTP_ONLY_DENY, item->http_path,
                            "only a waypoint can match this, so this item of the rule denies nothing");
        }
    }
}

/* One rule of the wire format, in which each section is a clause. */
static bool add_rule(struct compiler *compiler, const char *path, const struct sections *sections)
{
    struct policy_clause *clauses = ARENA_NEW(compiler->arena, struct policy_clause, sections->len);
    struct provenance *clause_origins = ARENA_NEW(compiler->arena, struct provenance, sections->len);
    for (size_t i = 0; i < sections->len; i++) {
        const struct section *section = &sections->items[i];
        struct policy_match *matches = ARENA_NEW(compiler->arena, struct policy_match, section->count);
        struct provenance *origins = ARENA_NEW(compiler->arena, struct provenance, section->count);
        for (size_t j = 0; j < section->count; j++) {
            matches[j] = section->items[j].match;
            origins[j].field = section->items[j].path;
            memcpy(origins[j].trust_domains, section->items[j].only_trust_domains, sizeof(origins[j].trust_domains));
        }
        clauses[i] = (struct policy_clause){matches, (uint32_t)section->count};
        clause_origins[i] = (struct provenance){section->path, origins, .part_count = (uint32_t)section->count};
    }
    struct policy_rule rule = {clauses, (uint32_t)sections->len};
    VECTOR_PUSH(&compiler->rules, rule);
    VECTOR_PUSH(&compiler->origins, (struct provenance){path, clause_origins, .part_count = (uint32_t)sections->len});

    /* The names that each of these repeats outweigh the framing of the whole. */
    struct policy alone = *compiler->policy;
    alone.rules = &rule;
    alone.rule_count = 1;
    AUTO_BUFFER struct buffer encoding = {0};
    policy_encode(&alone, &encoding);
    compiler->encoded_size += encoding.len;
    return compiler->encoded_size <= MESH_MAX_RESOURCE_SIZE;
}

/* A source with both principals and trust domains needs two clauses, and so a rule to itself. */
static bool add_rule_for_source(struct compiler *compiler, const char *path, const struct sections *sections,
                                const struct section *from, struct item *source)
{
    struct item domains = {.path = source->path,
                           .match.any_of[ATTRIBUTE_PRINCIPAL] = source->trust_domains,
                           .only_trust_domains[false] = true};
    AUTO_VECTOR struct sections narrowed = {0};
    VECTOR_FOR_EACH (section, sections)
        VECTOR_PUSH(&narrowed, section == from ? (struct section){from->path, source, 1} : *section);
    VECTOR_PUSH(&narrowed, (struct section){from->path, &domains, 1});
    return add_rule(compiler, path, &narrowed);
}

static bool add_rules(struct compiler *compiler, const char *path, struct sections *sections)
{
    VECTOR_FOR_EACH (section, sections) {
        size_t kept = 0;
        for (struct item *item = section->items; item < section->items + section->count; item++) {
            if (item->trust_domains.count == 0)
                section->items[kept++] = *item;
            else if (!add_rule_for_source(compiler, path, sections, section, item))
                return false;
        }
        section->count = kept;
        if (kept == 0) /* A clause without matches would match everything. */
            return true;
    }
    return add_rule(compiler, path, sections);
}

static bool compile_rule(struct compiler *compiler, const json_t *rule, size_t index)
{
    const char *path = arena_printf(compiler->arena, "spec.rules[%zu]", index);
    AUTO_VECTOR struct sections sections = {0};
    read_list(compiler, rule, path, "to", "operation", &sections);
    read_list(compiler, rule, path, "from", "source", &sections);
    JSON_FOR_EACH (condition, JSON_AT(rule, "when")) {
        if (json_is_null(condition))
            continue;
        const char *condition_path = arena_printf(compiler->arena, "%s.when[%zu]", path, condition_index);
        VECTOR_PUSH(&sections, read_condition(compiler, condition, condition_path));
    }
    if (compiler->policy->action == POLICY_DENY)
        check_deny(compiler, &sections);
    else if (!check_allow(compiler, &sections))
        return true;
    return add_rules(compiler, path, &sections);
}

bool rules_compile(const struct translator *translator, struct policy_record *record, const json_t *rules,
                   struct policy *policy, struct provenance *ret_provenance)
{
    struct compiler compiler = {.record = record,
                                .arena = &record->base.arena,
                                .policy = policy,
                                .strict = translator->settings.config->strict_policy};
    bool fits = true;
    for (size_t i = 0; fits && i < json_array_size(rules); i++)
        fits = json_is_null(json_array_get(rules, i)) || compile_rule(&compiler, json_array_get(rules, i), i);
    policy->rules = ARENA_COPY(&record->base.arena, compiler.rules.items, compiler.rules.len);
    policy->rule_count = (uint32_t)compiler.rules.len;
    *ret_provenance =
        (struct provenance){"spec", ARENA_COPY(&record->base.arena, compiler.origins.items, compiler.origins.len),
                            .part_count = policy->rule_count};
    VECTOR_DONE(&compiler.rules);
    VECTOR_DONE(&compiler.origins);
    return fits;
}
