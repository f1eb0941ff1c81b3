/* The proxy's container, and the one that writes or checks its capture rules. */
#include "translate/inject/injection.h"

#include "kube/schema/formats.h"

#define PROGRAM "/usr/bin/lateen"
#define READINESS_KEY(name) "readiness.status.sidecar.istio.io/" name
#define DIGITS "0123456789"

enum {
    PROBE_TIMEOUT_SECONDS = 3,
    STARTUP_PERIOD_SECONDS = 1,
    STARTUP_FAILURES = 600,
    READINESS_PERIOD_SECONDS = 15,
    READINESS_FAILURES = 4,
};

static bool is_quantity(const char *text)
{
    text += *text == '+';
    size_t whole = strspn(text, DIGITS), fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    const char *suffix = text + whole + (text[whole] == '.') + fraction;
    if (whole + fraction == 0)
        return false;
    if (!*suffix || words_include("n u m k M G T P E Ki Mi Gi Ti Pi Ei", suffix))
        return true;
    const char *exponent = suffix + 1 + (suffix[1] == '-' || suffix[1] == '+');
    return (*suffix == 'e' || *suffix == 'E') && *exponent && exponent[strspn(exponent, DIGITS)] == '\0';
}

static struct error *set_resources(const struct injection *injection, json_t *container)
{
    static const char *const keys[][3] = {
        {SIDECAR_KEY("proxyCPU"), "requests", "cpu"},
        {SIDECAR_KEY("proxyMemory"), "requests", "memory"},
        {SIDECAR_KEY("proxyCPULimit"), "limits", "cpu"},
        {SIDECAR_KEY("proxyMemoryLimit"), "limits", "memory"},
    };
    AUTO_JSON json_t *own = json_object();
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        const char *quantity = injection_annotation(injection, keys[i][0]);
        if (text_is_empty(quantity))
            continue;
        if (!is_quantity(quantity))
            return annotation_is_not(keys[i][0], quantity, "a quantity, such as 100m or 64Mi");
        json_object_set_new(json_ensure_object(own, keys[i][1]), keys[i][2], json_string(quantity));
    }
    /* One annotation discards every default, or a request could exceed the default limit. */
    json_object_set(container, "resources",
                    json_object_size(own) > 0 ? own : JSON_AT(injection->settings, "resources"));
    return NULL;
}

static struct error *start_container(const struct injection *injection, const char *name, json_t **ret)
{
    const char *image = injection_annotation(injection, SIDECAR_KEY("proxyImage"));
    if (!text_is_empty(image) && (!strchr(image, '/') || strpbrk(image, " \t\r\n\"'")))
        return annotation_is_not(SIDECAR_KEY("proxyImage"), image, "a whole image, such as registry.example/lateen:1");
    AUTO_JSON json_t *container =
        json_pack("{ss ss sO* ss}", "name", name, "image", text_or(image, JSON_TEXT(injection->settings, "image")),
                  "imagePullPolicy", JSON_AT(injection->settings, "imagePullPolicy"), "terminationMessagePolicy",
                  "FallbackToLogsOnError");
    TRY(set_resources(injection, container));
    *ret = TAKE_PTR(container);
    return NULL;
}

static json_t *health_probe(int period, int failures)
{
    return json_pack("{s{ss si ss} si si si si}", "httpGet", "path", "/healthz/ready", "port", SIDECAR_READINESS_PORT,
                     "scheme", "HTTP", "timeoutSeconds", PROBE_TIMEOUT_SECONDS, "periodSeconds", period,
                     "successThreshold", 1, "failureThreshold", failures);
}

static struct error *add_probes(const struct injection *injection, json_t *proxy)
{
    int delay = 0, period = READINESS_PERIOD_SECONDS, failures = READINESS_FAILURES;
    TRY(injection_number(injection, READINESS_KEY("initialDelaySeconds"), &delay));
    TRY(injection_number(injection, READINESS_KEY("periodSeconds"), &period));
    TRY(injection_number(injection, READINESS_KEY("failureThreshold"), &failures));
    json_object_set_new(proxy, "startupProbe", health_probe(STARTUP_PERIOD_SECONDS, STARTUP_FAILURES));
    json_object_set_new(proxy, "readinessProbe", health_probe(period, failures));
    if (delay > 0)
        json_object_set_new(JSON_AT(proxy, "readinessProbe"), "initialDelaySeconds", json_integer(delay));
    return NULL;
}

