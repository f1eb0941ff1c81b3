#include "kube/kind.h"

#include "base/text.h"

#include <stdio.h>

/* clang-format off */
#define ISTIO_NETWORKING "networking.istio.io/v1", {"networking.istio.io/v1beta1", "networking.istio.io/v1alpha3"}
#define ADMISSION "admissionregistration.k8s.io/v1", {"admissionregistration.k8s.io/v1beta1"}
#define NETWORKING "networking.k8s.io/v1", {"extensions/v1beta1"}
#define GATEWAY_API "gateway.networking.k8s.io/v1", {"gateway.networking.k8s.io/v1beta1"}
#define ISTIO_SECURITY "security.istio.io/v1", {"security.istio.io/v1beta1"}
#define ISTIO_TELEMETRY "telemetry.istio.io/v1", {"telemetry.istio.io/v1alpha1"}
#define NAMESPACED_CRD .namespaced = true, .custom = true
/* clang-format on */

static const struct kind_info kinds[KIND_COUNT + IGNORED_KIND_COUNT] = {
    [KIND_NAMESPACE] = {"Namespace", "namespaces", "v1", .namespaced = false},
    [KIND_NODE] = {"Node", "nodes", "v1", .namespaced = false},
    [KIND_POD] = {"Pod", "pods", "v1", .namespaced = true},
    [KIND_SERVICE] = {"Service", "services", "v1", .namespaced = true},
    [KIND_SERVICE_ACCOUNT] = {"ServiceAccount", "serviceaccounts", "v1", .namespaced = true},
    [KIND_CONFIG_MAP] = {"ConfigMap", "configmaps", "v1", .namespaced = true},
    [KIND_SECRET] = {"Secret", "secrets", "v1", .namespaced = true},
    [KIND_DEPLOYMENT] = {"Deployment", "deployments", "apps/v1", .namespaced = true},
    [KIND_STATEFUL_SET] = {"StatefulSet", "statefulsets", "apps/v1", .namespaced = true},
    [KIND_DAEMON_SET] = {"DaemonSet", "daemonsets", "apps/v1", .namespaced = true},
    [KIND_REPLICA_SET] = {"ReplicaSet", "replicasets", "apps/v1", .namespaced = true},
    [KIND_REPLICATION_CONTROLLER] = {"ReplicationController", "replicationcontrollers", "v1", .namespaced = true},
    [KIND_JOB] = {"Job", "jobs", "batch/v1", .namespaced = true},
    [KIND_CRON_JOB] = {"CronJob", "cronjobs", "batch/v1", {"batch/v1beta1"}, .namespaced = true},
    [KIND_LEASE] = {"Lease", "leases", "coordination.k8s.io/v1", .namespaced = true, .live_only = true},
    [KIND_EVENT] = {"Event", "events", "v1", .namespaced = true, .live_only = true},
    [KIND_VALIDATING_WEBHOOK_CONFIGURATION] = {"ValidatingWebhookConfiguration", "validatingwebhookconfigurations",
                                               "admissionregistration.k8s.io/v1", .live_only = true},
    [KIND_MUTATING_WEBHOOK_CONFIGURATION] = {"MutatingWebhookConfiguration", "mutatingwebhookconfigurations", ADMISSION,
                                             .namespaced = false},
    [KIND_NETWORK_POLICY] = {"NetworkPolicy", "networkpolicies", NETWORKING, .namespaced = true},
    [KIND_ENDPOINT_SLICE] = {"EndpointSlice", "endpointslices", "discovery.k8s.io/v1", .namespaced = true},
    [KIND_ENDPOINTS] = {"Endpoints", "endpoints", "v1", .namespaced = true},
    [KIND_SERVICE_ENTRY] = {"ServiceEntry", "serviceentries", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_WORKLOAD_ENTRY] = {"WorkloadEntry", "workloadentries", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_GATEWAY] = {"Gateway", "gateways", GATEWAY_API, NAMESPACED_CRD},
    [KIND_GATEWAY_CLASS] = {"GatewayClass", "gatewayclasses", GATEWAY_API, .custom = true},
    [KIND_AUTHORIZATION_POLICY] = {"AuthorizationPolicy", "authorizationpolicies", ISTIO_SECURITY, NAMESPACED_CRD},
    [KIND_PEER_AUTHENTICATION] = {"PeerAuthentication", "peerauthentications", ISTIO_SECURITY, NAMESPACED_CRD},
    [KIND_VIRTUAL_SERVICE] = {"VirtualService", "virtualservices", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_DESTINATION_RULE] = {"DestinationRule", "destinationrules", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_SIDECAR] = {"Sidecar", "sidecars", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_ISTIO_GATEWAY] = {"Gateway", "gateways", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_WORKLOAD_GROUP] = {"WorkloadGroup", "workloadgroups", ISTIO_NETWORKING, NAMESPACED_CRD},
    [KIND_ENVOY_FILTER] = {"EnvoyFilter", "envoyfilters", "networking.istio.io/v1alpha3", NAMESPACED_CRD},
    [KIND_PROXY_CONFIG] = {"ProxyConfig", "proxyconfigs", "networking.istio.io/v1beta1", NAMESPACED_CRD},
    [KIND_REQUEST_AUTHENTICATION] = {"RequestAuthentication", "requestauthentications", ISTIO_SECURITY, NAMESPACED_CRD},
    [KIND_TELEMETRY] = {"Telemetry", "telemetries", ISTIO_TELEMETRY, NAMESPACED_CRD},
    [KIND_WASM_PLUGIN] = {"WasmPlugin", "wasmplugins", "extensions.istio.io/v1alpha1", NAMESPACED_CRD},
    [KIND_TRAFFIC_EXTENSION] = {"TrafficExtension", "trafficextensions", "extensions.istio.io/v1alpha1",
                                NAMESPACED_CRD},
};

