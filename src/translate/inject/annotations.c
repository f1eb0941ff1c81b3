/* What a pod asks of its sidecar, and which of that cannot be had. */
#include "translate/inject/injection.h"

#include "kube/patch.h"
#include "kube/yaml.h"
#include "translate/inject/settings.h"

#define CONFIG_ANNOTATION "proxy.istio.io/config"
#define TEMPLATES_ANNOTATION "inject.istio.io/templates"

enum { MAX_WARNINGS = 16, MAX_SHOWN_BYTES = 64, MAX_ALIASES = 8 };

void injection_warn(struct injection *injection, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    size_t count = json_array_size(injection->warnings);
    if (count <= MAX_WARNINGS)
        json_array_append_new(injection->warnings,
                              json_printable(count < MAX_WARNINGS ? text : "further warnings are left out"));
}

struct error *annotation_is_not(const char *key, const char *value, const char *what)
{
    return error_new(EINVAL, "%s: \"%.*s\" is not %s", key, MAX_SHOWN_BYTES, value, what);
}

const char *injection_annotation(const struct injection *injection, const char *key)
{
    return json_string_value(JSON_AT(injection->annotations, key));
}

struct error *injection_switch(const struct injection *injection, const char *key, bool *value)
{
    const char *text = injection_annotation(injection, key);
    return text_is_empty(text) || text_parse_bool(text, value) ? NULL : annotation_is_not(key, text, "true or false");
}

struct error *injection_number(const struct injection *injection, const char *key, int *value)
{
    const char *text = injection_annotation(injection, key);
    uint64_t number = (uint64_t)*value;
    if (text && !slice_parse_uint(slice_of_text(text), INT32_MAX, &number))
        return annotation_is_not(key, text, "a whole number");
    *value = (int)number;
    return NULL;
}

/* A file's aliases may expand to megabytes, which is too much work to give to whoever can reach the webhook. */
static bool may_have_many_aliases(struct slice yaml)
{
    size_t stars = 0;
    bool may_have_anchor = slice_contains(yaml, '&');
    for (uint8_t byte; slice_take_u8(&yaml, &byte);)
        stars += byte == '*';
    return may_have_anchor && stars > MAX_ALIASES;
}

struct error *injection_map(const struct injection *injection, const char *key, json_t **ret)
{
    struct slice text = slice_of_text(injection_annotation(injection, key));
    if (text.len > MAX_ANNOTATION_BYTES)
        return error_new(EINVAL, "%s: it is longer than %d bytes", key, MAX_ANNOTATION_BYTES);
    AUTO_JSON json_t *value = NULL;
    AUTO_ERROR struct error *not_json = json_parse(text, &value);
    if (not_json && may_have_many_aliases(text))
        return error_new(EINVAL, "%s: YAML with a \"&\" may have at most %d \"*\"; write it as JSON", key, MAX_ALIASES);
    if (not_json)
        TRY(yaml_parse(key, text, &value));
    if (json_is_object(value))
        *ret = TAKE_PTR(value);
    return !value || json_is_null(value) ? NULL : error_new(EINVAL, "%s: must be a map", key);
}

static struct error *check_templates(const struct injection *injection)
{
    AUTO_TEXT_LIST struct text_list names = {0};
    text_list_add_fields(&names, slice_of_text(injection_annotation(injection, TEMPLATES_ANNOTATION)), ',');
    VECTOR_FOR_EACH (name, &names) {
        if (text_equal(*name, "gateway"))
            return error_new(EINVAL, TEMPLATES_ANNOTATION ": the template \"gateway\" needs Envoy, which only istiod "
                                                          "can inject and serve");
        if (!text_equal(*name, "sidecar"))
            return annotation_is_not(TEMPLATES_ANNOTATION, *name,
                                     "a template of Lateen's, whose only one is \"sidecar\"");
    }
    return NULL;
}

static void warn_of_envoy_annotations(struct injection *injection)
{
    static const char *const prefixes[] = {
        SIDECAR_KEY("agentLogLevel"),
        SIDECAR_KEY("bootstrapOverride"),
        SIDECAR_KEY("componentLogLevel"),
        SIDECAR_KEY("enableCoreDump"),
        SIDECAR_KEY("extraStatTags"),
        SIDECAR_KEY("proxyImageType"),
        SIDECAR_KEY("stats"),
        "readiness.status.sidecar.istio.io/applicationPorts",
    };
    const char *key;
    json_t *value;
    json_object_foreach (injection->annotations, key, value) {
        for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
            if (slice_starts_with(slice_of_text(key), prefixes[i]))
                injection_warn(injection, "%.100s has no effect: it is for Envoy", key);
        }
    }
}

/* Takes `value`, which may be NULL. */
static void annotate_unless_set(struct injection *injection, const char *key, json_t *value)
{
    if (value && !injection_annotation(injection, key))
        json_object_set(injection->annotations, key, value);
    json_decref(value);
}

static struct error *read_config(struct injection *injection)
{
    AUTO_JSON json_t *own = NULL;
    TRY(injection_map(injection, CONFIG_ANNOTATION, &own));
    TRY(error_wrap(proxy_config_check(own), CONFIG_ANNOTATION));
    const char *field;
    json_t *value;
    json_object_foreach (own, field, value) {
        if (!proxy_config_is_honoured(field))
            injection_warn(injection, CONFIG_ANNOTATION ": %.100s has no effect: it is for Envoy, or misspelt", field);
    }
    AUTO_JSON json_t *nothing = json_object();
    injection->config = patch_merge(JSON_AT(injection->settings, "proxyConfig"), own ? own : nothing);
    /* The node reads these two from annotations alone. */
    const json_t *port = JSON_AT(injection->config, "statusPort");
    annotate_unless_set(injection, SIDECAR_KEY("interceptionMode"),
                        json_copy(JSON_AT(injection->config, "interceptionMode")));
    annotate_unless_set(injection, "status.sidecar.istio.io/port",
                        port ? json_sprintf("%d", (int)json_integer_value(port)) : NULL);
    return NULL;
}

struct error *injection_read_annotations(struct injection *injection)
{
    TRY(check_templates(injection));
    json_object_update_missing(injection->annotations, JSON_AT(injection->settings, "annotations"));
    warn_of_envoy_annotations(injection);
    TRY(read_config(injection));
    const char *native = JSON_TEXT(injection->settings, "native");
    injection->is_native =
        text_equal(native, "auto") ? injection->request->nodes_run_native : text_equal(native, "always");
    TRY(injection_switch(injection, SIDECAR_KEY("nativeSidecar"), &injection->is_native));
    /* The mode and the status port shape the proxy. The rest is read again once that is made. */
    AUTO_JSON json_t *bare = json_pack("{s{sO}}", "metadata", "annotations", injection->annotations);
    AUTO_JSON json_t *capture = sidecar_capture_settings(bare);
    return sidecar_capture_read(capture, &injection->capture);
}
