/* AuthorizationPolicy and PeerAuthentication. Nothing unknown passes: a field that was dropped would widen a policy. */
#include "base/address.h"
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"

/* The limits of Istio's CRDs. */
enum { MAX_RULES = 512, MAX_SOURCES = 512, MAX_ACCOUNTS = 16, MAX_ACCOUNT_LEN = 320, MAX_TARGETS = 16 };

static const char *format_selector_value(const char *text)
{
    return strchr(text, '*') ? "must not hold a wildcard" : format_label_value(text);
}

static const struct schema workload_selector = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("matchLabels", SCHEMA(.type = SCHEMA_MAP, .format = format_label_key,
                                                    .items = STRING_AS(format_selector_value)))),
};

static const char *format_port(const char *text)
{
    uint64_t port;
    return slice_parse_uint(slice_of_text(text), UINT16_MAX, &port) ? NULL : "is not a port number";
}

static const char *format_account(const char *text)
{
    struct slice name = slice_of_text(text), namespace;
    bool has_namespace = slice_take_until(&name, '/', &namespace);
    if (name.len == 0 || slice_contains(name, '/') || (has_namespace && namespace.len == 0) ||
        strlen(text) > MAX_ACCOUNT_LEN)
        return "must be ACCOUNT or NAMESPACE/ACCOUNT";
    return strchr(text, '*') ? "must not hold a wildcard" : NULL;
}

static const char *format_trust_domain(const char *text)
{
    struct slice name = slice_of_text(text);
    if (!slice_take_prefix(&name, "*"))
        slice_take_suffix(&name, "*");
    if (slice_contains(name, '*') || slice_contains(name, '/'))
        return "must be a trust domain, with at most one '*', at an end";
    return format_not_empty(text);
}

static const struct schema patterns = {.type = SCHEMA_LIST, .items = STRING_AS(format_not_empty)};
static const struct schema ranges = {.type = SCHEMA_LIST, .items = STRING_AS(format_ip_range)};
static const struct schema ports = {.type = SCHEMA_LIST, .items = STRING_AS(format_port)};
static const struct schema accounts = {.type = SCHEMA_LIST, .items = STRING_AS(format_account), .max = MAX_ACCOUNTS};
static const struct schema trust_domains = {.type = SCHEMA_LIST, .items = STRING_AS(format_trust_domain)};

static bool has_items(const json_t *record, const char *field)
{
    return json_array_size(json_object_get(record, field)) > 0;
}

static bool has_any_items(const json_t *record)
{
    const char *field;
    json_t *list;
    json_object_foreach ((json_t *)record, field, list) {
        if (json_array_size(list) > 0)
            return true;
    }
    return false;
}

static bool check_has_values(struct checker *checker, const json_t *record)
{
    return has_any_items(record) || checker_fail(checker, "", "must have a field with at least one value");
}

static bool check_source(struct checker *checker, const json_t *source)
{
    if ((has_items(source, "serviceAccounts") || has_items(source, "notServiceAccounts")) &&
        (has_items(source, "principals") || has_items(source, "notPrincipals") || has_items(source, "namespaces") ||
         has_items(source, "notNamespaces")))
        return checker_fail(checker, "", "cannot have service accounts beside principals or namespaces");
    return check_has_values(checker, source);
}

#define BOTH(name, negated_name, schema) OPTIONAL(name, schema), OPTIONAL(negated_name, schema)

static const struct schema source = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(BOTH("principals", "notPrincipals", &patterns), BOTH("namespaces", "notNamespaces", &patterns),
                     BOTH("serviceAccounts", "notServiceAccounts", &accounts), BOTH("ipBlocks", "notIpBlocks", &ranges),
                     BOTH("trustDomains", "notTrustDomains", &trust_domains),
                     BOTH("remoteIpBlocks", "notRemoteIpBlocks", &ranges),
                     BOTH("requestPrincipals", "notRequestPrincipals", &patterns)),
    .check = check_source,
};

static const struct schema operation = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(BOTH("ports", "notPorts", &ports), BOTH("hosts", "notHosts", &patterns),
                     BOTH("methods", "notMethods", &patterns), BOTH("paths", "notPaths", &patterns)),
    .check = check_has_values,
};

static bool is_subscripted(const char *key, const char *prefix)
{
    struct slice subscript = slice_of_text(key), name;
    return slice_take_until(&subscript, '[', &name) && slice_take_suffix(&subscript, "]") && subscript.len > 0 &&
           (slice_ends_with(slice_of_text(prefix), ".") ? slice_starts_with(name, prefix) : slice_is(name, prefix));
}

/* NULL for a key that Istio does not define. */
static const struct schema *condition_values(const char *key)
{
    static const struct {
        const char *keys;
        const struct schema *values;
    } groups[] = {
        {"source.ip remote.ip destination.ip", &ranges},
        {"destination.port", &ports},
        {"source.serviceAccount", &accounts},
        {"source.trustDomain", &trust_domains},
        {"source.namespace source.principal connection.sni", &patterns},
        {"request.auth.principal request.auth.audiences request.auth.presenter", &patterns},
    };
    for (size_t i = 0; i < ARRAY_LEN(groups); i++) {
        if (words_include(groups[i].keys, key))
            return groups[i].values;
    }
    bool subscripted = is_subscripted(key, "request.headers") || is_subscripted(key, "request.auth.claims") ||
                       is_subscripted(key, "experimental.envoy.filters.");
    return subscripted ? &patterns : NULL;
}

