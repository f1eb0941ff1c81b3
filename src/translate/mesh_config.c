#include "translate/mesh_config.h"

#include "base/spiffe.h"
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"
#include "kube/selector.h"
#include "kube/yaml.h"

#include <ctype.h>

enum { MAX_TRUST_DOMAIN_LEN = 255 };

static const char *format_trust_domain(const char *text)
{
    AUTO_FREE char *example = spiffe_format(text, "default", "default");
    struct spiffe_id id;
    bool valid = strlen(text) <= MAX_TRUST_DOMAIN_LEN && spiffe_parse(slice_of_text(example), &id);
    return valid || text_is_empty(text) ? NULL : "is not a trust domain";
}

static const char *format_namespace(const char *text)
{
    return text_is_empty(text) ? NULL : format_dns_label(text);
}

static const struct schema outbound_policy = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("mode", ONE_OF("ALLOW_ANY REGISTRY_ONLY ALLOW_ANY_DYNAMIC_DNS")),
                     OPTIONAL("audit", &boolean_schema)),
};

static const struct schema visibility = {.type = SCHEMA_STRING, .choices = "PUBLIC NAMESPACE NONE"};

static const struct schema visibility_rule = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("namespaceSelector", &label_selector_schema)),
};

static const struct schema visibility_policy = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("visibility", &visibility), OPTIONAL("matchingRules", LIST_OF(&visibility_rule))),
};

static const struct schema entry_visibility = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("defaultVisibility", &visibility), OPTIONAL("policies", LIST_OF(&visibility_policy))),
};

static const struct schema service_scope = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("namespaceSelector", &label_selector_schema),
                     OPTIONAL("servicesSelector", &label_selector_schema), OPTIONAL("scope", ONE_OF("LOCAL GLOBAL"))),
};

/* A field that is listed here is checked, and counts as acted on. */
static const struct schema config_schema = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("trustDomain", STRING_AS(format_trust_domain)),
                     OPTIONAL("rootNamespace", STRING_AS(format_namespace)),
                     OPTIONAL("discoverySelectors", LIST_OF(&label_selector_schema)),
                     OPTIONAL("outboundTrafficPolicy", &outbound_policy), OPTIONAL("strictPolicy", &boolean_schema),
                     OPTIONAL("serviceEntryVisibility", &entry_visibility),
                     OPTIONAL("serviceScopeConfigs", LIST_OF(&service_scope))),
};

/* Protobuf's JSON also takes the names of the schema, such as trust_domain. */
static char *to_camel_case(const char *name)
{
    AUTO_BUFFER struct buffer camel = {0};
    for (const char *at = name; *at; at++) {
        bool starts_word = *at == '_' && islower((uint8_t)at[1]);
        buffer_add_byte(&camel, starts_word ? (uint8_t)toupper((uint8_t) * ++at) : (uint8_t)*at);
    }
    return buffer_take_text(&camel);
}

static struct error *sort_fields(struct mesh_config *config, json_t *all)
{
    const char *name;
    json_t *value;
    json_object_foreach (all, name, value) {
        AUTO_FREE char *camel = to_camel_case(name);
        if (!schema_find_field(&config_schema, camel))
            text_list_add(&config->ignored, slice_of_text(name));
        else if (json_object_get(config->fields, camel))
            return error_new(EINVAL, MESH_CONFIG_KEY ": %s is given twice", camel);
        else if (!json_is_null(value))
            json_object_set(config->fields, camel, value);
    }
    return NULL;
}

struct error *mesh_config_parse(struct slice text, struct mesh_config **ret)
{
    AUTO_JSON json_t *all = NULL;
    TRY(yaml_parse(MESH_CONFIG_KEY, text, &all));
    if (!json_is_object(all) && !json_is_null(all))
        return error_new(EINVAL, MESH_CONFIG_KEY ": must be a map");
    AUTO(mesh_config_release) struct mesh_config *config = mesh_config_hold(NEW(struct mesh_config));
    config->fields = must_allocate(json_object());
    TRY(sort_fields(config, all));
    TRY(error_wrap(schema_check("", &config_schema, config->fields), MESH_CONFIG_KEY));

