/* Namespaces and pods that are not in the mesh in the way that they appear to be. */
#include "cli/analyze/analysis.h"

#include "agent/capture/options.h"
#include "kube/conventions/enrolment.h"
#include "kube/conventions/sidecar.h"
#include "kube/schema/formats.h"

#define SYSTEM_NAMESPACES "kube-system kube-public kube-node-lease local-path-storage"

static const struct finding_type not_enrolled = {"IST0102", FINDING_INFO,
                                                 "label it " DATAPLANE_MODE_LABEL "=ambient to enrol it, or =none"};
static const struct finding_type no_sidecar = {"IST0103", FINDING_WARNING, "restart the pod"};
static const struct finding_type two_modes = {"IST0123", FINDING_WARNING, "keep one of the labels"};
static const struct finding_type bad_annotation = {"IST0125", FINDING_WARNING, "mend the value"};
static const struct finding_type shares_uid = {"IST0144", FINDING_WARNING, "run it as another user"};
static const struct finding_type auto_in_workload = {"IST0146", FINDING_WARNING, "turn injection on for it"};
static const struct finding_type auto_in_pod = {"IST0147", FINDING_ERROR, "turn injection on for it"};
static const struct finding_type unknown_mode = {"LAT0150", FINDING_ERROR,
                                                 "write " DATAPLANE_MODE_LABEL "=ambient, on a Namespace or a pod"};
static const struct finding_type on_host_network = {"LAT0151", FINDING_WARNING,
                                                    "label it " DATAPLANE_MODE_LABEL "=none, or drop hostNetwork"};

static void check_mode(struct analysis *analysis, struct object_ref ref, const json_t *holder, const char *prefix)
{
    const char *key;
    json_t *value;
    json_object_foreach (object_labels(holder), key, value) {
        struct slice similar;
        AUTO_FREE char *field = xasprintf("%smetadata.labels.%s", prefix, key);
        if (!text_equal(key, DATAPLANE_MODE_LABEL) && words_find_similar(DATAPLANE_MODE_LABEL, key, &similar))
            findings_add(&analysis->findings, &unknown_mode, place_in(ref, field), "is misspelt, and has no effect");
        else if (text_equal(key, DATAPLANE_MODE_LABEL) && !words_include("ambient none", json_text(value)))
            findings_add(&analysis->findings, &unknown_mode, place_in(ref, field),
                         "\"%s\" is not ambient or none, and has no effect", json_text(value));
    }
    AUTO_FREE char *field = xasprintf("%smetadata.annotations." DATAPLANE_MODE_LABEL, prefix);
    if (*object_annotation(holder, DATAPLANE_MODE_LABEL))
        findings_add(&analysis->findings, &unknown_mode, place_in(ref, field), "has effect only as a label");
}

static void check_namespace(struct analysis *analysis, const json_t *namespace)
{
    struct object_ref ref = object_ref_of(KIND_NAMESPACE, namespace);
    const char *injection = object_label(namespace, INJECTION_KEY);
    bool has_revision = *object_label(namespace, REVISION_KEY);
    bool is_ambient = text_equal(object_label(namespace, DATAPLANE_MODE_LABEL), "ambient");
    check_mode(analysis, ref, namespace, "");
    check_annotations(analysis, ref, JSON_AT(namespace, "metadata"), "metadata", KIND_NAMESPACE);
    if (!*injection && !has_revision && !*object_label(namespace, DATAPLANE_MODE_LABEL) &&
        !words_include(SYSTEM_NAMESPACES, ref.name) && !text_equal(ref.name, analysis->view.site.system_namespace))
        findings_add(&analysis->findings, &not_enrolled, place_in(ref, NULL), "it is not in the mesh");
    bool is_injected = text_equal(injection, "enabled"), opts_out = *injection && !is_injected;
    if (!opts_out && is_injected + has_revision + is_ambient > 1)
        findings_add(&analysis->findings, &two_modes, place_in(ref, "metadata.labels"),
                     "it has more than one of istio-injection, istio.io/rev and " DATAPLANE_MODE_LABEL
                     "; the first of those wins");
}

/* A Pod, or a workload's template. */
struct candidate {
    struct object_ref ref;
    const json_t *pod;
    const char *prefix;
    const json_t *namespace;
    bool wants_sidecar;
};

static void check_containers(struct analysis *analysis, const struct candidate *candidate)
{
    const json_t *spec = JSON_AT(candidate->pod, "spec");
    JSON_FOR_EACH (container, JSON_AT(spec, "containers")) {
        AUTO_FREE char *field = xasprintf("%sspec.containers[%zu]", candidate->prefix, container_index);
        const json_t *user = JSON_AT(container, "securityContext", "runAsUser");
        user = user ? user : JSON_AT(spec, "securityContext", "runAsUser");
        if (candidate->wants_sidecar && json_integer_value(user) == SIDECAR_DEFAULT_ID &&
            !text_equal(JSON_TEXT(container, "name"), SIDECAR_CONTAINER))
            findings_add(&analysis->findings, &shares_uid, place_in(candidate->ref, field),
                         "it runs as user 1337, like the sidecar, so its outbound traffic may bypass the mesh");
        if (!candidate->wants_sidecar && text_equal(JSON_TEXT(container, "image"), "auto"))
            findings_add(&analysis->findings, candidate->ref.kind == KIND_POD ? &auto_in_pod : &auto_in_workload,
                         place_in(candidate->ref, field), "its image is \"auto\", but no injector will fill that in");
    }
}

