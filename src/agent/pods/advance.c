/* Does the steps that pods/steps.h names. */
#include "agent/pods/pod_private.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "kube/store.h"
#include "net/loop.h"

/* A release pauses twice: for peers to hear that the annotation is gone, and for the proxy's resets to get out. */
#define RELEASE_PAUSE_MS SECONDS(1)

enum pod_goal pod_goal(const struct pod *pod)
{
    if (pod_has_finished(pod->object))
        return GOAL_FINISHED;
    if (pod->stopped)
        return GOAL_STOPPED;
    return pod->tools->regime == REGIME_BY_LABELS ? pod->verdict : GOAL_PLAIN;
}

/* An orphan has no object to annotate, so it counts as having whatever it should. */
static enum pod_annotation effective_annotation(const struct pod *pod)
{
    if (!pod->orphaned)
        return pod->annotation;
    return pod_goal(pod) == GOAL_MESHED ? ANNOTATION_ENABLED : ANNOTATION_NONE;
}

static struct pod_facts facts_of(const struct pod *pod)
{
    return (struct pod_facts){
        .goal = pod_goal(pod),
        .has_network = pod->network || pod->status_ips.len > 0,
        .holds_netns = pod->netns_fd >= 0,
        .starting = pod->starting,
        .rules = pod->rules,
        .rules_certain = pod->rules_certain,
        .offer = zds_server_state(pod->tools->zds, pod->key),
        .offer_due = pod->offer_due,
        .proxy_connected = zds_server_count_proxies(pod->tools->zds) > 0,
        .probes_written = probes_have_written(pod->tools->probes, &pod->probed),
        .probes_failing = probes_health(pod->tools->probes) == PROBES_FAILING,
        .annotation = effective_annotation(pod),
        .pausing = timer_is_running(pod->pause),
        .hurried = pod->tools->regime == REGIME_RELEASE_AT_ONCE,
    };
}

static enum pod_step next_step(const struct pod *pod)
{
    struct pod_facts facts = facts_of(pod);
    return pod_next_step(&facts);
}

static void fail(struct pod *pod, struct error *error)
{
    bool repeated = pod->failure && text_equal(pod->failure, error->text);
    log_printf(repeated ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "agent", "%s: %s; will try again", pod_name(pod).text,
               error->text);
    free(pod->failure);
    pod->failure = TAKE_PTR(error->text);
    error_free(error);
    pod->tools->failure_count++;
    timer_start(pod->retry, backoff_next_ms(&pod->backoff));
}

void pod_forget_failure(struct pod *pod)
{
    free(TAKE_PTR(pod->failure));
    timer_stop(pod->retry);
    backoff_reset(&pod->backoff);
}

/* Without its file a pod still works; only the next agent is the poorer. */
void pod_save_network(struct pod *pod)
{
    if (!pod->network)
        return;
    pod->network->captured = pod->rules != RULES_NONE;
    struct error *error = pod_network_save(&pod->tools->finder, pod->key, pod->network);
    log_failure(LOG_LEVEL_WARN, "agent", error_wrap(error, "%s", pod_name(pod).text));
}

static struct slice netns_key(const struct netns_id *id)
{
    return slice_of(id, sizeof(*id));
}

static struct error *open_or_search(struct pod *pod, int *ret_fd)
{
    if (pod->network) {
        AUTO_ERROR struct error *error = pod_network_open(&pod->tools->finder, pod->network, ret_fd);
        if (!error || pod->starting)
            return TAKE_PTR(error);
    }
    struct pod_network *found = NULL;
    TRY(error_wrap(pod_search_network(pod, &found), "find its network namespace"));
    pod_replace_network(pod, found);
    return pod_network_open(&pod->tools->finder, pod->network, ret_fd);
}

