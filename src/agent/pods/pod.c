#include "agent/pods/pod.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "kube/store.h"
#include "net/loop.h"

/* A release pauses twice: for peers to hear that the annotation is gone, and for the proxy's resets to get out. */
#define RELEASE_PAUSE_MS SECONDS(1)

struct pod {
    struct pod_tools *tools;
    char *uid;
    json_t *object;
    enum pod_goal verdict; /* By its labels alone. */
    bool stopped, starting;

    struct pod_network *network; /* NULL if unknown. */
    struct ip_list status_ips;   /* The last that it showed; a restarted kubelet shows none for a while. */
    int netns_fd;
    struct netns_id netns_id;
    struct probe_entry probed;

    struct pod_options options;
    enum rule_set rules;
    bool rules_certain;
    struct rule_write *write;
    enum rule_set rules_in_write;

    bool offer_due;
    bool withdrawing;

    enum pod_annotation annotation;
    struct store_call *patch;
    bool changed_during_patch;

    struct timer *pause, *retry;
    struct backoff backoff;
    char *failure;
};

static struct object_text name_of(const struct pod *pod)
{
    return object_ref_to_text(object_ref_of(KIND_POD, pod->object));
}

static void wake(void *context)
{
    struct pod *pod = context;
    pod->tools->wake(pod->tools->context);
}

bool pod_object_has_finished(const json_t *object)
{
    const char *phase = JSON_TEXT(object, "status", "phase");
    return text_equal(phase, "Succeeded") || text_equal(phase, "Failed");
}

static enum pod_goal goal_of(const struct pod *pod)
{
    if (pod_object_has_finished(pod->object))
        return GOAL_FINISHED;
    return pod->stopped ? GOAL_STOPPED : pod->verdict;
}