static void add_hook(json_t *proxy, const char *moment, const char *command)
{
    json_object_set_new(proxy, "lifecycle",
                        json_pack("{s{s{s[sss]}}}", moment, "exec", "command", PROGRAM, "proxy", command));
}

static struct error *make_proxy(struct injection *injection)
{
    AUTO_JSON json_t *proxy = NULL, *variables = NULL, *context = NULL, *mounts = json_array();
    int status_port = (int)injection->capture.status_port;
    TRY(start_container(injection, SIDECAR_CONTAINER, &proxy));
    TRY(injection_make_variables(injection, &variables));
    TRY(injection_make_security_context(injection, &context));
    TRY(injection_make_volumes(injection, mounts));
    json_object_update_new(proxy, json_pack("{s[ss] sO sO sO}", "args", "proxy", "sidecar", "env", variables,
                                            "securityContext", context, "volumeMounts", mounts));
    if (status_port != 0) {
        json_object_set_new(
            proxy, "ports",
            json_pack("[{ss si ss}]", "name", "mesh-metrics", "containerPort", status_port, "protocol", "TCP"));
        TRY(add_probes(injection, proxy));
    }
    if (injection->is_native)
        json_object_set_new(proxy, "restartPolicy", json_string("Always"));
    if (injection->is_native && status_port != 0)
        add_hook(proxy, "preStop", "drain");
    if (!injection->is_native && json_is_true(JSON_AT(injection->config, "holdApplicationUntilProxyStarts")))
        add_hook(proxy, "postStart", "wait");
    injection->proxy = injection_finish_container(injection, TAKE_PTR(proxy));
    return injection_settle_identity(injection);
}

static json_t *fields_of_writer(const struct injection *injection)
{
    AUTO_JSON json_t *capabilities = json_pack("[ss]", "NET_ADMIN", "NET_RAW");
    json_t *args = json_pack("[s]", "capture"), *value;
    const char *name;
    json_object_foreach (injection->capture_settings, name, value) {
        AUTO_FREE char *word = xasprintf("%s=%s", name, json_text(value));
        json_array_append_new(args, unexpanded_string(word));
    }
    return json_pack("{so so}", "args", args, "securityContext", security_context_new(0, 0, capabilities));
}

static json_t *fields_of_validator(const struct injection *injection)
{
    return json_pack("{s[ss] so}", "args", "capture", "--validate", "securityContext",
                     security_context_new(injection->capture.uid, injection->capture.gid, NULL));
}

static struct error *make_capturer(struct injection *injection)
{
    /* The node leaves alone any pod that has istio-init, so one that the user wrote decides the matter. */
    bool writes = text_equal(JSON_TEXT(injection->settings, "capture"), "init") ||
                  JSON_AT(injection->overrides, SIDECAR_INIT_CONTAINER);
    AUTO_JSON json_t *container = NULL;
    TRY(start_container(injection, writes ? SIDECAR_INIT_CONTAINER : SIDECAR_VALIDATION_CONTAINER, &container));
    json_object_update_new(container, writes ? fields_of_writer(injection) : fields_of_validator(injection));
    json_object_set_new(container, "env", json_pack("[o]", variable_of_field("INSTANCE_IP", "status.podIP")));
    injection->capturer = injection_finish_container(injection, TAKE_PTR(container));
    if (!writes) { /* The check passes only as the proxy, whatever an override or OpenShift says. */
        json_t *context = json_ensure_object(injection->capturer, "securityContext");
        json_object_set_new(context, "runAsUser", json_integer(injection->capture.uid));
        json_object_set_new(context, "runAsGroup", json_integer(injection->capture.gid));
    }
    return NULL;
}

struct error *injection_make_containers(struct injection *injection)
{
    TRY(make_proxy(injection));
    AUTO_FREE char *on_demand = container_variable(injection->proxy, "XDS_ON_DEMAND");
    bool is_on_demand = false;
    if (text_parse_bool(on_demand, &is_on_demand) && is_on_demand && injection->capture.dns)
        return error_new(EINVAL, "ISTIO_META_DNS_CAPTURE and XDS_ON_DEMAND exclude each other: a proxy that fetches "
                                 "on demand does not know every name");
    if (injection->capture.mode != INTERCEPTION_NONE)
        TRY(make_capturer(injection));
    const char *name;
    json_t *override;
    json_object_foreach (injection->overrides, name, override) {
        if (!text_equal(name, SIDECAR_CONTAINER) && !text_equal(name, JSON_TEXT(injection->capturer, "name")))
            injection_warn(injection, "container %s is left out: this pod's mode of capture has none to override",
                           name);
    }
    return NULL;
}