static struct error *open_netns(struct pod *pod)
{
    AUTO_CLOSE int fd = -1;
    struct error *error = open_or_search(pod, &fd);
    if (error && error->code == ENOENT && pod->tools->regime == REGIME_RELEASE_AT_ONCE) {
        log_failure(LOG_LEVEL_WARN, "agent", error_wrap(error, "taking it that %s is not running", pod_name(pod).text));
        pod->rules = RULES_NONE;
        return NULL;
    }
    TRY(error);
    const struct pod *holder = map_get(&pod->tools->pods_by_netns, netns_key(&pod->network->id));
    if (holder)
        return error_new(EEXIST, "%s is the network namespace of %s", pod->network->path, pod_name(holder).text);
    pod->netns_fd = take_fd(&fd);
    pod->netns_id = pod->network->id;
    pod->offer_due = true;
    map_put(&pod->tools->pods_by_netns, netns_key(&pod->netns_id), pod);
    return NULL;
}

void pod_close_netns(struct pod *pod)
{
    if (pod->netns_fd < 0)
        return;
    rule_write_cancel(TAKE_PTR(pod->write));
    if (offer_stands(zds_server_state(pod->tools->zds, pod->key)))
        zds_server_keep(pod->tools->zds, pod->key); /* Takes the descriptor back. */
    map_remove(&pod->tools->pods_by_netns, netns_key(&pod->netns_id));
    close_fd(&pod->netns_fd);
}

static void on_rules_written(void *context, struct error *error, const struct rule_outcome *outcome)
{
    struct pod *pod = context;
    pod->write = NULL;
    pod_wake(pod);
    if (error) {
        fail(pod, error_wrap(error, "write its rules"));
        return;
    }
    pod->rules = pod->rules_in_write;
    pod->rules_certain = true;
    pod->fingerprint = outcome->fingerprint;
    if (pod->rules == RULES_CAPTURE)
        pod_report_capture(pod, outcome->had_rules);
    if (pod->rules == RULES_NONE) {
        pod_save_network(pod);
        log_info("agent", "%s is released", pod_name(pod).text);
    }
}

static void write_rules(struct pod *pod, enum rule_set set)
{
    /* Noted first, because nft may commit and the agent die before it hears so. */
    if (set == RULES_CAPTURE && pod->rules != RULES_CAPTURE) {
        pod->rules = RULES_CAPTURE;
        pod_save_network(pod);
    }
    pod->rules_certain = false;
    pod->rules_in_write = set;
    const struct rule_request request = {
        .netns_fd = pod->netns_fd,
        .set = set,
        .options = pod->options,
        .starting = pod->starting,
        .done = on_rules_written,
        .context = pod,
    };
    pod->write = rule_writer_start(pod->tools->writer, &request);
}

static struct error *offer(struct pod *pod)
{
    const struct zds_pod offered = {
        .uid = pod->key,
        .namespace = object_namespace(pod->object),
        .name = object_name(pod->object),
        .service_account = pod_spec_service_account(JSON_AT(pod->object, "spec")),
        .netns_fd = pod->netns_fd,
    };
    TRY(zds_server_offer(pod->tools->zds, &offered));
    pod->offer_due = pod->withdrawing = false;
    return NULL;
}

static void on_patched(void *context, const struct error *error, const json_t *object)
{
    struct pod *pod = context;
    pod->patch = NULL;
    pod_wake(pod);
    if (error) {
        fail(pod, error_new(error->code, "write its annotation: %s", error->text));
        return;
    }
    /* What the watch brought meanwhile may be the newer. If it is the older, the cost is one more patch. */
    if (!pod->changed_during_patch)
        pod->annotation = pod_annotation_of(object);
    if (pod_annotation_of(object) == ANNOTATION_NONE)
        timer_start(pod->pause, RELEASE_PAUSE_MS);
    else if (pod_annotation_of(object) == ANNOTATION_ENABLED)
        log_info("agent", "%s is enrolled", pod_name(pod).text);
    else
        log_warn("agent", "%s is captured, and its traffic fails until a proxy takes it", pod_name(pod).text);
}

/* NULL removes it. */
static void annotate(struct pod *pod, const char *value)
{
    AUTO_JSON json_t *merge = json_pack("{s:{s:{s:s?}}}", "metadata", "annotations", REDIRECTION_ANNOTATION, value);
    const struct store_patch patch = {.merge = merge, .status = true, .uid = object_uid(pod->object)};
    pod->changed_during_patch = false;
    pod->patch = store_patch(pod->tools->store, object_ref_of(KIND_POD, pod->object), &patch, on_patched, pod);
}

