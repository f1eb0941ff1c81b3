#include "agent/events.h"

#include "base/log.h"
#include "base/metrics.h"
#include "kube/events.h"

static const char *const reason_names[] = {"CapturedLate",    "RulesRestored",   "BadAnnotation", "GlassBroken",
                                           "RepairBrokenPod", "DeleteBrokenPod", "LabelBrokenPod"};

struct events {
    struct event_recorder *recorder;
    const char *node_name;
    uint64_t counts[ARRAY_LEN(reason_names)];
};

struct events *events_new(struct store *store, const char *node_name)
{
    struct events *events = NEW(struct events);
    *events = (struct events){.recorder = event_recorder_new(store, "lateen-agent", node_name), .node_name = node_name};
    return events;
}

void events_free(struct events *events)
{
    if (events)
        event_recorder_free(events->recorder);
    free(events);
}

static void report(struct events *events, enum event_reason reason, struct object_ref about, const char *uid,
                   const char *message)
{
    log_warn("agent", "%s: %s", object_ref_to_text(about).text, message);
    events->counts[reason]++;
    event_recorder_post(events->recorder,
                        &(struct event_report){about, uid, EVENT_WARNING, reason_names[reason], message});
}

void events_report_pod(struct events *events, enum event_reason reason, const json_t *pod, const char *message)
{
    report(events, reason, object_ref_of(KIND_POD, pod), object_uid(pod), message);
}

void events_report_node(struct events *events, enum event_reason reason, const char *message)
{
    report(events, reason, (struct object_ref){KIND_NODE, NULL, events->node_name}, events->node_name, message);
}

void events_write_metrics(const struct events *events, struct buffer *out)
{
    static const struct metric reports = {"lateen_agent_events", METRIC_COUNTER, "Warnings about pods and the node."};
    metrics_write_by_label(out, &reports, "reason", reason_names, events->counts, ARRAY_LEN(reason_names));
}
