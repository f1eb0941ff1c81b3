#include "cli/status/health.h"

#include "cli/view/pods.h"
#include "cli/view/sync.h"
#include "kube/conventions/enrolment.h"
#include "kube/conventions/sidecar.h"

static const struct finding_type
    uncaptured = {"LAT0310", FINDING_ERROR,
                  "bring the node's agent and proxy up; 'kubectl describe pod' has their events"},
    never_captured = {"LAT0311", FINDING_WARNING, "take that away, or label the pod " DATAPLANE_MODE_LABEL "=none"};

struct census {
    const struct examination *examination;
    struct enrolment_policy policy;
    json_t *namespaces;
    json_int_t captured, uncaptured, sidecars, synced_sidecars;
};

static struct error *read_policy(const struct parts *parts, struct enrolment_policy *policy)
{
    VECTOR_FOR_EACH (part, &parts->all) {
        if ((*part)->role == PART_AGENT)
            return enrolment_policy_read(policy, pod_variable((*part)->pod, "EXCLUDE_NAMESPACES"),
                                         pod_variable((*part)->pod, "AMBIENT_ENABLEMENT_SELECTOR"));
    }
    return NULL;
}

static const char *explain_delay(const json_t *node)
{
    if (!json_is_object(JSON_AT(node, "agent")))
        return "its node has no agent";
    if (!json_is_true(JSON_AT(node, "agent", "ready")))
        return "its node's agent is not ready";
    if (!json_is_object(JSON_AT(node, "proxy")))
        return "its node has no proxy";
    return json_is_true(JSON_AT(node, "proxy", "ready")) ? "the agent has not enrolled it"
                                                         : "its node's proxy is not ready";
}

static struct error *count_pod(void *context, enum kind kind, json_t *pod)
{
    struct census *census = context;
    const json_t *namespace = json_object_get(census->namespaces, object_namespace(pod));
    json_t *node = json_object_get(census->examination->nodes, JSON_TEXT(pod, "spec", "nodeName"));
    if (!JSON_AT(pod, "status", "podIP") || JSON_AT(pod, "metadata", "deletionTimestamp") ||
        text_equal(JSON_TEXT(pod, "status", "phase"), "Succeeded"))
        return NULL;
    if (*object_annotation(pod, SIDECAR_STATUS_ANNOTATION)) {
        census->sidecars++;
        census->synced_sidecars += sync_has_sidecar_synced(census->examination->sync, pod);
    }
    struct findings *findings = census->examination->findings;
    enum eligibility eligibility = enrolment_judge(&census->policy, pod, namespace);
    struct place place = place_in(object_ref_of(kind, pod), NULL);
    if (text_equal(object_annotation(pod, REDIRECTION_ANNOTATION), "enabled")) {
        census->captured++;
        json_object_set_new(node, "captured", json_integer(json_integer_value(JSON_AT(node, "captured")) + 1));
    } else if (eligibility == POD_ELIGIBLE) {
        census->uncaptured++;
        findings_add(findings, &uncaptured, place, "it is labelled for the mesh, but not captured: %s",
                     explain_delay(node));
    } else if (eligibility != POD_HAS_SIDECAR && enrolment_selects(&census->policy, pod, namespace)) {
        census->uncaptured++;
        findings_add(findings, &never_captured, place, "it is labelled for the mesh, but not captured: it %s",
                     eligibility_describe(eligibility));
    }
    return NULL;
}

static struct error *take_census(const struct parts *parts, struct census *census)
{
    TRY(read_policy(parts, &census->policy));
    TRY(site_list(parts->site, &(struct store_query){.kind = KIND_NAMESPACE}, visit_to_file_by_name,
                  census->namespaces));
    return site_list(parts->site, &(struct store_query){KIND_POD, .fields = "status.phase!=Failed"}, count_pod, census);
}

struct error *health_examine_pods(const struct examination *self, json_t *health)
{
    AUTO_JSON json_t *namespaces = json_object();
    struct census census = {self, .namespaces = namespaces};
    enrolment_policy_init(&census.policy);
    struct error *error = take_census(self->parts, &census);
    enrolment_policy_done(&census.policy);
    json_object_set_new(health, "pods",
                        json_pack("{sI sI}", "captured", census.captured, "uncaptured", census.uncaptured));
    json_object_set_new(health, "sidecars",
                        json_pack("{sI sI}", "pods", census.sidecars, "synced", census.synced_sidecars));
    return error;
}