static bool wants_sidecar(const struct analysis *analysis, const json_t *pod, const json_t *namespace)
{
    const char *wish = text_or(object_label(pod, SIDECAR_INJECT_KEY), object_annotation(pod, SIDECAR_INJECT_KEY));
    if (text_equal(wish, "false") || json_is_true(JSON_AT(pod, "spec", "hostNetwork")) ||
        words_include(SYSTEM_NAMESPACES, object_name(namespace)))
        return false;
    const char *injection = object_label(namespace, INJECTION_KEY);
    if (analysis->view.site.cluster)
        return text_equal(injection, "enabled") ||
               webhooks_match(analysis, object_labels(namespace), object_labels(pod));
    return *injection
               ? text_equal(injection, "enabled")
               : text_equal(wish, "true") || *object_label(namespace, REVISION_KEY) || *object_label(pod, REVISION_KEY);
}

static const char *path_to_pod(enum kind kind)
{
    if (kind == KIND_POD)
        return "";
    return kind == KIND_CRON_JOB ? "spec.jobTemplate.spec.template." : "spec.template.";
}

static void check_pod(struct analysis *analysis, enum kind kind, const json_t *object)
{
    const json_t *pod = kind == KIND_POD ? object : object_pod_template(kind, object);
    if (!pod)
        return;
    struct candidate candidate = {object_ref_of(kind, object), pod, path_to_pod(kind),
                                  .namespace = JSON_AT(analysis->namespaces_by_name, object_namespace(object))};
    candidate.wants_sidecar = wants_sidecar(analysis, pod, candidate.namespace);
    AUTO_FREE char *metadata = xasprintf("%smetadata", candidate.prefix);
    check_mode(analysis, candidate.ref, pod, candidate.prefix);
    check_annotations(analysis, candidate.ref, JSON_AT(pod, "metadata"), metadata, KIND_POD);
    check_containers(analysis, &candidate);
    struct pod_options options;
    AUTO_ERROR struct error *mistake = pod_options_read(&(struct rule_settings){0}, pod, &options);
    if (mistake)
        findings_add(&analysis->findings, &bad_annotation, place_in(candidate.ref, metadata), "%s", mistake->text);
    const char *mode =
        text_or(object_label(pod, DATAPLANE_MODE_LABEL), object_label(candidate.namespace, DATAPLANE_MODE_LABEL));
    if (text_equal(mode, "ambient") && json_is_true(JSON_AT(pod, "spec", "hostNetwork")))
        findings_add(&analysis->findings, &on_host_network, place_in(candidate.ref, NULL),
                     "it is on the host network, so it stays outside the mesh");
    if (analysis->view.site.cluster && kind == KIND_POD && candidate.wants_sidecar && !pod_is_in_mesh(pod))
        findings_add(&analysis->findings, &no_sidecar, place_in(candidate.ref, NULL),
                     "it is labelled for a sidecar, but has none");
}

static void check_own_metadata(struct analysis *analysis, enum kind kind, const json_t *workload)
{
    if (*object_label(workload, DATAPLANE_MODE_LABEL) &&
        !*object_label(object_pod_template(kind, workload), DATAPLANE_MODE_LABEL))
        findings_add(&analysis->findings, &unknown_mode,
                     place_in(object_ref_of(kind, workload), "metadata.labels." DATAPLANE_MODE_LABEL),
                     "has no effect here; it belongs in the pods' template");
    check_annotations(analysis, object_ref_of(kind, workload), JSON_AT(workload, "metadata"), "metadata", kind);
}

void check_enrolment(struct analysis *analysis)
{
    JSON_FOR_EACH (namespace, analysis->objects[KIND_NAMESPACE])
        check_namespace(analysis, namespace);
    VECTOR_FOR_EACH (manifest, &analysis->view.site.manifests.objects) {
        check_pod(analysis, (*manifest)->kind, (*manifest)->object);
        if (object_pod_template((*manifest)->kind, (*manifest)->object))
            check_own_metadata(analysis, (*manifest)->kind, (*manifest)->object);
    }
    if (analysis->view.site.planned)
        return;
    JSON_FOR_EACH (deployment, analysis->objects[KIND_DEPLOYMENT])
        check_own_metadata(analysis, KIND_DEPLOYMENT, deployment);
    AUTO_JSON json_t *owners = json_object(); /* One pod speaks for its replicas. */
    JSON_FOR_EACH (pod, analysis->objects[KIND_POD]) {
        const char *owner = JSON_TEXT(json_array_get(JSON_AT(pod, "metadata", "ownerReferences"), 0), "uid");
        if (!*owner || !JSON_AT(owners, owner))
            check_pod(analysis, KIND_POD, pod);
        json_object_set_new(owners, owner, json_true());
    }
}