    config->trust_domain = JSON_TEXT(config->fields, "trustDomain");
    config->root_namespace = JSON_TEXT(config->fields, "rootNamespace");
    if (json_array_size(JSON_AT(config->fields, "discoverySelectors")) > 0)
        config->discovery_selectors = JSON_AT(config->fields, "discoverySelectors");
    config->entry_visibility = JSON_AT(config->fields, "serviceEntryVisibility");
    config->service_scopes = JSON_AT(config->fields, "serviceScopeConfigs");
    if (json_array_size(config->service_scopes) > MAX_SERVICE_SCOPES)
        return error_new(EINVAL, MESH_CONFIG_KEY ": serviceScopeConfigs: must have at most %d entries",
                         MAX_SERVICE_SCOPES);
    config->strict_policy = json_is_true(JSON_AT(config->fields, "strictPolicy"));
    const json_t *outbound = JSON_AT(config->fields, "outboundTrafficPolicy");
    if (text_equal(JSON_TEXT(outbound, "mode"), "REGISTRY_ONLY"))
        config->outbound = json_is_true(JSON_AT(outbound, "audit")) ? OUTBOUND_AUDIT : OUTBOUND_REGISTRY_ONLY;
    if (text_equal(JSON_TEXT(outbound, "mode"), "ALLOW_ANY_DYNAMIC_DNS")) /* It is taken as ALLOW_ANY. */
        text_list_add(&config->ignored, SLICE_LITERAL("outboundTrafficPolicy.mode"));
    VECTOR_SORT(&config->ignored, text_compare_indirect);
    *ret = TAKE_PTR(config);
    return NULL;
}

struct error *mesh_config_read(const json_t *config_map, struct mesh_config **ret)
{
    return error_wrap(mesh_config_parse(slice_of_text(JSON_TEXT(config_map, "data", MESH_CONFIG_KEY)), ret), "%s",
                      object_ref_to_text(object_ref_of(KIND_CONFIG_MAP, config_map)).text);
}

struct mesh_config *mesh_config_hold(struct mesh_config *config)
{
    config->references++;
    return config;
}

void mesh_config_release(struct mesh_config *config)
{
    if (!config || --config->references > 0)
        return;
    json_decref(config->fields);
    text_list_done(&config->ignored);
    free(config);
}

bool mesh_config_equal(const struct mesh_config *a, const struct mesh_config *b)
{
    return json_equal(a->fields, b->fields);
}

bool mesh_config_selects(const struct mesh_config *config, const json_t *labels)
{
    for (size_t i = 0; i < json_array_size(config->discovery_selectors); i++) {
        if (label_selector_matches(json_array_get(config->discovery_selectors, i), labels))
            return true;
    }
    return !config->discovery_selectors;
}

uint64_t mesh_config_global_scopes(const struct mesh_config *config, const char *selector, const json_t *labels)
{
    uint64_t matches = 0;
    for (size_t i = 0; i < json_array_size(config->service_scopes); i++) {
        const json_t *entry = json_array_get(config->service_scopes, i), *wanted = JSON_AT(entry, selector);
        if (text_equal(JSON_TEXT(entry, "scope"), "GLOBAL") &&
            (!json_is_object(wanted) || label_selector_matches(wanted, labels)))
            matches |= UINT64_C(1) << i;
    }
    return matches;
}

static bool policy_matches(const json_t *policy, const json_t *labels)
{
    const json_t *rules = JSON_AT(policy, "matchingRules");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        if (!label_selector_matches(JSON_AT(json_array_get(rules, i), "namespaceSelector"), labels))
            return false;
    }
    return true;
}

enum visibility mesh_config_visibility(const struct mesh_config *config, const json_t *labels)
{
    const json_t *policies = JSON_AT(config->entry_visibility, "policies");
    size_t first = 0;
    while (first < json_array_size(policies) && !policy_matches(json_array_get(policies, first), labels))
        first++;
    const char *name = text_or(JSON_TEXT(json_array_get(policies, first), "visibility"),
                               JSON_TEXT(config->entry_visibility, "defaultVisibility"));
    if (text_equal(name, "NONE"))
        return VISIBLE_NOWHERE;
    return text_equal(name, "NAMESPACE") ? VISIBLE_IN_NAMESPACE : VISIBLE_EVERYWHERE;
}
