#include "agent/calls/admission.h"

#include "agent/sidecars/capture.h"
#include "base/log.h"
#include "kube/store.h"
#include "net/loop.h"

enum { LOOK_AGAIN_MS = 500 }; /* While the store and the cache disagree about a pod. */

enum stage { STAGE_FINDING_POD, STAGE_ENROLLING, STAGE_CAPTURING_SIDECAR };

struct admission {
    struct admission_request request;
    const struct pod_tools *tools;
    enum stage stage;
    char *enrolling_key;
    struct store_call *lookup;
    struct timer *next_lookup;
    json_t *live_pod;
    struct sidecar_write *sidecar_write;
};

static void admit(struct admission *admission)
{
    admission->request.decided(admission->request.context, NULL);
}

static void refuse(struct admission *admission, struct error *error)
{
    admission->request.decided(admission->request.context, error);
}

static struct pod *find_pod(const struct admission *admission)
{
    const struct admission_request *request = &admission->request;
    return reconciler_find(request->reconciler, request->pod.namespace, request->pod.name);
}

/* The kubelet knows a static pod by another UID than the one that its mirror has. Some runtimes send none. */
static bool is_same_pod(const struct admission *admission, const json_t *pod)
{
    const char *uid = JSON_TEXT(admission->request.fields, "uid");
    return text_is_empty(uid) || text_equal(uid, object_uid(pod)) ||
           JSON_AT(pod, "metadata", "annotations", MIRROR_ANNOTATION);
}

/* `pod` is NULL if the watch has yet to show it, and then it finds the network's file when it comes. */
static struct error *report_network(const struct admission *admission, struct pod *pod, const char *key)
{
    const struct network_finder *finder = &admission->tools->finder;
    AUTO_POD_NETWORK struct pod_network *network = NULL;
    TRY(pod_network_from_request(finder, admission->request.fields, &network));
    if (!pod)
        return pod_network_save(finder, key, network);
    pod_network_started(pod, TAKE_PTR(network));
    reconciler_wake(admission->request.reconciler);
    return NULL;
}

static void admit_outside_mesh(struct admission *admission, enum eligibility reason)
{
    struct object_text name = object_ref_to_text(admission->request.pod);
    AUTO_FREE char *key = pod_key_of(admission->live_pod);
    struct pod *pod = find_pod(admission);
    struct error *error = report_network(admission, pod && text_equal(pod_key(pod), key) ? pod : NULL, key);
    log_failure(LOG_LEVEL_WARN, "cni", error_wrap(error, "%s cannot be enrolled later", name.text));
    log_debug("cni", "%s %s", name.text, eligibility_describe(reason));
    admit(admission);
}

static void on_sidecar_captured(void *context, struct error *error)
{
    struct admission *admission = context;
    admission->sidecar_write = NULL;
    if (error)
        refuse(admission, error);
    else
        admit(admission);
}

static void capture_sidecar(struct admission *admission)
{
    AUTO_POD_NETWORK struct pod_network *network = NULL;
    admission->stage = STAGE_CAPTURING_SIDECAR;
    struct error *error = pod_network_from_request(&admission->tools->finder, admission->request.fields, &network);
    if (!error)
        error = sidecar_write_start(admission->tools, admission->live_pod, network, on_sidecar_captured, admission,
                                    &admission->sidecar_write);
    if (error)
        refuse(admission, error);
}

static void on_live_namespace(void *context, const struct error *error, const json_t *namespace)
{
    struct admission *admission = context;
    admission->lookup = NULL;
    if (error) {
        refuse(admission, error_new(error->code, "look its namespace up: %s", error->text));
        return;
    }
    enum eligibility eligibility = enrolment_judge(admission->tools->policy, admission->live_pod, namespace);
    if (sidecar_needs_node_capture(admission->live_pod))
        capture_sidecar(admission);
    else if (eligibility != POD_ELIGIBLE)
        admit_outside_mesh(admission, eligibility);
    else if (pod_has_finished(admission->live_pod))
        refuse(admission, error_new(ESRCH, "it has finished"));
    else /* It waits for the cache, which would otherwise release it again. */
        timer_start(admission->next_lookup, LOOK_AGAIN_MS);
}

