#include "agent/pods/pod_private.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "kube/store.h"
#include "net/loop.h"

#include <inttypes.h>

void pod_wake(void *context)
{
    struct pod *pod = context;
    pod->tools->wake(pod->tools->context);
}

enum pod_annotation pod_annotation_of(const json_t *object)
{
    const json_t *value = JSON_AT(object, "metadata", "annotations", REDIRECTION_ANNOTATION);
    if (!value)
        return ANNOTATION_NONE;
    return text_equal(json_text(value), "enabled") ? ANNOTATION_ENABLED : ANNOTATION_PENDING;
}

/* The UID that the kubelet has for a static pod, or "" for any other. */
static const char *static_uid_of(const json_t *object)
{
    return object_annotation(object, MIRROR_ANNOTATION);
}

char *pod_key_of(const json_t *object)
{
    if (text_is_empty(static_uid_of(object)))
        return xstrdup(object_uid(object));
    /* Not by the annotation, whose author could give it the value of another pod's UID. */
    AUTO_FREE char *name = object_ref_key(object_ref_of(KIND_POD, object));
    return xasprintf("static-%016" PRIx64, hash_stable(slice_of_text(name)));
}

static void read_status_ips(struct pod *pod)
{
    struct ip_list ips = {0};
    struct ip_addr ip;
    JSON_FOR_EACH (entry, JSON_AT(pod->object, "status", "podIPs")) {
        if (ip_addr_parse(slice_of_text(JSON_TEXT(entry, "ip")), &ip))
            VECTOR_PUSH(&ips, ip);
    }
    if (ips.len == 0 && ip_addr_parse(slice_of_text(JSON_TEXT(pod->object, "status", "podIP")), &ip))
        VECTOR_PUSH(&ips, ip);
    if (ips.len > 0) {
        VECTOR_DONE(&pod->status_ips);
        pod->status_ips = ips;
    }
}

static void read_options(struct pod *pod)
{
    struct pod_options options;
    AUTO_ERROR struct error *error = pod_options_read(pod->tools->rules, pod->object, &options);
    if (!text_equal(error ? error->text : NULL, pod->options_fault)) {
        free(pod->options_fault);
        pod->options_fault = error ? TAKE_PTR(error->text) : NULL;
        pod->options_fault_reported = false;
    }
    if (memcmp(&options, &pod->options, sizeof(options)) == 0)
        return;
    pod->options = options;
    pod->rules_certain = false;
    if (pod->rules_in_write == RULES_CAPTURE)
        rule_write_cancel(TAKE_PTR(pod->write));
}

/* The containers and their statuses are most of a pod. */
static json_t *without_lists(const json_t *fields)
{
    json_t *rest = must_allocate(json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)fields, key, value) {
        if (!json_is_array(value) || text_equal(key, "podIPs"))
            json_object_set(rest, key, value);
    }
    return rest;
}

void pod_set_object(struct pod *pod, const json_t *object)
{
    AUTO_JSON json_t *old = pod->object;
    pod->object = must_allocate(json_pack("{s:O*, s:o, s:o}", "metadata", JSON_AT(object, "metadata"), "spec",
                                          without_lists(JSON_AT(object, "spec")), "status",
                                          without_lists(JSON_AT(object, "status"))));
    pod->annotation = pod_annotation_of(object);
    pod->changed_during_patch = true;
    pod->orphaned = false;
    if (pod_has_finished(object) != pod_has_finished(old))
        pod_forget_failure(pod);
    read_status_ips(pod);
    read_options(pod);
    if (!text_equal(JSON_TEXT(object, "status", "podIP"), JSON_TEXT(old, "status", "podIP")))
        timer_start(pod->audit, 0);
}

/* With no file to say so, only the annotation tells whether a running pod has rules. */
static void take_up_earlier_work(struct pod *pod)
{
    AUTO_ERROR struct error *error = pod_network_load(&pod->tools->finder, pod->key, &pod->network);
    if (error && error->code != ENOENT)
        log_warn("agent", "%s: %s", pod_name(pod).text, error->text);
    bool annotated = pod->annotation != ANNOTATION_NONE && !json_is_true(JSON_AT(pod->object, "spec", "hostNetwork"));
    bool has_started = pod->status_ips.len > 0 || text_equal(JSON_TEXT(pod->object, "status", "phase"), "Running");
    if (pod->network ? pod->network->captured : annotated && has_started)
        pod->rules = RULES_CAPTURE;
    if (pod->rules == RULES_CAPTURE || annotated)
        zds_server_keep(pod->tools->zds, pod->key);
}

