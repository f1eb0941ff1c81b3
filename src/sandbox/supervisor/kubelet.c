#include "sandbox/supervisor/kubelet.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "kube/conventions/enrolment.h"
#include "sandbox/supervisor/cni.h"

/* Enough to overlap the plugin's waiting, and few enough that each call ends well within its time limit. */
enum { MAX_PLUGIN_CALLS = 8 };

enum pod_state { POD_WAITING, POD_ADDING, POD_ADDED, POD_RUNNING, POD_DELETING, POD_GONE };

struct pod {
    const struct planned_pod *planned; /* NULL once the plan has dropped it. */
    char *key;
    uint64_t serial;
    struct node *node;
    enum pod_state state;
    struct host *host;
    struct cni_attachment *attachment;
    struct error *failure; /* Of the latest attempt to start. */
    struct backoff backoff;
    int64_t retry_at_ms;
    bool enrolment_checked; /* Since the plan last changed. */
    struct list link;
};

struct kubelet {
    struct cluster *cluster;
    const struct plan *plan;
    struct enrolment_policy policy;
    struct list pods;
    char *plugins[PLAN_MAX_NODES];
    uint64_t last_serial;
    size_t plugin_calls;
    size_t leaving;
};

struct kubelet *kubelet_new(struct cluster *cluster)
{
    struct kubelet *kubelet = NEW(struct kubelet);
    kubelet->cluster = cluster;
    enrolment_policy_init(&kubelet->policy);
    list_init(&kubelet->pods);
    return kubelet;
}

static void pod_free(struct kubelet *kubelet, struct pod *pod)
{
    list_remove(&pod->link);
    cni_attachment_free(pod->attachment);
    cluster_remove_pod(kubelet->cluster, pod->host);
    error_free(pod->failure);
    free(pod->key);
    free(pod);
}

void kubelet_free(struct kubelet *kubelet)
{
    if (!kubelet)
        return;
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link)
        pod_free(kubelet, pod);
    for (size_t i = 0; i < PLAN_MAX_NODES; i++)
        free(kubelet->plugins[i]);
    enrolment_policy_done(&kubelet->policy);
    free(kubelet);
}

void kubelet_open_node(struct kubelet *kubelet, const struct node *node, const char *lateen)
{
    free(kubelet->plugins[node->number - 1]);
    kubelet->plugins[node->number - 1] = cni_plugin_beside(lateen);
}

void kubelet_follow(struct kubelet *kubelet, const struct plan *plan)
{
    kubelet->plan = plan;
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        const struct planned_pod *planned = map_get_text(&plan->pods_by_key, pod->key);
        bool was_wanted = pod->planned != NULL;
        pod->planned = planned && planned->serial == pod->serial ? planned : NULL;
        pod->enrolment_checked = false;
        if (was_wanted && !pod->planned) {
            kubelet->leaving++;
            if (pod->host)
                kill_processes_in(pod->host->uts_fd);
        }
    }
    VECTOR_FOR_EACH (planned, &plan->pods) {
        if ((*planned)->serial <= kubelet->last_serial)
            continue;
        struct pod *pod = NEW(struct pod);
        *pod = (struct pod){
            .planned = *planned,
            .key = xstrdup((*planned)->key),
            .serial = (*planned)->serial,
            .node = &kubelet->cluster->nodes[(*planned)->node - 1],
            .backoff = {.first_ms = 50, .longest_ms = 2000},
        };
        list_append(&kubelet->pods, &pod->link);
    }
    kubelet->last_serial = plan->last_serial;
}

static struct error *call_plugin(struct kubelet *kubelet, struct pod *pod, const char *command, enum pod_state state)
{
    TRY(cni_call(kubelet->cluster, pod->attachment, kubelet->plugins[pod->node->number - 1], command));
    kubelet->plugin_calls++;
    pod->state = state;
    return NULL;
}

