#include "translate/inject/injection.h"

#include "kube/schema/formats.h"
#include "kube/schema/schema.h"
#include "kube/selector.h"

#define SYSTEM_NAMESPACES "kube-system kube-public kube-node-lease local-path-storage"

enum { FIRST_NATIVE_MINOR = 33 }; /* Where native sidecars became stable. */

bool node_runs_native_sidecars(const json_t *node)
{
    struct slice version = slice_of_text(JSON_TEXT(node, "status", "nodeInfo", "kubeletVersion")), minor_text;
    uint64_t minor;
    return slice_take_prefix(&version, "v1.") && slice_take_field(&version, '.', &minor_text) &&
           slice_parse_uint(minor_text, UINT16_MAX, &minor) && minor >= FIRST_NATIVE_MINOR;
}

/* A webhook sees a pod before the API server has validated it. Only what the steps rely on is checked here. */
static struct error *check_shape(const json_t *pod)
{
    static const struct schema map = {.type = SCHEMA_MAP, .items = &any_schema, .skips_nulls = true};
    static const struct schema texts = {.type = SCHEMA_MAP, .items = &string_schema, .skips_nulls = true};
    static const struct schema list = {.type = SCHEMA_LIST, .items = &map};
    static const struct {
        const char *part, *field;
        const struct schema *schema;
    } fields[] = {
        {"metadata", "labels", &texts},    {"metadata", "annotations", &texts}, {"spec", "containers", &list},
        {"spec", "initContainers", &list}, {"spec", "volumes", &list},          {"spec", "imagePullSecrets", &list},
    };
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        const json_t *value = JSON_AT(pod, fields[i].part, fields[i].field);
        AUTO_FREE char *path = xasprintf("%s.%s", fields[i].part, fields[i].field);
        if (value)
            TRY(schema_check(path, fields[i].schema, value));
    }
    if (json_array_size(JSON_AT(pod, "spec", "containers")) == 0)
        return error_new(EINVAL, "spec.containers: is required");
    return NULL;
}

static bool any_selects(const json_t *selectors, const json_t *pod)
{
    for (size_t i = 0; i < json_array_size(selectors); i++) {
        const json_t *selector = json_array_get(selectors, i);
        bool is_empty = json_object_size(JSON_AT(selector, "matchLabels")) == 0 &&
                        json_array_size(JSON_AT(selector, "matchExpressions")) == 0;
        if (!is_empty && label_selector_matches(selector, object_labels(pod)))
            return true;
    }
    return false;
}

static const char *reason_to_skip(const struct inject_request *request)
{
    const json_t *pod = request->pod, *label = JSON_AT(object_labels(pod), SIDECAR_INJECT_KEY);
    const char *wish = label ? json_text(label) : object_annotation(pod, SIDECAR_INJECT_KEY);
    if (json_is_true(JSON_AT(pod, "spec", "hostNetwork")))
        return "it is on the host's network";
    if (words_include(SYSTEM_NAMESPACES, text_or(object_namespace(pod), text_or(request->namespace, "default"))))
        return "it is in a system namespace";
    if (text_equal(wish, "false"))
        return SIDECAR_INJECT_KEY " is false";
    if (text_equal(wish, "true"))
        return NULL;
    if (any_selects(JSON_AT(request->settings, "neverInjectSelector"), pod))
        return "neverInjectSelector matches it";
    if (any_selects(JSON_AT(request->settings, "alwaysInjectSelector"), pod))
        return NULL;
    return text_equal(JSON_TEXT(request->settings, "policy"), "enabled") ? NULL : "the policy is disabled";
}

/* Every template of Istio's that runs Envoy has this volume. */
static bool has_envoy(const json_t *pod)
{
    return strstr(object_annotation(pod, SIDECAR_STATUS_ANNOTATION), "\"istio-envoy\"") &&
           pod_container(pod, SIDECAR_CONTAINER);
}

static void injection_done(struct injection *injection)
{
    json_t *owned[] = {injection->pod,       injection->warnings,        injection->earlier_status, injection->earlier,
                       injection->overrides, injection->config,          injection->proxy,          injection->capturer,
                       injection->volumes,   injection->capture_settings};
    for (size_t i = 0; i < ARRAY_LEN(owned); i++)
        json_decref(owned[i]);
}

struct error *inject_pod(const struct inject_request *request, struct inject_result *ret)
{
    *ret = (struct inject_result){.warnings = must_allocate(json_array())};
    TRY(check_shape(request->pod));
    ret->skipped = reason_to_skip(request);
    if (!ret->skipped && (request->is_istios || has_envoy(request->pod))) {
        ret->skipped = request->is_istios ? "Istio's injector selects it" : "Istio has given it an Envoy";
        json_array_append_new(ret->warnings, json_sprintf("Lateen adds no sidecar to this pod: %s", ret->skipped));
    }
    if (ret->skipped)
        return NULL;

    json_t *pod = must_allocate(json_deep_copy(request->pod));
    __attribute__((cleanup(injection_done))) struct injection injection = {
        .request = request,
        .settings = request->settings,
        .spec = JSON_AT(pod, "spec"),
        .annotations = json_ensure_object(json_ensure_object(pod, "metadata"), "annotations"),
        .pod = pod,
        .warnings = json_incref(ret->warnings),
    };
    TRY(injection_read_annotations(&injection));
    TRY(injection_take_containers(&injection));
    TRY(injection_make_containers(&injection));
    TRY(injection_rewrite_probes(&injection));
    TRY(injection_merge_metrics(&injection));
    TRY(injection_mark_pod(&injection));
    injection_place_containers(&injection);
    /* So that not even the order of the fields changes. */
    ret->pod = json_equal(pod, request->pod) ? json_deep_copy(request->pod) : json_incref(pod);
    return NULL;
}

void inject_result_done(struct inject_result *result)
{
    json_decref(result->pod);
    json_decref(result->warnings);
}