struct pod *pod_new(struct pod_tools *tools, const json_t *object)
{
    struct pod *pod = NEW(struct pod);
    *pod = (struct pod){
        .tools = tools,
        .key = pod_key_of(object),
        .netns_fd = -1,
        .pause = timer_new(tools->loop, pod_wake, pod),
        .retry = timer_new(tools->loop, pod_wake, pod),
        .audit = timer_new(tools->loop, pod_audit, pod),
        .backoff = {.first_ms = 50, .longest_ms = SECONDS(5)},
    };
    pod_set_object(pod, object);
    take_up_earlier_work(pod);
    timer_start(pod->audit, 0);
    return pod;
}

void pod_free(struct pod *pod)
{
    pod_close_netns(pod);
    store_call_cancel(pod->patch);
    probes_set(pod->tools->probes, &pod->probed, NULL);
    timer_free(pod->pause);
    timer_free(pod->retry);
    timer_free(pod->audit);
    free(pod->options_fault);
    pod_network_free(pod->network);
    VECTOR_DONE(&pod->status_ips);
    json_decref(pod->object);
    free(pod->failure);
    free(pod->key);
    free(pod);
}

void pod_delete(struct pod *pod)
{
    zds_server_withdraw(pod->tools->zds, pod->key);
    pod_network_forget(&pod->tools->finder, pod->key);
    pod_free(pod);
}

bool pod_orphan(struct pod *pod)
{
    pod->orphaned = !text_is_empty(static_uid_of(pod->object)) && pod->netns_fd >= 0;
    store_call_cancel(TAKE_PTR(pod->patch));
    return pod->orphaned;
}

bool pod_is_orphan(const struct pod *pod)
{
    return pod->orphaned;
}

void pod_reconsider(struct pod *pod)
{
    if (pod->tools->regime == REGIME_RELEASE_AT_ONCE)
        store_call_cancel(TAKE_PTR(pod->patch));
    pod_forget_failure(pod);
}

void pod_judge(struct pod *pod, const json_t *namespace)
{
    if (!namespace)
        return;
    bool eligible = enrolment_judge(pod->tools->policy, pod->object, namespace) == POD_ELIGIBLE;
    enum pod_goal verdict = eligible ? GOAL_MESHED : GOAL_PLAIN;
    if (verdict != pod->verdict)
        pod_forget_failure(pod);
    pod->verdict = verdict;
}

struct error *pod_search_network(const struct pod *pod, struct pod_network **ret)
{
    const char *uid = text_or(static_uid_of(pod->object), object_uid(pod->object));
    return pod_network_search(&pod->tools->finder, uid, &pod->status_ips, ret);
}

void pod_replace_network(struct pod *pod, struct pod_network *network)
{
    pod_close_netns(pod);
    pod_network_free(pod->network);
    pod->network = network;
    pod->rules_certain = pod->stopped = pod->starting = false;
    pod_forget_failure(pod);
    pod_save_network(pod);
}

void pod_network_started(struct pod *pod, struct pod_network *network)
{
    if (!pod->network || !netns_id_equal(pod->network->id, network->id))
        pod->rules = RULES_NONE;
    pod_replace_network(pod, network);
    pod->starting = true;
}

void pod_network_stopped(struct pod *pod)
{
    pod_close_netns(pod);
    pod_network_forget(&pod->tools->finder, pod->key);
    pod_network_free(TAKE_PTR(pod->network));
    pod->rules = RULES_NONE;
    pod->stopped = true;
    pod_forget_failure(pod);
}

bool pod_has_network(const struct pod *pod, const char *container_id)
{
    return pod->network && text_equal(pod->network->container_id, container_id);
}

const char *pod_key(const struct pod *pod)
{
    return pod->key;
}

const json_t *pod_object(const struct pod *pod)
{
    return pod->object;
}

bool pod_holds_netns(const struct pod *pod)
{
    return pod->netns_fd >= 0;
}

bool pod_is_eligible(const struct pod *pod)
{
    return pod->verdict == GOAL_MESHED && pod->tools->regime == REGIME_BY_LABELS && !pod_has_finished(pod->object);
}