static struct error *begin_start(struct kubelet *kubelet, struct pod *pod)
{
    const json_t *object = pod->planned->object;
    if (!pod->host)
        TRY(cluster_add_pod(kubelet->cluster, pod->node, pod->planned->host, object_namespace(object),
                            text_or(JSON_TEXT(object, "spec", "hostname"), object_name(object)), &pod->host));
    if (pod->planned->host == 0) { /* On the node's network, which needs no plugin. */
        pod->state = POD_ADDED;
        return NULL;
    }
    if (!pod->attachment) {
        AUTO_JSON json_t *stored = NULL;
        TRY(directory_get(kubelet->cluster->store, plan_ref_of(object), &stored));
        TRY(cni_attachment_new(pod->host, stored, pod->serial, &pod->attachment));
    }
    return call_plugin(kubelet, pod, "ADD", POD_ADDING);
}

static struct error *publish(struct kubelet *kubelet, struct pod *pod)
{
    AUTO_JSON json_t *patch = json_pack("{sO}", "status", JSON_AT(pod->planned->object, "status"));
    TRY(directory_patch(kubelet->cluster->store, plan_ref_of(pod->planned->object), patch));
    pod->state = POD_RUNNING;
    return NULL;
}

static void note_failure(struct pod *pod, struct error *error)
{
    if (!error)
        return;
    log_warn("kubelet", "%s: %s", pod->key, error->text);
    error_free(pod->failure);
    pod->failure = error;
    pod->retry_at_ms = clock_monotonic_ms() + backoff_next_ms(&pod->backoff);
}

static void collect_plugin(struct kubelet *kubelet, struct pod *pod)
{
    if ((pod->state != POD_ADDING && pod->state != POD_DELETING) || pod->attachment->process.pid)
        return;
    kubelet->plugin_calls--;
    struct error *error = cni_outcome(pod->attachment);
    if (pod->state == POD_DELETING)
        pod->state = POD_GONE;
    else
        pod->state = error ? POD_WAITING : POD_ADDED;
    note_failure(pod, error);
}

static void step_towards_running(struct kubelet *kubelet, struct pod *pod)
{
    if (clock_monotonic_ms() < pod->retry_at_ms)
        return;
    /* A pod that is leaving may hold the address that this one is to have. */
    if (pod->state == POD_WAITING && kubelet->leaving == 0 && kubelet->plugin_calls < MAX_PLUGIN_CALLS &&
        kubelet->plugins[pod->node->number - 1])
        note_failure(pod, begin_start(kubelet, pod));
    if (pod->state == POD_ADDED)
        note_failure(pod, publish(kubelet, pod));
}

static void step_towards_gone(struct kubelet *kubelet, struct pod *pod)
{
    if (!pod->attachment) {
        pod->state = POD_GONE;
    } else if (pod->state == POD_ADDING) {
        process_abandon(&pod->attachment->process);
    } else if (pod->state < POD_DELETING && kubelet->plugin_calls < MAX_PLUGIN_CALLS) {
        if (log_failure(LOG_LEVEL_WARN, "kubelet", call_plugin(kubelet, pod, "DEL", POD_DELETING)))
            pod->state = POD_GONE;
    }
}

bool kubelet_step(struct kubelet *kubelet)
{
    bool changed = false;
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link)
        collect_plugin(kubelet, pod);
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        if (!pod->planned) {
            step_towards_gone(kubelet, pod);
        } else if (pod->state != POD_RUNNING) {
            step_towards_running(kubelet, pod);
            changed = changed || pod->state == POD_RUNNING;
        }
        if (pod->state == POD_GONE) {
            pod_free(kubelet, pod);
            kubelet->leaving--;
            changed = true;
        }
    }
    return changed;
}

static bool is_running(const struct pod *pod)
{
    return pod->planned && pod->state == POD_RUNNING;
}

bool kubelet_is_busy(const struct kubelet *kubelet)
{
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        if (!is_running(pod))
            return true;
    }
    return false;
}

/* The agent's annotation, which the caller frees. */
static char *read_redirection(const struct kubelet *kubelet, const struct pod *pod)
{
    AUTO_JSON json_t *stored = NULL;
    error_free(directory_get(kubelet->cluster->store, plan_ref_of(pod->planned->object), &stored));
    return xstrdup(object_annotation(stored, REDIRECTION_ANNOTATION));
}

