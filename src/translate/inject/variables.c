/* The proxy's environment. */
#include "translate/inject/injection.h"

#include "kube/schema/formats.h"
#include "translate/inject/settings.h"

json_t *unexpanded_string(const char *text)
{
    AUTO_BUFFER struct buffer escaped = {0};
    for (; *text; text++) {
        if (*text == '$')
            buffer_add_byte(&escaped, '$');
        buffer_add_byte(&escaped, (uint8_t)*text);
    }
    return must_allocate(json_string(buffer_text(&escaped)));
}

json_t *variable_of_field(const char *name, const char *path)
{
    return must_allocate(
        json_pack("{ss s{s{ss ss}}}", "name", name, "valueFrom", "fieldRef", "apiVersion", "v1", "fieldPath", path));
}

static json_t *variable_of_value(const char *name, const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    if (json_is_string(value))
        buffer_add_text(&text, json_text(value));
    else
        json_add_to_buffer(&text, value, JSON_COMPACT | JSON_SORT_KEYS);
    return json_pack("{ss so}", "name", name, "value", unexpanded_string(buffer_text(&text)));
}

static size_t index_of(const json_t *variables, const char *name)
{
    size_t i = 0;
    while (i < json_array_size(variables) && !text_equal(JSON_TEXT(json_array_get(variables, i), "name"), name))
        i++;
    return i;
}

char *container_variable(const json_t *container, const char *name)
{
    const json_t *variable = json_find_named(JSON_AT(container, "env"), name);
    AUTO_BUFFER struct buffer plain = {0};
    for (const char *at = JSON_TEXT(variable, "value"); *at; at++) {
        at += at[0] == '$' && at[1] == '$';
        buffer_add_byte(&plain, (uint8_t)*at);
    }
    return buffer_take_text(&plain);
}

json_t *container_json_variable(const json_t *container, const char *name)
{
    AUTO_FREE char *text = container_variable(container, name);
    json_t *value = NULL;
    if (strlen(text) <= MAX_VARIABLE_BYTES)
        error_free(json_parse(slice_of_text(text), &value));
    return value;
}

struct error *container_set_json_variable(json_t *container, const char *name, const json_t *value)
{
    json_t *variables = JSON_AT(container, "env");
    json_array_remove(variables, index_of(variables, name));
    if (json_object_size(value) == 0)
        return NULL;
    AUTO_JSON json_t *variable = variable_of_value(name, value);
    if (json_string_length(JSON_AT(variable, "value")) > MAX_VARIABLE_BYTES)
        return error_new(EINVAL, "%s would be longer than %d bytes", name, MAX_VARIABLE_BYTES);
    json_array_append(variables, variable);
    return NULL;
}

/* The annotation takes Envoy's names. */
static struct error *read_log_level(const struct injection *injection, json_t *values)
{
    const char *level = injection_annotation(injection, SIDECAR_KEY("logLevel"));
    if (text_is_empty(level))
        return NULL;
    if (!words_include("trace debug info warn warning error critical off", level))
        return annotation_is_not(SIDECAR_KEY("logLevel"), level, "trace, debug, info, warning, error, critical or off");
    const char *own = text_equal(level, "warning") ? "warn" : text_equal(level, "critical") ? "error" : level;
    json_object_set_new(values, "RUST_LOG", json_string(own));
    return NULL;
}

static struct error *read_discovery_address(const struct injection *injection, json_t *values)
{
    const char *address = injection_annotation(injection, SIDECAR_KEY("discoveryAddress"));
    if (text_is_empty(address))
        return NULL;
    if (format_discovery_address(address))
        return annotation_is_not(SIDECAR_KEY("discoveryAddress"), address, "HOST:PORT");
    json_object_set_new(values, "XDS_ADDRESS", json_string(address));
    return NULL;
}

/* From the weakest source to the strongest. */
static struct error *choose_values(const struct injection *injection, json_t *values)
{
    const json_t *config = injection->config;
    json_object_update(values, JSON_AT(injection->settings, "env"));
    if (JSON_AT(injection->settings, "revocationList"))
        json_object_set_new(values, "CRL_PATH", json_string(REVOCATIONS_DIRECTORY "/" REVOCATIONS_FILE));
    /* jansson leaves the key alone for a NULL. */
    json_object_set(values, "ZTUNNEL_WORKER_THREADS", JSON_AT(config, "concurrency"));
    json_object_set(values, "CONNECTION_TERMINATION_DEADLINE", JSON_AT(config, "terminationDrainDuration"));
    json_object_set(values, "XDS_ADDRESS", JSON_AT(config, "discoveryAddress"));
    TRY(read_discovery_address(injection, values));
    json_object_update(values, JSON_AT(config, "proxyMetadata"));
    json_object_update(values, (json_t *)injection->request->variables);
    /* Only the webhook's path can fix the network. Otherwise the proxy takes it from the control plane: with one that
     * differs, by a pod's label or a later change, it would know no address and send everything in plaintext. */
    json_object_set(values, "NETWORK", JSON_AT(injection->request->variables, "ISTIO_META_NETWORK"));
    TRY(read_log_level(injection, values));
    /* These must agree with the capture rules. */
    const char *mode = text_or(injection_annotation(injection, SIDECAR_KEY("interceptionMode")), "REDIRECT");
    json_object_set_new(values, "ISTIO_META_INTERCEPTION_MODE", json_string(mode));
    json_object_set_new(values, STATUS_PORT_VARIABLE, json_integer(injection->capture.status_port));
    return NULL;
}

struct error *injection_make_variables(const struct injection *injection, json_t **ret)
{
    static const char *const fields[][2] = {
        {"POD_NAME", "metadata.name"},
        {"POD_NAMESPACE", "metadata.namespace"},
        {"SERVICE_ACCOUNT", "spec.serviceAccountName"},
        {"INSTANCE_IP", "status.podIP"},
        {"NODE_NAME", "spec.nodeName"},
    };
    /* What is always written cannot linger from an earlier injection, which may have been in another cluster. */
    AUTO_JSON json_t *values = json_pack("{sb si ss ss}", "ISTIO_META_DNS_CAPTURE", false, "ZTUNNEL_WORKER_THREADS", 1,
                                         "CONNECTION_TERMINATION_DEADLINE", "5s", "NETWORK", "");
    TRY(choose_values(injection, values));
    json_t *variables = *ret = json_array(), *value;
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        json_array_append_new(variables, variable_of_field(fields[i][0], fields[i][1]));
        json_object_del(values, fields[i][0]);
    }
    const char *name;
    json_object_foreach (values, name, value)
        json_array_append_new(variables, variable_of_value(name, value));
    return NULL;
}
