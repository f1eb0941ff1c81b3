#include "cli/install/checks.h"

#include "cli/analyze/network_plugin.h"
#include "cli/install/releases.h"
#include "cli/view/parts.h"
#include "kube/conventions/east_west.h"

#include <stdio.h>

enum { OLDEST_MINOR_VERSION = 30 };

#define MIGRATION_GUIDE "follow docs/migrate-from-istio.md, which divides the nodes between the two"

static const struct finding_type
    lacks_right = {"IST0141", FINDING_ERROR, "install as a cluster administrator"},
    too_old = {"IST0142", FINDING_ERROR, "upgrade Kubernetes"},
    other_platform = {"LAT0201", FINDING_WARNING, "leave the value platform out, to have it detected"},
    pod_security = {"LAT0202", FINDING_ERROR, "label it pod-security.kubernetes.io/enforce=privileged"},
    istio_on_nodes = {"LAT0203", FINDING_ERROR, MIGRATION_GUIDE},
    istiod_runs = {"LAT0204", FINDING_INFO, "nothing; the two share the CA, and neither touches the other's objects"},
    envoys_run = {"LAT0205", FINDING_WARNING,
                  "keep istiod for as long as there are any, or their policies stop working"},
    other_network = {"LAT0206", FINDING_WARNING, "set the label, since it alone says which network the pods are on"};

static const struct place the_cluster = {.kind = "Cluster"};

/* From a version such as "v1.34.1+k3s1". */
static bool parse_version(const char *version, uint64_t *ret_minor, uint64_t *ret_patch)
{
    struct slice rest = slice_of_text(version), minor;
    if (!slice_take_prefix(&rest, "v1.") || !slice_take_until(&rest, '.', &minor))
        return false;
    struct slice patch = slice_take_at_most(&rest, strspn((const char *)rest.data, "0123456789"));
    return slice_parse_uint(minor, UINT64_MAX, ret_minor) && slice_parse_uint(patch, UINT64_MAX, ret_patch);
}

/* Since its releases of March 2025, the image that k3d runs has its CNI plugins where any k3s does. */
static bool is_old_k3s_image(const char *version)
{
    uint64_t minor, patch;
    return parse_version(version, &minor, &patch) &&
           ((minor == 30 && patch < 11) || (minor == 31 && patch < 7) || (minor == 32 && patch < 3));
}

const char *checks_name_platform(const char *version, const json_t *node)
{
    if (strstr(version, "-gke"))
        return "gke";
    if (strstr(version, "+k3s"))
        return slice_starts_with(slice_of_text(object_name(node)), "k3d-") && is_old_k3s_image(version) ? "k3d" : "k3s";
    if (JSON_AT(object_labels(node), "microk8s.io/cluster"))
        return "microk8s";
    bool has_docker = strstr(JSON_TEXT(node, "status", "nodeInfo", "containerRuntimeVersion"), "docker");
    return has_docker && *object_label(node, "minikube.k8s.io/name") ? "minikube" : "";
}

struct error *checks_survey(struct cluster *cluster, const char *namespace, struct cluster_facts *ret)
{
    AUTO_JSON json_t *about = NULL, *nodes = NULL, *crd = NULL;
    bool is_openshift;
    TRY(cluster_request(cluster, "GET", "/version", NULL, &about));
    TRY(cluster_has_group(cluster, "security.openshift.io", &is_openshift));
    /* A right that is lacking is for the checks to report. */
    error_free(cluster_request(cluster, "GET", "/api/v1/nodes?limit=1", NULL, &nodes));
    AUTO_ERROR struct error *error = cluster_get(cluster, CRD_PATH "authorizationpolicies.security.istio.io", &crd);
    if (error && error->code != EPERM)
        return TAKE_PTR(error);
    const char *version = JSON_TEXT(about, "gitVersion");
    snprintf(ret->version, sizeof(ret->version), "%s", version);
    ret->platform =
        is_openshift ? "openshift" : checks_name_platform(version, json_array_get(JSON_AT(nodes, "items"), 0));
    /* Helm refuses to take over CRDs that plain manifests, or a release in another namespace, have left. */
    const char *owner = object_annotation(crd, "meta.helm.sh/release-namespace");
    ret->has_foreign_crds = crd && !(object_is_of_lateen(crd) && text_equal(owner, namespace));
    return NULL;
}

static void check_version(const char *version, struct findings *findings)
{
    uint64_t minor, patch;
    if (parse_version(version, &minor, &patch) && minor < OLDEST_MINOR_VERSION)
        findings_add(findings, &too_old, the_cluster, "it runs Kubernetes %s, and Lateen needs 1.%d", version,
                     OLDEST_MINOR_VERSION);
}

static struct error *check_rights(struct cluster *cluster, const char *namespace, struct findings *findings)
{
    static const struct {
        const char *verb, *group, *resource;
        bool is_namespaced;
    } rights[] = {
        {"create", "", "namespaces", false},
        {"create", "apiextensions.k8s.io", "customresourcedefinitions", false},
        {"create", "rbac.authorization.k8s.io", "clusterroles", false},
        {"create", "rbac.authorization.k8s.io", "clusterrolebindings", false},
        {"create", "admissionregistration.k8s.io", "validatingwebhookconfigurations", false},
        {"create", "admissionregistration.k8s.io", "mutatingwebhookconfigurations", false},
        {"create", "apps", "daemonsets", true},
        {"create", "apps", "deployments", true},
        {"create", "", "secrets", true}, /* Where Helm keeps a release. */
        {"list", "", "pods", false},
    };
    AUTO_BUFFER struct buffer lacking = {0};
    for (size_t i = 0; i < ARRAY_LEN(rights); i++) {
        AUTO_JSON json_t *answer = NULL,
                         *review = json_pack("{s{s{ss ss ss ss}}}", "spec", "resourceAttributes", "verb",
                                             rights[i].verb, "group", rights[i].group, "resource", rights[i].resource,
                                             "namespace", rights[i].is_namespaced ? namespace : "");
        TRY(cluster_request(cluster, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review,
                            &answer));
        if (!json_is_true(JSON_AT(answer, "status", "allowed")))
            buffer_printf(&lacking, "%s%s %s", lacking.len > 0 ? ", " : "", rights[i].verb, rights[i].resource);
    }
    if (lacking.len > 0)
        findings_add(findings, &lacks_right, the_cluster, "you may not: %s", buffer_text(&lacking));
    return NULL;
}