static const char *awaited_enrolment(const struct kubelet *kubelet, const struct pod *pod)
{
    const json_t *object = pod->planned->object;
    struct object_ref namespace = {.kind = KIND_NAMESPACE, .name = object_namespace(object)};
    AUTO_FREE char *redirection = read_redirection(kubelet, pod);
    if (enrolment_judge(&kubelet->policy, object, plan_find(kubelet->plan, namespace)) == POD_ELIGIBLE)
        return text_equal(redirection, "enabled") ? NULL : "join the mesh";
    return text_is_empty(redirection) ? NULL : "leave the mesh";
}

/* Completes "waiting for the pod to"; NULL if it has settled. */
static const char *awaited_of(const struct kubelet *kubelet, const struct pod *pod)
{
    if (!pod->planned)
        return "go";
    if (pod->state != POD_RUNNING)
        return "start";
    return pod->enrolment_checked ? NULL : awaited_enrolment(kubelet, pod);
}

bool kubelet_find_unsettled(struct kubelet *kubelet, struct buffer *out)
{
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        const char *awaited = awaited_of(kubelet, pod);
        pod->enrolment_checked = !awaited;
        if (!awaited)
            continue;
        buffer_printf(out, "pod %s to %s", strchr(pod->key, '/') + 1, awaited);
        if (pod->failure && pod->state != POD_RUNNING)
            buffer_printf(out, ": %s", pod->failure->text);
        return true;
    }
    return false;
}

void kubelet_list_running(const struct kubelet *kubelet, json_t *out)
{
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        if (is_running(pod))
            json_array_append(out, pod->planned->object);
    }
}

static json_t *describe_pod(const struct kubelet *kubelet, const struct pod *pod)
{
    const json_t *object = pod->planned->object, *planned_ips = JSON_AT(object, "status", "podIPs");
    json_t *ips = json_array();
    for (size_t i = 0; is_running(pod) && i < json_array_size(planned_ips); i++)
        json_array_append(ips, JSON_AT(json_array_get(planned_ips, i), "ip"));
    AUTO_FREE char *redirection = read_redirection(kubelet, pod);
    return json_pack("{ss ss ss so ss sb}", "namespace", object_namespace(object), "name", object_name(object), "node",
                     pod->node->name, "ips", ips, "serviceAccount", JSON_TEXT(object, "spec", "serviceAccountName"),
                     "meshed", text_equal(redirection, "enabled"));
}

static int compare_pods(const void *left, const void *right)
{
    const json_t *a = (*(const struct pod *const *)left)->planned->object;
    const json_t *b = (*(const struct pod *const *)right)->planned->object;
    int order = strcmp(object_namespace(a), object_namespace(b));
    return order ? order : strcmp(object_name(a), object_name(b));
}

json_t *kubelet_describe(const struct kubelet *kubelet)
{
    AUTO_VECTOR VECTOR(const struct pod *) sorted = {0};
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        if (pod->planned)
            VECTOR_PUSH(&sorted, pod);
    }
    VECTOR_SORT(&sorted, compare_pods);
    json_t *pods = json_array();
    VECTOR_FOR_EACH (pod, &sorted)
        json_array_append_new(pods, describe_pod(kubelet, *pod));
    return pods;
}

struct error *kubelet_find_host(const struct kubelet *kubelet, const char *namespace, const char *name,
                                const struct host **ret)
{
    const struct pod *found = NULL;
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        if (!pod->planned || !text_equal(object_namespace(pod->planned->object), namespace))
            continue;
        if (text_equal(object_name(pod->planned->object), name)) {
            found = pod;
            break;
        }
        if (text_equal(pod->planned->workload, name) && (!found || strcmp(pod->key, found->key) < 0))
            found = pod;
    }
    if (!found)
        return error_new(ENOENT, "there is no pod or workload %s/%s; 'lateen sandbox status' lists the pods", namespace,
                         name);
    if (!is_running(found))
        return error_new(EAGAIN, "pod %s/%s has not started%s%s", namespace, object_name(found->planned->object),
                         found->failure ? ": " : " yet", found->failure ? found->failure->text : "");
    *ret = found->host;
    return NULL;
}

void kubelet_kill_programs(const struct kubelet *kubelet)
{
    LIST_FOR_EACH (struct pod, pod, &kubelet->pods, link) {
        if (pod->host)
            kill_processes_in(pod->host->uts_fd);
    }
}
