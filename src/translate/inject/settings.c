#include "translate/inject/settings.h"

#include "base/clock.h"
#include "kube/patch.h"
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"
#include "kube/yaml.h"

enum { MAX_CONCURRENCY = 256 }; /* The proxy has no more workers. */

static const char defaults[] = "{revision: default, capture: init, native: auto, policy: enabled, rewriteProbes: true,"
                               " mergeMetrics: true, rootConfigMap: istio-ca-root-cert, env: {},"
                               " resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: '2', memory: 1Gi}}}";

static const char *format_variable(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (*at <= ' ' || *at > '~' || *at == '=')
            return "is not the name of a variable";
    }
    return format_not_empty(text);
}

static const char *format_duration(const char *text)
{
    int64_t ms;
    return duration_parse(slice_of_text(text), &ms) ? NULL : "must be a duration, such as 30s";
}

const char *format_discovery_address(const char *text)
{
    const char *colon = strrchr(text, ':');
    struct slice port = slice_of_text(colon && colon > text ? colon + 1 : NULL);
    slice_take_suffix(&port, "/"); /* The proxy also takes a URL. */
    uint64_t number;
    return slice_parse_uint(port, UINT16_MAX, &number) ? NULL : "must be HOST:PORT";
}

static bool check_is_scalar(struct checker *checker, const json_t *value)
{
    return !(json_is_object(value) || json_is_array(value)) || checker_fail(checker, "", "must be a single value");
}

static const struct schema scalar = {.type = SCHEMA_ANY, .check = check_is_scalar};
static const struct schema variables = {.type = SCHEMA_MAP, .format = format_variable, .items = &scalar};
static const struct schema any_map = {.type = SCHEMA_MAP, .items = &any_schema};

static const struct schema proxy_config = {
    .type = SCHEMA_RECORD,
    .fields =
        FIELDS(OPTIONAL("concurrency", SCHEMA(.type = SCHEMA_INTEGER, .max = MAX_CONCURRENCY)),
               OPTIONAL("terminationDrainDuration", STRING_AS(format_duration)),
               OPTIONAL("holdApplicationUntilProxyStarts", &boolean_schema), OPTIONAL("proxyMetadata", &variables),
               OPTIONAL("discoveryAddress", STRING_AS(format_discovery_address)),
               OPTIONAL("interceptionMode", ONE_OF("REDIRECT TPROXY NONE")),
               OPTIONAL("statusPort", SCHEMA(.type = SCHEMA_INTEGER, .max = UINT16_MAX))),
};

static const struct schema revocation_list = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("configMap", STRING_AS(format_dns_subdomain)), REQUIRED("key", &string_schema)),
};

static const struct schema settings_schema = {
    .type = SCHEMA_RECORD,
    .fields =
        FIELDS(OPTIONAL("image", &string_schema), OPTIONAL("imagePullPolicy", ONE_OF("Always IfNotPresent Never")),
               OPTIONAL("imagePullSecrets", LIST_OF(STRING_AS(format_dns_subdomain))),
               OPTIONAL("revision", STRING_AS(format_dns_label)), OPTIONAL("capture", ONE_OF("cni init")),
               OPTIONAL("native", ONE_OF("auto always never")), OPTIONAL("policy", ONE_OF("enabled disabled")),
               OPTIONAL("neverInjectSelector", LIST_OF(&label_selector_schema)),
               OPTIONAL("alwaysInjectSelector", LIST_OF(&label_selector_schema)),
               OPTIONAL("rewriteProbes", &boolean_schema), OPTIONAL("mergeMetrics", &boolean_schema),
               OPTIONAL("resources", &any_map), OPTIONAL("env", &variables), OPTIONAL("proxyConfig", &any_map),
               OPTIONAL("annotations", SCHEMA(.type = SCHEMA_MAP, .format = format_label_key, .items = &string_schema)),
               OPTIONAL("rootConfigMap", STRING_AS(format_dns_subdomain)), OPTIONAL("revocationList", &revocation_list),
               OPTIONAL("multusNetwork", &string_schema), OPTIONAL("openshift", &boolean_schema)),
};

bool proxy_config_is_honoured(const char *field)
{
    return schema_find_field(&proxy_config, field);
}

struct error *proxy_config_check(const json_t *config)
{
    if (config && !json_is_object(config))
        return error_new(EINVAL, "must be a map");
    AUTO_JSON json_t *honoured = json_object();
    for (const struct schema_field *field = proxy_config.fields; field->name; field++)
        json_object_set(honoured, field->name, JSON_AT(config, field->name));
    return schema_check("", &proxy_config, honoured);
}

struct error *injector_settings_parse(const char *name, struct slice text, json_t **ret)
{
    AUTO_JSON json_t *given = NULL, *usual = NULL;
    TRY(yaml_parse(name, text, &given));
    TRY(yaml_parse("defaults", slice_of_text(defaults), &usual));
    /* The merge drops nulls, so that a resource which is set to one is left out. */
    AUTO_JSON json_t *settings = json_is_null(given) ? json_object() : patch_merge(NULL, given);
    TRY(error_wrap(schema_check("", &settings_schema, settings), "%s", name));
    TRY(error_wrap(proxy_config_check(JSON_AT(settings, "proxyConfig")), "%s: proxyConfig", name));
    json_object_update_missing(settings, usual);
    *ret = TAKE_PTR(settings);
    return NULL;
}
