#include "agent/pods/reconciler.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "kube/store.h"
#include "net/loop.h"

#include <unistd.h>

#define PROXY_ANSWER_LIMIT_MS SECONDS(5)
/* A running ztunnel tries to reconnect at least every 15 s. */
#define PROXY_ABSENCE_LIMIT_MS SECONDS(20)

enum change { CHANGE_ADD, CHANGE_UPDATE, CHANGE_DELETE };
static const char *const change_names[] = {"add", "update", "delete"};

struct reconciler {
    struct pod_tools tools;
    struct reconciler_listener listener;
    char *network_directory;
    struct store_watch *pod_watch, *namespace_watch;
    struct map pods;    /* By key. */
    json_t *namespaces; /* By name; each has only its labels. */
    bool synced;
    struct timer *pass, *audit;
    uint64_t change_counts[ARRAY_LEN(change_names)];
};

void reconciler_wake(struct reconciler *reconciler)
{
    if (reconciler->synced)
        timer_start(reconciler->pass, 0);
}

static void wake(void *context)
{
    reconciler_wake(context);
}

/* A node has some hundreds of pods at most, and one at rest costs a few comparisons. */
static void on_pass(void *context)
{
    struct reconciler *reconciler = context;
    AUTO_VECTOR VECTOR(struct pod *) ended = {0};
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods) {
        pod_advance(pod);
        if (pod_is_orphan(pod) && !pod_holds_netns(pod) && pod_state(pod) != POD_RELEASING)
            VECTOR_PUSH(&ended, pod);
    }
    VECTOR_FOR_EACH (pod, &ended)
        pod_delete(map_remove_text(&reconciler->pods, pod_key(*pod)));
    reconciler->listener.advanced(reconciler->listener.context);
}

static void on_audit(void *context)
{
    struct reconciler *reconciler = context;
    timer_start(reconciler->audit, reconciler->tools.audit_interval_ms);
    if (reconciler->tools.regime == REGIME_BY_LABELS && probes_audit(reconciler->tools.probes))
        events_report_node(reconciler->tools.events, EVENT_RULES_RESTORED,
                           "something changed or removed the rules for the kubelet's probes; writing them again");
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct reconciler *reconciler = context;
    if (kind == KIND_NAMESPACE) {
        json_t *labels = object_labels(object);
        json_object_set_new(reconciler->namespaces, object_name(object),
                            json_pack("{s:{s:O*}}", "metadata", "labels", labels));
        return;
    }
    AUTO_FREE char *key = pod_key_of(object);
    struct pod *pod = map_get_text(&reconciler->pods, key);
    reconciler->change_counts[pod ? CHANGE_UPDATE : CHANGE_ADD]++;
    if (pod) {
        pod_set_object(pod, object);
    } else {
        pod = pod_new(&reconciler->tools, object);
        map_put_text(&reconciler->pods, pod_key(pod), pod);
    }
    reconciler->listener.pod_changed(reconciler->listener.context, object);
}

static void on_deleted(void *context, struct object_ref ref, const char *uid)
{
    struct reconciler *reconciler = context;
    if (ref.kind == KIND_NAMESPACE) {
        json_object_del(reconciler->namespaces, ref.name);
        return;
    }
    struct pod *deleted = NULL;
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods) {
        if (text_equal(object_uid(pod_object(pod)), uid))
            deleted = pod;
    }
    reconciler->change_counts[CHANGE_DELETE]++;
    reconciler->listener.pod_deleted(reconciler->listener.context, uid);
    if (deleted && !pod_orphan(deleted))
        pod_delete(map_remove_text(&reconciler->pods, pod_key(deleted)));
}

static void on_settled(void *context, uint64_t revision UNUSED)
{
    struct reconciler *reconciler = context;
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods)
        pod_judge(pod, json_object_get(reconciler->namespaces, object_namespace(pod_object(pod))));
    on_pass(reconciler);
    if (reconciler->synced)
        return;
    /* That pass has offered every pod that an earlier agent enrolled, and listed it for probes. */
    reconciler->synced = true;
    log_info("agent", "watching the %u pods of this node", reconciler->pods.len);
    pod_network_forget_others(&reconciler->tools.finder, &reconciler->pods);
    probes_start(reconciler->tools.probes);
    timer_start(reconciler->audit, reconciler->tools.audit_interval_ms);
    zds_server_start(reconciler->tools.zds);
    reconciler->listener.synced(reconciler->listener.context);
}

static void watch(struct reconciler *reconciler, const char *node_name)
{
    struct store *store = reconciler->tools.store;
    const struct store_watcher watcher = {.changed = on_changed, .deleted = on_deleted, .context = reconciler};
    AUTO_FREE char *on_this_node = xasprintf("spec.nodeName=%s", node_name);
    store_on_settled(store, on_settled, reconciler);
    reconciler->namespace_watch = store_watch(store, &(struct store_query){.kind = KIND_NAMESPACE}, &watcher);
    reconciler->pod_watch =
        store_watch(store, &(struct store_query){.kind = KIND_POD, .fields = on_this_node}, &watcher);
}

