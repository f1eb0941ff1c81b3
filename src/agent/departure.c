#include "agent/departure.h"

#include "base/clock.h"
#include "base/log.h"
#include "kube/node_affinity.h"
#include "kube/store.h"
#include "net/loop.h"

#define INQUIRY_LIMIT_MS SECONDS(4)

struct departure {
    struct store *store;
    const struct agent_settings *settings;
    departure_known_fn *known;
    void *context;
    /* An uninstall can take the agent's rights away before the signal comes. A watch outlives them. */
    struct store_watch *watch;
    struct store_call *call;
    struct timer *deadline;
    json_t *daemon_set, *node; /* The last that were seen, or NULL. */
    bool deleted, inquiring;
    bool node_is_current; /* It was read in the inquiry. An older one may lack the labels that keep the agent. */
};

static enum departure_kind judge(const struct departure *departure)
{
    const json_t *daemon_set = departure->daemon_set, *node = departure->node;
    bool unwanted =
        departure->deleted || (daemon_set && departure->node_is_current && !daemon_set_wants_node(daemon_set, node));
    if (!unwanted)
        return DEPARTURE_RESTART;
    bool keep_capture = false;
    text_parse_bool(object_annotation(node, KEEP_CAPTURE_ANNOTATION), &keep_capture);
    return keep_capture ? DEPARTURE_HAND_OVER : DEPARTURE_UNINSTALL;
}

static void decide(void *context)
{
    struct departure *departure = context;
    store_call_cancel(TAKE_PTR(departure->call));
    timer_stop(departure->deadline);
    departure->known(departure->context, judge(departure));
}

static void on_node(void *context, const struct error *error, const json_t *node)
{
    struct departure *departure = context;
    departure->call = NULL;
    if (error) {
        log_warn("agent", "look up this node: %s", error->text);
    } else {
        json_decref(departure->node);
        departure->node = json_incref((json_t *)node);
        departure->node_is_current = departure->inquiring;
    }
    if (departure->inquiring)
        decide(departure);
}

static void read_node(struct departure *departure)
{
    const struct object_ref node = {.kind = KIND_NODE, .name = departure->settings->node_name};
    store_call_cancel(departure->call);
    departure->call = store_get(departure->store, node, on_node, departure);
}

static void note_deleted(struct departure *departure, bool deleted)
{
    if (deleted && !departure->deleted && !departure->inquiring)
        read_node(departure); /* While the agent still may. */
    departure->deleted = deleted;
}

static void on_changed(void *context, enum kind kind UNUSED, const json_t *daemon_set)
{
    struct departure *departure = context;
    json_decref(departure->daemon_set);
    departure->daemon_set = json_incref((json_t *)daemon_set);
    note_deleted(departure, !text_is_empty(JSON_TEXT(daemon_set, "metadata", "deletionTimestamp")));
}

static void on_deleted(void *context, struct object_ref ref UNUSED, const char *uid UNUSED)
{
    note_deleted(context, true);
}

static void on_daemon_set(void *context, const struct error *error, const json_t *daemon_set)
{
    struct departure *departure = context;
    departure->call = NULL;
    if (!error)
        on_changed(departure, KIND_DAEMON_SET, daemon_set);
    else if (error->code == ENOENT)
        departure->deleted = true;
    else
        log_warn("agent", "look up the agent's DaemonSet: %s", error->text);
    read_node(departure);
}

void departure_inquire(struct departure *departure)
{
    const struct object_ref ref = {KIND_DAEMON_SET, departure->settings->own_namespace,
                                   departure->settings->daemon_set};
    departure->inquiring = true;
    store_call_cancel(departure->call);
    timer_start(departure->deadline, INQUIRY_LIMIT_MS);
    departure->call = store_get(departure->store, ref, on_daemon_set, departure);
}

struct departure *departure_new(struct event_base *loop, struct store *store, const struct agent_settings *settings,
                                departure_known_fn *known, void *context)
{
    struct departure *departure = NEW(struct departure);
    AUTO_FREE char *by_name = xasprintf("metadata.name=%s", settings->daemon_set);
    *departure = (struct departure){
        .store = store,
        .settings = settings,
        .known = known,
        .context = context,
        .watch = store_watch(
            store,
            &(struct store_query){
                .kind = KIND_DAEMON_SET, .namespace = settings->own_namespace, .fields = by_name, .background = true},
            &(struct store_watcher){.changed = on_changed, .deleted = on_deleted, .context = departure}),
        .deadline = timer_new(loop, decide, departure),
    };
    read_node(departure);
    return departure;
}

bool departure_runtime_remembers(const struct departure *departure)
{
    const char *runtime = JSON_TEXT(departure->node, "status", "nodeInfo", "containerRuntimeVersion");
    return !slice_starts_with(slice_of_text(runtime), "containerd://");
}

void departure_free(struct departure *departure)
{
    if (!departure)
        return;
    store_watch_cancel(departure->watch);
    store_call_cancel(departure->call);
    timer_free(departure->deadline);
    json_decref(departure->daemon_set);
    json_decref(departure->node);
    free(departure);
}