static struct error *take_step(struct pod *pod, enum pod_step step)
{
    switch (step) {
    case STEP_REST:
    case STEP_WAIT:
        break;
    case STEP_OPEN_NETNS:
        return open_netns(pod);
    case STEP_CLOSE_NETNS:
        pod_close_netns(pod);
        break;
    case STEP_WRITE_CAPTURE:
        write_rules(pod, RULES_CAPTURE);
        break;
    case STEP_WRITE_DRAIN:
        write_rules(pod, RULES_DRAIN);
        break;
    case STEP_REMOVE_RULES:
        write_rules(pod, RULES_NONE);
        break;
    case STEP_OFFER:
        return offer(pod);
    case STEP_REPORT_REFUSAL:
        pod->offer_due = true;
        return error_new(EIO, "the proxy refused it: %s", zds_server_refusal(pod->tools->zds, pod->key));
    case STEP_WITHDRAW:
        zds_server_withdraw(pod->tools->zds, pod->key);
        pod->withdrawing = true;
        break;
    case STEP_ANNOTATE_PENDING:
        annotate(pod, "pending");
        break;
    case STEP_ANNOTATE_ENABLED:
        annotate(pod, "enabled");
        break;
    case STEP_REMOVE_ANNOTATION:
        annotate(pod, NULL);
        break;
    }
    return NULL;
}

static void list_for_probes(struct pod *pod)
{
    enum pod_goal goal = pod_goal(pod);
    bool captured = goal != GOAL_STOPPED && goal != GOAL_FINISHED &&
                    (pod->rules == RULES_CAPTURE || (goal == GOAL_MESHED && pod->netns_fd >= 0));
    const struct ip_list *ips = pod->network && pod->network->ips.len > 0 ? &pod->network->ips : &pod->status_ips;
    probes_set(pod->tools->probes, &pod->probed, captured ? ips : NULL);
}

/* A mistake matters only to a pod in the mesh; the same annotations have their own meaning for a sidecar. */
static void report_options_fault(struct pod *pod)
{
    if (!pod->options_fault || pod->options_fault_reported || pod_goal(pod) != GOAL_MESHED)
        return;
    pod->options_fault_reported = true;
    events_report_pod(pod->tools->events, EVENT_BAD_ANNOTATION, pod->object, pod->options_fault);
}

void pod_advance(struct pod *pod)
{
    report_options_fault(pod);
    pod->was_plain = pod->was_plain || pod_goal(pod) == GOAL_PLAIN;
    if (pod->withdrawing && zds_server_state(pod->tools->zds, pod->key) == OFFER_NONE) {
        pod->withdrawing = false;
        timer_start(pod->pause, RELEASE_PAUSE_MS);
    }
    for (;;) {
        list_for_probes(pod);
        if (pod->write || pod->patch || timer_is_running(pod->retry))
            return;
        enum pod_step step = next_step(pod);
        if (step == STEP_REST) {
            pod->starting = pod->starting && pod_goal(pod) == GOAL_UNDECIDED;
            pod_forget_failure(pod);
        }
        if (step == STEP_REST || step == STEP_WAIT)
            return;
        struct error *error = take_step(pod, step);
        if (error)
            fail(pod, error);
    }
}

enum pod_state pod_state(const struct pod *pod)
{
    bool resting = !pod->write && !pod->patch && next_step(pod) == STEP_REST;
    if (pod_goal(pod) == GOAL_MESHED)
        return resting && pod->netns_fd >= 0 ? POD_ENROLLED : POD_ENROLLING;
    return resting ? POD_OUTSIDE : POD_RELEASING;
}

const char *pod_failure(const struct pod *pod)
{
    return pod->failure;
}

const char *pod_describe_wait(const struct pod *pod)
{
    struct pod_facts facts = facts_of(pod);
    if (!facts.rules_certain)
        return "its rules to be written";
    if (facts.offer != OFFER_SERVED)
        return facts.proxy_connected ? "the node's proxy to answer" : "a proxy to connect on this node";
    return facts.probes_written ? "its annotation to be written" : "the node's rules for probes to be written";
}