struct error *reconciler_open(struct event_base *loop, struct store *store, struct events *events,
                              const struct agent_settings *settings, const struct reconciler_listener *listener,
                              struct reconciler **ret)
{
    AUTO_FREE struct reconciler *reconciler = NEW(struct reconciler);
    struct pod_tools *tools = &reconciler->tools;
    *tools = (struct pod_tools){
        .loop = loop,
        .store = store,
        .events = events,
        .audit_interval_ms = SECONDS(settings->audit_interval_s),
        .rules = &settings->rules,
        .policy = &settings->policy,
        .wake = wake,
        .context = reconciler,
    };
    const struct zds_options zds = {
        .path = settings->zds_socket,
        .answer_limit_ms = PROXY_ANSWER_LIMIT_MS,
        .absence_limit_ms = PROXY_ABSENCE_LIMIT_MS,
        .changed = wake,
        .context = reconciler,
    };
    TRY(netns_identify(NETNS_CURRENT, &tools->finder.host));
    TRY(zds_server_open(loop, &zds, &tools->zds));
    tools->finder.directory = reconciler->network_directory = xasprintf("%s/pods", settings->run_dir);
    tools->finder.host_root = settings->host_root;
    tools->probes = probes_new(loop, &settings->rules, wake, reconciler);
    tools->writer = rule_writer_new(loop, &settings->rules);
    reconciler->listener = *listener;
    reconciler->namespaces = must_allocate(json_object());
    reconciler->pass = timer_new(loop, on_pass, reconciler);
    reconciler->audit = timer_new(loop, on_audit, reconciler);
    watch(reconciler, settings->node_name);
    *ret = TAKE_PTR(reconciler);
    return NULL;
}

void reconciler_free(struct reconciler *reconciler)
{
    if (!reconciler)
        return;
    store_on_settled(reconciler->tools.store, NULL, NULL);
    store_watch_cancel(reconciler->pod_watch);
    store_watch_cancel(reconciler->namespace_watch);
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods)
        pod_free(pod);
    map_done(&reconciler->pods);
    map_done(&reconciler->tools.pods_by_netns);
    rule_writer_free(reconciler->tools.writer);
    probes_free(reconciler->tools.probes);
    zds_server_free(reconciler->tools.zds);
    census_done(&reconciler->tools.finder.census);
    timer_free(reconciler->pass);
    timer_free(reconciler->audit);
    json_decref(reconciler->namespaces);
    free(reconciler->network_directory);
    free(reconciler);
}

struct pod *reconciler_find(const struct reconciler *reconciler, const char *namespace, const char *name)
{
    struct pod *found = NULL;
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods) {
        if (text_equal(object_name(pod_object(pod)), name) &&
            text_equal(object_namespace(pod_object(pod)), namespace) && (!found || pod_is_orphan(found)))
            found = pod;
    }
    return found;
}

const struct pod_tools *reconciler_tools(const struct reconciler *reconciler)
{
    return &reconciler->tools;
}

void reconciler_set_regime(struct reconciler *reconciler, enum pod_regime regime)
{
    reconciler->tools.regime = regime;
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods)
        pod_reconsider(pod);
    reconciler_wake(reconciler);
}

bool reconciler_has_released_all(const struct reconciler *reconciler)
{
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods) {
        if (pod_state(pod) != POD_OUTSIDE)
            return false;
    }
    return reconciler->synced;
}

void reconciler_forget_node(struct reconciler *reconciler)
{
    probes_stop(reconciler->tools.probes);
    pod_network_forget_others(&reconciler->tools.finder, &(struct map){0});
    rmdir(reconciler->network_directory);
}

const char *reconciler_why_unready(const struct reconciler *reconciler)
{
    if (!reconciler->synced)
        return "the node's pods have not been listed";
    return probes_health(reconciler->tools.probes) == PROBES_WORKING ? NULL : "the node's rules have not been written";
}

void reconciler_write_metrics(const struct reconciler *reconciler, struct buffer *out)
{
    static const struct metric proxies = {"ztunnel_connected", METRIC_GAUGE, "Proxies that are connected."};
    static const struct metric changes = {"nodeagent_reconcile_events", METRIC_COUNTER, "Changes to the node's pods."};
    static const struct metric pods = {"lateen_agent_pods", METRIC_GAUGE, "The node's pods, by state."};
    static const struct metric failures = {"lateen_agent_pod_failures", METRIC_COUNTER,
                                           "Steps of enrolling or releasing a pod that failed and are retried."};
    static const char *const state_names[POD_STATE_COUNT] = {"outside", "enrolling", "enrolled", "releasing"};
    uint64_t state_counts[POD_STATE_COUNT] = {0};
    MAP_FOR_EACH (struct pod, pod, &reconciler->pods)
        state_counts[pod_state(pod)]++;
    metrics_write_single(out, &proxies, zds_server_count_proxies(reconciler->tools.zds));
    metrics_write_by_label(out, &changes, "type", change_names, reconciler->change_counts, ARRAY_LEN(change_names));
    metrics_write_by_label(out, &pods, "state", state_names, state_counts, POD_STATE_COUNT);
    metrics_write_single(out, &failures, reconciler->tools.failure_count);
}
