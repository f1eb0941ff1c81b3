#include "control/writers/untaint.h"

#include "control/writers/queue.h"

#define AGENT_LABEL "k8s-app=istio-cni-node"

struct untainter {
    const struct writer_inputs *inputs;
    struct store_watch *node_watch, *pod_watch;
    struct write_queue *queue;
    json_t *patches;      /* By the name of each tainted node, the patch that frees it. */
    json_t *ready_agents; /* By the name of its pod, the node of each. */
};

static bool has_ready_agent(const struct untainter *untainter, const char *node)
{
    const char *pod;
    json_t *its_node;
    json_object_foreach (untainter->ready_agents, pod, its_node) {
        if (text_equal(json_text(its_node), node))
            return true;
    }
    return false;
}

static struct store_call *write_node(void *context, const char *node, store_done_fn *done, void *token)
{
    struct untainter *untainter = context;
    const struct store_patch patch = {.merge = json_object_get(untainter->patches, node)};
    if (!patch.merge || !has_ready_agent(untainter, node))
        return NULL;
    return store_patch(untainter->inputs->store, (struct object_ref){KIND_NODE, NULL, node}, &patch, done, token);
}

static void on_node_changed(void *context, enum kind kind UNUSED, const json_t *node)
{
    struct untainter *untainter = context;
    const json_t *taints = JSON_AT(node, "spec", "taints");
    AUTO_JSON json_t *kept = json_array();
    JSON_FOR_EACH (taint, taints) {
        if (!text_equal(JSON_TEXT(taint, "key"), untainter->inputs->settings->startup_taint))
            json_array_append(kept, taint);
    }
    if (json_array_size(kept) == json_array_size(taints)) {
        json_object_del(untainter->patches, object_name(node));
        return;
    }
    /* A patch replaces the whole list, so it names the version, lest it undo another's change. */
    json_object_set_new(untainter->patches, object_name(node),
                        json_pack("{s{ss} s{sO}}", "metadata", "resourceVersion",
                                  JSON_TEXT(node, "metadata", "resourceVersion"), "spec", "taints", kept));
    write_queue_add(untainter->queue, object_name(node));
}

static bool is_ready(const json_t *pod)
{
    const json_t *ready = json_find_by(JSON_AT(pod, "status", "conditions"), "type", "Ready");
    return !JSON_AT(pod, "metadata", "deletionTimestamp") && text_equal(JSON_TEXT(ready, "status"), "True");
}

static void on_pod_changed(void *context, enum kind kind UNUSED, const json_t *pod)
{
    struct untainter *untainter = context;
    const char *node = JSON_TEXT(pod, "spec", "nodeName");
    if (!is_ready(pod)) {
        json_object_del(untainter->ready_agents, object_name(pod));
        return;
    }
    json_object_set_new(untainter->ready_agents, object_name(pod), json_string(node));
    if (json_object_get(untainter->patches, node))
        write_queue_add(untainter->queue, node);
}

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct untainter *untainter = context;
    json_object_del(ref.kind == KIND_NODE ? untainter->patches : untainter->ready_agents, ref.name);
}

struct untainter *untainter_new(const struct writer_inputs *inputs)
{
    struct untainter *untainter = NEW(struct untainter);
    const struct store_query pods = {
        .kind = KIND_POD, .namespace = inputs->settings->agent_namespace, .labels = AGENT_LABEL};
    *untainter = (struct untainter){
        .inputs = inputs,
        .queue = write_queue_new(inputs, "untaint node", write_node, untainter),
        .patches = must_allocate(json_object()),
        .ready_agents = must_allocate(json_object()),
        .node_watch = store_watch(inputs->store, &(struct store_query){.kind = KIND_NODE},
                                  &(struct store_watcher){on_node_changed, on_deleted, .context = untainter}),
        .pod_watch = store_watch(inputs->store, &pods,
                                 &(struct store_watcher){on_pod_changed, on_deleted, .context = untainter}),
    };
    return untainter;
}

void untainter_free(struct untainter *untainter)
{
    if (!untainter)
        return;
    store_watch_cancel(untainter->node_watch);
    store_watch_cancel(untainter->pod_watch);
    write_queue_free(untainter->queue);
    json_decref(untainter->patches);
    json_decref(untainter->ready_agents);
    free(untainter);
}