static struct error *keep_first(void *context, enum kind kind UNUSED, json_t *pod)
{
    json_t **first = context;
    if (!*first)
        *first = json_incref(pod);
    return NULL;
}

struct error *checks_find_istio_pod(struct cluster *cluster, const char *labels, json_t **ret)
{
    AUTO_FREE char *query = xasprintf("%s," PART_OF_LABEL "!=lateen", labels);
    *ret = NULL;
    return cluster_list(cluster, &(struct store_query){KIND_POD, .fields = "status.phase=Running", .labels = query},
                        keep_first, (void *)ret);
}

static struct error *check_istio(struct cluster *cluster, const json_t *release, struct findings *findings)
{
    static const struct {
        const char *labels, *part;
        const struct finding_type *type;
        const char *text;
    } signs[] = {
        {"k8s-app=istio-cni-node", "agent", &istio_on_nodes, "Istio's agent runs here, and a node can have only one"},
        {"app=ztunnel", "proxy", &istio_on_nodes, "ztunnel runs here, and a node can have only one kind of proxy"},
        {"app=istiod", "control", &istiod_runs, "istiod runs in this cluster"},
        {"security.istio.io/tlsMode=istio", NULL, &envoys_run, "this pod, and perhaps others, has an Envoy sidecar"},
        {"gateway.istio.io/managed", NULL, &envoys_run,
         "this pod, and perhaps others, is an Envoy waypoint or gateway"},
        {"istio,istio!=pilot,istio!=istiod", NULL, &envoys_run, "this pod, and perhaps others, is an Envoy gateway"},
    };
    for (size_t i = 0; i < ARRAY_LEN(signs); i++) {
        const json_t *own = signs[i].part ? JSON_AT(release, "values", signs[i].part) : NULL;
        bool is_divided = signs[i].type == &istio_on_nodes &&
                          (json_object_size(JSON_AT(own, "nodeSelector")) > 0 || JSON_AT(own, "affinity"));
        if (signs[i].part && (!release_has(release, signs[i].part) || is_divided))
            continue;
        AUTO_JSON json_t *pod = NULL;
        TRY(checks_find_istio_pod(cluster, signs[i].labels, &pod));
        if (pod)
            findings_add(findings, signs[i].type, place_in(object_ref_of(KIND_POD, pod), NULL), "%s", signs[i].text);
    }
    return NULL;
}

static void check_platform(const char *seen, const json_t *release, struct findings *findings)
{
    const char *chosen = JSON_TEXT(release, "values", "platform");
    if (*seen && !text_equal(seen, chosen))
        findings_add(findings, &other_platform, the_cluster, "it looks like %s, but platform is \"%s\"", seen, chosen);
}

static struct error *check_pod_security(struct cluster *cluster, const char *namespace, struct findings *findings)
{
    struct object_ref ref = {KIND_NAMESPACE, NULL, namespace};
    AUTO_JSON json_t *object = NULL;
    TRY(cluster_get_object(cluster, ref, &object));
    const char *level = text_or(object_label(object, "pod-security.kubernetes.io/enforce"), "privileged");
    if (!text_equal(level, "privileged"))
        findings_add(findings, &pod_security, place_in(ref, NULL),
                     "it enforces the Pod Security level %s, which the agent and the proxy cannot meet", level);
    return NULL;
}

/* The value names only the gateway's network, so by itself it leaves the cluster with no gateway. */
static struct error *check_network(struct cluster *cluster, const char *namespace, const json_t *release,
                                   struct findings *findings)
{
    const char *network = JSON_TEXT(release, "values", "network");
    if (!*network)
        return NULL;
    struct object_ref ref = {KIND_NAMESPACE, NULL, namespace};
    AUTO_JSON json_t *object = NULL;
    TRY(cluster_get_object(cluster, ref, &object));
    if (!text_equal(object_label(object, NETWORK_LABEL), network))
        findings_add(findings, &other_network, place_in(ref, NULL),
                     "the value network is %s, but it lacks the label " NETWORK_LABEL "=%s", network, network);
    return NULL;
}

struct error *checks_run(struct cluster *cluster, const struct cluster_facts *facts, const char *namespace,
                         const json_t *steps, struct findings *findings)
{
    check_version(facts->version, findings);
    TRY(check_rights(cluster, namespace, findings));
    if (findings_reach(findings->all, FINDING_ERROR))
        return NULL;
    const json_t *last = json_array_get(steps, json_array_size(steps) - 1);
    if (release_has_node_parts(last)) {
        check_platform(facts->platform, last, findings);
        TRY(check_pod_security(cluster, namespace, findings));
        check_network_plugin(cluster, findings);
    }
    TRY(check_network(cluster, namespace, last, findings));
    return check_istio(cluster, last, findings);
}