static struct error *check_live_pod(const struct admission *admission, const json_t *pod)
{
    if (!is_same_pod(admission, pod))
        return error_new(ESTALE, "the pod of that name has the UID %s, not %s", object_uid(pod),
                         JSON_TEXT(admission->request.fields, "uid"));
    const char *node = JSON_TEXT(pod, "spec", "nodeName"), *this_node = admission->request.node_name;
    if (!text_equal(node, this_node))
        return error_new(EINVAL, "it belongs to node \"%s\", and this is %s", node, this_node);
    return NULL;
}

static void on_live_pod(void *context, const struct error *error, const json_t *pod)
{
    struct admission *admission = context;
    admission->lookup = NULL;
    struct error *fault =
        error ? error_new(error->code, "look it up: %s", error->text) : check_live_pod(admission, pod);
    if (fault) {
        refuse(admission, fault);
        return;
    }
    json_decref(admission->live_pod);
    admission->live_pod = json_incref((json_t *)pod);
    const struct object_ref namespace = {.kind = KIND_NAMESPACE, .name = admission->request.pod.namespace};
    admission->lookup = store_get(admission->tools->store, namespace, on_live_namespace, admission);
}

static void look_up(void *context)
{
    struct admission *admission = context;
    admission->lookup = store_get(admission->tools->store, admission->request.pod, on_live_pod, admission);
}

static void begin_enrolling(struct admission *admission, struct pod *pod)
{
    store_call_cancel(TAKE_PTR(admission->lookup));
    timer_stop(admission->next_lookup);
    admission->stage = STAGE_ENROLLING;
    text_replace(&admission->enrolling_key, pod_key(pod));
    struct error *error = report_network(admission, pod, pod_key(pod));
    if (error)
        refuse(admission, error);
}

static void review_finding(struct admission *admission, struct pod *pod)
{
    admission->stage = STAGE_FINDING_POD;
    if (admission->tools->regime != REGIME_BY_LABELS)
        admit(admission);
    else if (pod && pod_is_eligible(pod) && is_same_pod(admission, pod_object(pod)))
        begin_enrolling(admission, pod);
    else if (!admission->lookup && !timer_is_running(admission->next_lookup))
        look_up(admission);
}

static void review_enrolling(struct admission *admission, struct pod *pod)
{
    if (!pod || !pod_is_eligible(pod) || !text_equal(pod_key(pod), admission->enrolling_key))
        review_finding(admission, pod);
    else if (!pod_has_network(pod, JSON_TEXT(admission->request.fields, "container")))
        refuse(admission, error_new(ESTALE, "the runtime has replaced or removed this network meanwhile"));
    else if (pod_failure(pod))
        refuse(admission, error_new(EIO, "%s", pod_failure(pod)));
    else if (pod_state(pod) == POD_ENROLLED)
        admit(admission);
}

void admission_review(struct admission *admission)
{
    if (admission->stage == STAGE_FINDING_POD)
        review_finding(admission, find_pod(admission));
    else if (admission->stage == STAGE_ENROLLING)
        review_enrolling(admission, find_pod(admission));
}

const char *admission_describe_wait(const struct admission *admission)
{
    if (admission->stage == STAGE_CAPTURING_SIDECAR)
        return "its sidecar's rules";
    const struct pod *pod = admission->stage == STAGE_ENROLLING ? find_pod(admission) : NULL;
    return pod ? pod_describe_wait(pod) : "the pod to be looked up";
}

struct admission *admission_new(const struct admission_request *request)
{
    const struct pod_tools *tools = reconciler_tools(request->reconciler);
    struct admission *admission = NEW(struct admission);
    *admission = (struct admission){
        .request = *request,
        .tools = tools,
        .next_lookup = timer_new(tools->loop, look_up, admission),
    };
    return admission;
}

void admission_free(struct admission *admission)
{
    if (!admission)
        return;
    store_call_cancel(admission->lookup);
    sidecar_write_cancel(admission->sidecar_write);
    timer_free(admission->next_lookup);
    json_decref(admission->live_pod);
    free(admission->enrolling_key);
    free(admission);
}