static bool check_condition(struct checker *checker, const json_t *condition)
{
    const char *key = JSON_TEXT(condition, "key");
    const struct schema *schema = condition_values(key);
    if (!schema)
        return checker_fail(checker, "key", "\"%.100s\" is not a condition that Istio defines", key);
    const json_t *values = JSON_AT(condition, "values"), *not_values = JSON_AT(condition, "notValues");
    return (!values || checker_visit(checker, "values", schema, values)) &&
           (!not_values || checker_visit(checker, "notValues", schema, not_values)) &&
           (has_any_items(condition) || checker_fail(checker, "", "needs values or notValues"));
}

static const struct schema condition = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("key", &string_schema), BOTH("values", "notValues", &any_schema)),
    .check = check_condition,
};

static bool check_rule(struct checker *checker, const json_t *rule)
{
    return json_object_size(rule) == 0 || has_any_items(rule) ||
           checker_fail(checker, "when", "is empty, so the rule would match everything; if that is meant, write {}");
}

static const struct schema from = {.type = SCHEMA_RECORD, .fields = FIELDS(REQUIRED("source", &source))};
static const struct schema to = {.type = SCHEMA_RECORD, .fields = FIELDS(REQUIRED("operation", &operation))};

static const struct schema rule = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(NOT_NULL("from", SCHEMA(.type = SCHEMA_LIST, .items = &from, .min = 1, .max = MAX_SOURCES)),
                     NOT_NULL("to", SCHEMA(.type = SCHEMA_LIST, .items = &to, .min = 1)),
                     OPTIONAL("when", LIST_OF(&condition))),
    .check = check_rule,
};

static const char *format_no_namespace(const char *text)
{
    return *text ? "cannot be given: a target is in the namespace of its policy" : NULL;
}

static const struct schema target = {
    .type = SCHEMA_RECORD,
    .fields =
        FIELDS(OPTIONAL("group", &string_schema), REQUIRED("kind", ONE_OF("Service ServiceEntry Gateway GatewayClass")),
               REQUIRED("name", STRING_AS(format_not_empty)), OPTIONAL("namespace", STRING_AS(format_no_namespace))),
};

static bool check_authorization_spec(struct checker *checker, const json_t *spec)
{
    if (!!JSON_AT(spec, "selector") + !!JSON_AT(spec, "targetRef") + has_items(spec, "targetRefs") > 1)
        return checker_fail(checker, "", "can have only one of selector, targetRef and targetRefs");
    const char *action = JSON_TEXT(spec, "action");
    bool custom = text_equal(action, "CUSTOM");
    if (custom && *JSON_TEXT(spec, "provider", "name") == '\0')
        return checker_fail(checker, "provider.name", "is required for action CUSTOM");
    if (!custom && JSON_AT(spec, "provider"))
        return checker_fail(checker, "provider", "is only for action CUSTOM");
    if ((custom || text_equal(action, "DENY")) && !has_items(spec, "rules"))
        return checker_fail(checker, "rules", "is required for action %s; the rule {} matches everything", action);
    return true;
}

static const struct schema authorization_spec = {
    .type = SCHEMA_RECORD,
    .fields =
        FIELDS(NOT_NULL("selector", &workload_selector), NOT_NULL("action", ONE_OF("ALLOW DENY AUDIT CUSTOM")),
               OPTIONAL("rules", SCHEMA(.type = SCHEMA_LIST, .items = &rule, .max = MAX_RULES)),
               OPTIONAL("targetRef", &target),
               OPTIONAL("targetRefs", SCHEMA(.type = SCHEMA_LIST, .items = &target, .max = MAX_TARGETS)),
               OPTIONAL("provider", SCHEMA(.type = SCHEMA_RECORD, .fields = FIELDS(OPTIONAL("name", &string_schema))))),
    .check = check_authorization_spec,
};
const struct schema authorization_policy_schema = OBJECT_WITH(OPTIONAL("spec", &authorization_spec));

static const struct schema mtls = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(NOT_NULL("mode", ONE_OF("STRICT PERMISSIVE DISABLE UNSET"))),
};

/* With leading zeros, two keys could name one port. */
static const char *format_port_key(const char *text)
{
    uint16_t port;
    return *text != '0' && port_parse(slice_of_text(text), &port) ? NULL : "must be a port between 1 and 65535";
}

static bool check_peer_spec(struct checker *checker, const json_t *spec)
{
    return !JSON_AT(spec, "portLevelMtls") || json_object_size(JSON_AT(spec, "selector", "matchLabels")) > 0 ||
           checker_fail(checker, "portLevelMtls", "needs a selector");
}

static const struct schema peer_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(
        NOT_NULL("selector", &workload_selector), NOT_NULL("mtls", &mtls),
        OPTIONAL("portLevelMtls", SCHEMA(.type = SCHEMA_MAP, .format = format_port_key, .items = &mtls, .min = 1))),
    .check = check_peer_spec,
};
const struct schema peer_authentication_schema = OBJECT_WITH(OPTIONAL("spec", &peer_spec));
