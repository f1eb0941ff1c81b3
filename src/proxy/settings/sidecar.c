#include "proxy/settings/sidecar.h"

#include "base/environment.h"
#include "base/text.h"
#include "kube/conventions/sidecar.h"

struct error *sidecar_status_port(uint32_t *ret)
{
    uint32_t port = 0;
    TRY(environment_uint("LATEEN_STATUS_PORT", 0, UINT16_MAX, &port));
    *ret = port ? port : SIDECAR_DEFAULT_STATUS_PORT;
    return NULL;
}

const json_t *sidecar_probe_action(const json_t *probe)
{
    static const char *const kinds[] = {"httpGet", "grpc", "tcpSocket"};
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (json_is_object(JSON_AT(probe, kinds[i])))
            return JSON_AT(probe, kinds[i]);
    }
    return NULL;
}

static struct error *read_pod(struct arena *arena, struct pod_name *pod)
{
    struct slice rest = slice_of_text(getenv("PROXY_WORKLOAD_INFO")), namespace, name;
    if (rest.len == 0)
        *pod = (struct pod_name){getenv("POD_NAMESPACE"), getenv("POD_NAME"), getenv("SERVICE_ACCOUNT")};
    else if (slice_take_until(&rest, '/', &namespace) && slice_take_until(&rest, '/', &name))
        *pod = (struct pod_name){arena_dup(arena, namespace), arena_dup(arena, name), arena_dup(arena, rest)};
    if (text_is_empty(pod->namespace) || text_is_empty(pod->name) || text_is_empty(pod->service_account))
        return error_new(EINVAL, "a sidecar needs POD_NAMESPACE, POD_NAME and SERVICE_ACCOUNT, or else "
                                 "PROXY_WORKLOAD_INFO=NAMESPACE/NAME/ACCOUNT");
    return NULL;
}

static struct error *read_object(const char *variable, json_t **ret)
{
    if (text_is_empty(getenv(variable)))
        return NULL;
    TRY(json_parse(slice_of_text(getenv(variable)), ret));
    return json_is_object(*ret) ? NULL : error_new(EINVAL, "expected a JSON object");
}

static struct error *read_probes(const char *variable, json_t **ret)
{
    TRY(read_object(variable, ret));
    const char *path;
    const json_t *probe;
    json_object_foreach (*ret, path, probe) {
        json_int_t port = json_integer_value(JSON_AT(sidecar_probe_action(probe), "port"));
        if (port < 1 || port > UINT16_MAX)
            return error_new(EINVAL, "%s: expected httpGet, grpc or tcpSocket, with the number of a port", path);
    }
    return NULL;
}

static struct error *read_scrape(const char *variable, struct arena *arena, struct sidecar_settings *settings)
{
    AUTO_JSON json_t *scrape = NULL;
    TRY(read_object(variable, &scrape));
    if (!scrape || text_equal(JSON_TEXT(scrape, "scrape"), "false"))
        return NULL;
    const char *port = text_or(JSON_TEXT(scrape, "port"), "80");
    if (!port_parse(slice_of_text(port), &settings->scrape_port) || settings->scrape_port == settings->status_port)
        return error_new(EINVAL, "\"%s\" is not a port of the application", port);
    settings->scrape_path = arena_dup(arena, slice_of_text(text_or(JSON_TEXT(scrape, "path"), "/metrics")));
    return NULL;
}

struct error *sidecar_settings_read(bool was_asked, struct arena *arena, struct sidecar_settings *settings)
{
    const char *mode = text_or(getenv("PROXY_MODE"), "shared");
    if (!text_equal(mode, "shared") && !text_equal(mode, "dedicated"))
        return error_new(EINVAL, "PROXY_MODE=%s: expected shared or dedicated", mode);
    settings->enabled = was_asked || text_equal(mode, "dedicated");
    if (!settings->enabled)
        return NULL;
    settings->is_captured = !text_equal(getenv("ISTIO_META_INTERCEPTION_MODE"), "NONE");
    settings->keeps_source = text_equal(getenv("ISTIO_META_INTERCEPTION_MODE"), "TPROXY");
    TRY(read_pod(arena, &settings->pod));
    TRY(sidecar_status_port(&settings->status_port));
    TRY(error_wrap(read_probes("ISTIO_KUBE_APP_PROBERS", &settings->probes), "ISTIO_KUBE_APP_PROBERS"));
    if (!ip_addr_parse(slice_of_text(getenv("INSTANCE_IP")), &settings->ip) && settings->probes)
        return error_new(EINVAL, "ISTIO_KUBE_APP_PROBERS needs the pod's address in INSTANCE_IP");
    return error_wrap(read_scrape("ISTIO_PROMETHEUS_ANNOTATIONS", arena, settings), "ISTIO_PROMETHEUS_ANNOTATIONS");
}
