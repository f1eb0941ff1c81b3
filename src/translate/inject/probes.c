/* The kubelet has no identity, so under STRICT it cannot reach the application. Its probes and hooks go to the proxy's
 * status port instead, and the proxy is told what each one stood for. */
#include "translate/inject/injection.h"

#include "kube/pod_ports.h"

#define PROBERS_VARIABLE "ISTIO_KUBE_APP_PROBERS"

static const struct slot {
    const char *field;
    bool is_hook;
    const char *page;
} slots[] = {
    {"readinessProbe", false, "readyz"}, {"livenessProbe", false, "livez"}, {"startupProbe", false, "startupz"},
    {"preStop", true, "prestopz"},       {"postStart", true, "poststartz"},
};

static const char *const actions[] = {"httpGet", "tcpSocket", "grpc"};

struct rewriting {
    struct injection *injection;
    bool is_wanted;
    const json_t *earlier; /* The originals, by path, of what an earlier injection rewrote. */
    json_t *originals;
};

static const char *action_of(const json_t *handler)
{
    for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
        if (json_is_object(JSON_AT(handler, actions[i])))
            return actions[i];
    }
    return NULL;
}

static void restore(json_t *handler, const char *path, const json_t *original)
{
    const char *action = action_of(original);
    if (!action || !text_equal(JSON_TEXT(handler, "httpGet", "path"), path))
        return;
    json_object_del(handler, "httpGet");
    json_object_set_new(handler, action, json_deep_copy(JSON_AT(original, action)));
}

/* As the kubelet does, it looks for a name in that container alone, and else takes its digits for the number. */
static bool resolve_port(const json_t *container, const json_t *port, uint16_t *ret)
{
    if (text_is_empty(json_text(port)))
        return port_from_json(port, ret);
    const json_t *named = json_find_named(JSON_AT(container, "ports"), json_text(port));
    return named ? port_from_json(JSON_AT(named, "containerPort"), ret)
                 : port_parse(slice_of_text(json_text(port)), ret);
}

static void rewrite(struct rewriting *rewriting, const json_t *container, const struct slot *slot)
{
    json_t *handler = slot->is_hook ? JSON_AT(container, "lifecycle", slot->field) : JSON_AT(container, slot->field);
    const char *name = JSON_TEXT(container, "name");
    if (!handler)
        return;
    AUTO_FREE char *path = xasprintf("/app-%s/%s/%s", slot->is_hook ? "lifecycle" : "health", name, slot->page);
    restore(handler, path, JSON_AT(rewriting->earlier, path));
    const char *action = action_of(handler);
    json_int_t status_port = rewriting->injection->capture.status_port;
    /* One that names a host is not for this pod, and so meets no capture. */
    if (!rewriting->is_wanted || !action || *JSON_TEXT(handler, action, "host"))
        return;
    uint16_t port;
    if (!resolve_port(container, JSON_AT(handler, action, "port"), &port)) {
        injection_warn(rewriting->injection,
                       "the %s of container %.63s is left as it is: the container has no such port", slot->field, name);
        return;
    }
    if (port == status_port || port == SIDECAR_READINESS_PORT)
        return;
    json_t *original = json_deep_copy(JSON_AT(handler, action));
    json_object_set_new(original, "port", json_integer(port));
    json_object_set_new(rewriting->originals, path,
                        json_pack("{so sO*}", action, original, "timeoutSeconds", JSON_AT(handler, "timeoutSeconds")));
    json_t *relayed = json_pack("{ss sI ss sO*}", "path", path, "port", status_port, "scheme", "HTTP", "httpHeaders",
                                JSON_AT(handler, action, "httpHeaders"));
    json_object_del(handler, action);
    json_object_set_new(handler, "httpGet", relayed);
}

/* In a copy of a pod that has lost its annotations, the injected proxy passes for an override. */
static const json_t *former_proxy(const struct injection *injection)
{
    const json_t *earlier = JSON_AT(injection->earlier, SIDECAR_CONTAINER);
    return earlier ? earlier : JSON_AT(injection->overrides, SIDECAR_CONTAINER);
}

struct error *injection_rewrite_probes(struct injection *injection)
{
    AUTO_JSON json_t *originals = json_object();
    AUTO_JSON json_t *earlier = container_json_variable(former_proxy(injection), PROBERS_VARIABLE);
    struct rewriting rewriting = {injection, json_is_true(JSON_AT(injection->settings, "rewriteProbes")), earlier,
                                  originals};
    TRY(injection_switch(injection, SIDECAR_KEY("rewriteAppHTTPProbers"), &rewriting.is_wanted));
    rewriting.is_wanted &= injection->capture.status_port != 0;
    for (size_t i = 0; i < ARRAY_LEN(container_lists); i++) {
        JSON_FOR_EACH (container, JSON_AT(injection->spec, container_lists[i])) {
            for (const struct slot *slot = slots; slot < slots + ARRAY_LEN(slots); slot++)
                rewrite(&rewriting, container, slot);
        }
    }
    return container_set_json_variable(injection->proxy, PROBERS_VARIABLE, originals);
}