const struct kind_info *kind_info(enum kind kind)
{
    return &kinds[kind];
}

const char *kind_version(enum kind kind, unsigned age)
{
    if (age == 0)
        return kinds[kind].api_version;
    return age <= MAX_OLDER_VERSIONS ? kinds[kind].older_versions[age - 1] : NULL;
}

bool kind_has_version(enum kind kind, const char *api_version)
{
    for (unsigned age = 0; kind_version(kind, age); age++) {
        if (text_equal(api_version, kind_version(kind, age)))
            return true;
    }
    return false;
}

bool kind_parse(const char *name, enum kind *ret)
{
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        if (text_equal(name, kinds[kind].name)) {
            *ret = kind;
            return true;
        }
    }
    return false;
}

struct object_ref object_ref_of(enum kind kind, const json_t *object)
{
    return (struct object_ref){kind, kinds[kind].namespaced ? object_namespace(object) : "", object_name(object)};
}

char *object_ref_key(struct object_ref ref)
{
    const struct kind_info *info = &kinds[ref.kind];
    if (!info->namespaced)
        return xasprintf("%s/%s", info->plural, text_or(ref.name, ""));
    return xasprintf("%s/%s/%s", info->plural, text_or(ref.namespace, ""), text_or(ref.name, ""));
}

struct object_text object_ref_to_text(struct object_ref ref)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text, kinds[ref.kind].name);
    if (!text_is_empty(ref.name)) {
        buffer_add_byte(&text, ' ');
        if (kinds[ref.kind].namespaced && !text_is_empty(ref.namespace)) {
            text_add_printable(&text, slice_of_text(ref.namespace));
            buffer_add_byte(&text, '/');
        }
        text_add_printable(&text, slice_of_text(ref.name));
    }
    struct object_text out;
    snprintf(out.text, sizeof(out.text), "%s", buffer_text(&text));
    return out;
}

json_t *object_new(struct object_ref ref)
{
    const struct kind_info *info = &kinds[ref.kind];
    json_t *object = must_allocate(json_pack("{s:s, s:s}", "apiVersion", info->api_version, "kind", info->name));
    json_t *metadata = json_ensure_object(object, "metadata");
    json_object_set_new(metadata, "name", json_string(ref.name));
    if (info->namespaced)
        json_object_set_new(metadata, "namespace", json_string(ref.namespace));
    return object;
}

bool pod_has_finished(const json_t *pod)
{
    const char *phase = JSON_TEXT(pod, "status", "phase");
    return text_equal(phase, "Succeeded") || text_equal(phase, "Failed");
}

const char *pod_spec_service_account(const json_t *spec)
{
    return text_or(JSON_TEXT(spec, "serviceAccountName"), text_or(JSON_TEXT(spec, "serviceAccount"), "default"));
}

json_t *object_pod_template(enum kind kind, const json_t *object)
{
    switch (kind) {
    case KIND_DEPLOYMENT:
    case KIND_STATEFUL_SET:
    case KIND_DAEMON_SET:
    case KIND_REPLICA_SET:
    case KIND_REPLICATION_CONTROLLER:
    case KIND_JOB:
        return JSON_AT(object, "spec", "template");
    case KIND_CRON_JOB:
        return JSON_AT(object, "spec", "jobTemplate", "spec", "template");
    default:
        return NULL;
    }
}