static struct pod_facts facts_of(const struct pod *pod)
{
    return (struct pod_facts){
        .goal = goal_of(pod),
        .has_network = pod->network || pod->status_ips.len > 0,
        .holds_netns = pod->netns_fd >= 0,
        .starting = pod->starting,
        .rules = pod->rules,
        .rules_certain = pod->rules_certain,
        .offer = zds_server_state(pod->tools->zds, pod->uid),
        .offer_due = pod->offer_due,
        .proxy_connected = zds_server_count_proxies(pod->tools->zds) > 0,
        .probes_written = probes_have_written(pod->tools->probes, &pod->probed),
        .probes_failing = probes_health(pod->tools->probes) == PROBES_FAILING,
        .annotation = pod->annotation,
        .pausing = timer_is_running(pod->pause),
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
    log_printf(repeated ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "agent", "%s: %s; will try again", name_of(pod).text,
               error->text);
    free(pod->failure);
    pod->failure = TAKE_PTR(error->text);
    error_free(error);
    pod->tools->failure_count++;
    timer_start(pod->retry, backoff_next_ms(&pod->backoff));
}

static void forget_failure(struct pod *pod)
{
    free(TAKE_PTR(pod->failure));
    timer_stop(pod->retry);
    backoff_reset(&pod->backoff);
}

/* Without its file a pod still works; only the next agent is the poorer. */
static void save_network(struct pod *pod)
{
    if (!pod->network)
        return;
    pod->network->captured = pod->rules != RULES_NONE;
    struct error *error = pod_network_save(&pod->tools->finder, pod->uid, pod->network);
    log_failure(LOG_LEVEL_WARN, "agent", error_wrap(error, "%s", name_of(pod).text));
}

static struct slice netns_key(const struct netns_id *id)
{
    return slice_of(id, sizeof(*id));
}

static struct error *open_netns(struct pod *pod)
{
    if (!pod->network)
        return error_new(ENOENT, "its network namespace is unknown, because the plugin did not see it start");
    AUTO_CLOSE int fd = -1;
    TRY(pod_network_open(&pod->tools->finder, pod->network, &fd));
    const struct pod *holder = map_get(&pod->tools->pods_by_netns, netns_key(&pod->network->id));
    if (holder)
        return error_new(EEXIST, "%s is the network namespace of %s", pod->network->path, name_of(holder).text);
    pod->netns_fd = take_fd(&fd);
    pod->netns_id = pod->network->id;
    pod->offer_due = true;
    map_put(&pod->tools->pods_by_netns, netns_key(&pod->netns_id), pod);
    return NULL;
}

static void close_netns(struct pod *pod)
{
    if (pod->netns_fd < 0)
        return;
    rule_write_cancel(TAKE_PTR(pod->write));
    enum offer_state offer = zds_server_state(pod->tools->zds, pod->uid);
    if (offer != OFFER_NONE && offer != OFFER_WITHDRAWING)
        zds_server_keep(pod->tools->zds, pod->uid); /* Takes the descriptor back. */
    map_remove(&pod->tools->pods_by_netns, netns_key(&pod->netns_id));
    close_fd(&pod->netns_fd);
}

static void on_rules_written(void *context, struct error *error)
{
    struct pod *pod = context;
    pod->write = NULL;
    if (error) {
        fail(pod, error_wrap(error, "write its rules"));
    } else {
        pod->rules = pod->rules_in_write;
        pod->rules_certain = true;
    }
    if (pod->rules == RULES_NONE) {
        save_network(pod);
        log_info("agent", "%s is released", name_of(pod).text);
    }
    wake(pod);
}

static void write_rules(struct pod *pod, enum rule_set set)
{
    /* Noted first, because nft may commit and the agent die before it hears so. */
    if (set == RULES_CAPTURE && pod->rules != RULES_CAPTURE) {
        pod->rules = RULES_CAPTURE;
        save_network(pod);
    }
    pod->rules_certain = false;
    pod->rules_in_write = set;
    const struct rule_request request = {pod->netns_fd, set, pod->options, pod->starting, on_rules_written, pod};
    pod->write = rule_writer_start(pod->tools->writer, &request);
}

static struct error *offer(struct pod *pod)
{
    const struct zds_pod offered = {
        .uid = pod->uid,
        .namespace = object_namespace(pod->object),
        .name = object_name(pod->object),
        .service_account = pod_spec_service_account(JSON_AT(pod->object, "spec")),
        .netns_fd = pod->netns_fd,
    };
    TRY(zds_server_offer(pod->tools->zds, &offered));
    pod->offer_due = pod->withdrawing = false;
    return NULL;
}

static enum pod_annotation annotation_of(const json_t *object)
{
    const json_t *value = JSON_AT(object, "metadata", "annotations", REDIRECTION_ANNOTATION);
    if (!value)
        return ANNOTATION_NONE;
    return text_equal(json_text(value), "enabled") ? ANNOTATION_ENABLED : ANNOTATION_PENDING;
}

static void on_patched(void *context, const struct error *error, const json_t *object)
{
    struct pod *pod = context;
    pod->patch = NULL;
    wake(pod);
    if (error) {
        fail(pod, error_new(error->code, "write its annotation: %s", error->text));
        return;
    }
    /* What the watch brought meanwhile may be the newer. If it is the older, the cost is one more patch. */
    if (!pod->changed_during_patch)
        pod->annotation = annotation_of(object);
    if (annotation_of(object) == ANNOTATION_NONE)
        timer_start(pod->pause, RELEASE_PAUSE_MS);
    else if (annotation_of(object) == ANNOTATION_ENABLED)
        log_info("agent", "%s is enrolled", name_of(pod).text);
    else
        log_warn("agent", "%s is captured, and its traffic fails until a proxy takes it", name_of(pod).text);
}

/* NULL removes it. */
static void annotate(struct pod *pod, const char *value)
{
    AUTO_JSON json_t *merge = json_pack("{s:{s:{s:s?}}}", "metadata", "annotations", REDIRECTION_ANNOTATION, value);
    const struct store_patch patch = {.merge = merge, .status = true, .uid = pod->uid};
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
        close_netns(pod);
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
        return error_new(EIO, "the proxy refused it: %s", zds_server_refusal(pod->tools->zds, pod->uid));
    case STEP_WITHDRAW:
        zds_server_withdraw(pod->tools->zds, pod->uid);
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
    enum pod_goal goal = goal_of(pod);
    bool captured = goal != GOAL_STOPPED && goal != GOAL_FINISHED &&
                    (pod->rules == RULES_CAPTURE || (goal == GOAL_MESHED && pod->netns_fd >= 0));
    const struct ip_list *ips = pod->network && pod->network->ips.len > 0 ? &pod->network->ips : &pod->status_ips;
    probes_set(pod->tools->probes, &pod->probed, captured ? ips : NULL);
}

void pod_advance(struct pod *pod)
{
    if (pod->withdrawing && zds_server_state(pod->tools->zds, pod->uid) == OFFER_NONE) {
        pod->withdrawing = false;
        timer_start(pod->pause, RELEASE_PAUSE_MS);
    }
    for (;;) {
        list_for_probes(pod);
        if (pod->write || pod->patch || timer_is_running(pod->retry))
            return;
        enum pod_step step = next_step(pod);
        if (step == STEP_REST) {
            pod->starting = pod->starting && goal_of(pod) == GOAL_UNDECIDED;
            forget_failure(pod);
        }
        if (step == STEP_REST || step == STEP_WAIT)
            return;
        struct error *error = take_step(pod, step);
        if (error)
            fail(pod, error);
    }
}

static void read_status_ips(struct pod *pod)
{
    struct ip_list ips = {0};
    struct ip_addr ip;
    size_t i;
    json_t *entry;
    json_array_foreach (JSON_AT(pod->object, "status", "podIPs"), i, entry) {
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

static void read_options(struct pod *pod, bool is_first)
{
    struct pod_options options;
    AUTO_ERROR struct error *error = pod_options_read(pod->tools->rules, pod->object, &options);
    bool changed = memcmp(&options, &pod->options, sizeof(options)) != 0;
    if (error && (changed || is_first))
        log_warn("agent", "%s: %s", name_of(pod).text, error->text);
    if (!changed)
        return;
    pod->options = options;
    pod->rules_certain = false;
    if (pod->rules_in_write == RULES_CAPTURE)
        rule_write_cancel(TAKE_PTR(pod->write));
}

void pod_set_object(struct pod *pod, const json_t *object)
{
    AUTO_JSON json_t *old = pod->object;
    pod->object = json_incref((json_t *)object);
    pod->annotation = annotation_of(object);
    pod->changed_during_patch = true;
    if (pod_object_has_finished(object) != pod_object_has_finished(old))
        forget_failure(pod);
    read_status_ips(pod);
    read_options(pod, !old);
}

/* With no file to say so, only the annotation tells whether a running pod has rules. */
static void take_up_earlier_work(struct pod *pod)
{
    AUTO_ERROR struct error *error = pod_network_load(&pod->tools->finder, pod->uid, &pod->network);
    if (error && error->code != ENOENT)
        log_warn("agent", "%s: %s", name_of(pod).text, error->text);
    bool annotated = pod->annotation != ANNOTATION_NONE && !json_is_true(JSON_AT(pod->object, "spec", "hostNetwork"));
    if (pod->network ? pod->network->captured : annotated && pod->status_ips.len > 0)
        pod->rules = RULES_CAPTURE;
    if (pod->rules == RULES_CAPTURE || annotated)
        zds_server_keep(pod->tools->zds, pod->uid);
}

struct pod *pod_new(struct pod_tools *tools, const json_t *object)
{
    struct pod *pod = NEW(struct pod);
    *pod = (struct pod){
        .tools = tools,
        .uid = xstrdup(object_uid(object)),
        .netns_fd = -1,
        .pause = timer_new(tools->loop, wake, pod),
        .retry = timer_new(tools->loop, wake, pod),
        .backoff = {.first_ms = 50, .longest_ms = SECONDS(5)},
    };
    pod_set_object(pod, object);
    take_up_earlier_work(pod);
    return pod;
}

void pod_free(struct pod *pod)
{
    close_netns(pod);
    store_call_cancel(pod->patch);
    probes_set(pod->tools->probes, &pod->probed, NULL);
    timer_free(pod->pause);
    timer_free(pod->retry);
    pod_network_free(pod->network);
    VECTOR_DONE(&pod->status_ips);
    json_decref(pod->object);
    free(pod->failure);
    free(pod->uid);
    free(pod);
}

void pod_delete(struct pod *pod)
{
    zds_server_withdraw(pod->tools->zds, pod->uid);
    pod_network_forget(&pod->tools->finder, pod->uid);
    pod_free(pod);
}

void pod_judge(struct pod *pod, const json_t *namespace)
{
    if (!namespace)
        return;
    bool eligible = enrolment_judge(pod->tools->policy, pod->object, namespace) == POD_ELIGIBLE;
    enum pod_goal verdict = eligible ? GOAL_MESHED : GOAL_PLAIN;
    if (verdict != pod->verdict)
        forget_failure(pod);
    pod->verdict = verdict;
}

void pod_network_started(struct pod *pod, struct pod_network *network)
{
    close_netns(pod);
    if (!pod->network || !netns_id_equal(pod->network->id, network->id))
        pod->rules = RULES_NONE;
    pod_network_free(pod->network);
    pod->network = network;
    pod->rules_certain = pod->stopped = false;
    pod->starting = true;
    forget_failure(pod);
    save_network(pod);
}

void pod_network_stopped(struct pod *pod)
{
    close_netns(pod);
    pod_network_forget(&pod->tools->finder, pod->uid);
    pod_network_free(TAKE_PTR(pod->network));
    pod->rules = RULES_NONE;
    pod->stopped = true;
    forget_failure(pod);
}

bool pod_has_network(const struct pod *pod, const char *container_id)
{
    return pod->network && text_equal(pod->network->container_id, container_id);
}

const char *pod_uid(const struct pod *pod)
{
    return pod->uid;
}

const json_t *pod_object(const struct pod *pod)
{
    return pod->object;
}

bool pod_is_eligible(const struct pod *pod)
{
    return pod->verdict == GOAL_MESHED && !pod_object_has_finished(pod->object);
}

enum pod_state pod_state(const struct pod *pod)
{
    bool resting = !pod->write && !pod->patch && next_step(pod) == STEP_REST;
    if (goal_of(pod) == GOAL_MESHED)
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
