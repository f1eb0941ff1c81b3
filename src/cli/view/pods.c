#include "cli/view/pods.h"

#include "base/text.h"

const json_t *part_container(const json_t *pod)
{
    return json_array_get(JSON_AT(pod, "spec", "containers"), 0);
}

const json_t *part_container_status(const json_t *pod)
{
    return json_array_get(JSON_AT(pod, "status", "containerStatuses"), 0);
}

const char *pod_variable(const json_t *pod, const char *name)
{
    return json_string_value(JSON_AT(json_find_named(JSON_AT(part_container(pod), "env"), name), "value"));
}

const char *pod_trouble(const json_t *pod, struct arena *arena)
{
    const json_t *conditions = JSON_AT(pod, "status", "conditions");
    if (text_equal(JSON_TEXT(json_find_by(conditions, "type", "Ready"), "status"), "True"))
        return "";
    const json_t *status = part_container_status(pod);
    const json_t *waiting = JSON_AT(status, "state", "waiting");
    if (!waiting && !JSON_AT(pod, "spec", "nodeName"))
        waiting = json_find_by(conditions, "type", "PodScheduled");
    if (!JSON_AT(waiting, "reason"))
        return JSON_AT(status, "state", "running") ? "running, but not ready" : "not running";
    /* Of a container that keeps failing, its last words say more than the kubelet's. */
    struct slice words = slice_trim(slice_of_text(JSON_TEXT(status, "lastState", "terminated", "message"))), line;
    while (slice_take_until(&words, '\n', &line))
        continue;
    words = words.len > 0 ? words : slice_of_text(JSON_TEXT(waiting, "message"));
    return arena_printf(arena, "%s%s%.*s", JSON_TEXT(waiting, "reason"), words.len > 0 ? ": " : "", SLICE_ARGS(words));
}

static bool has_pod_since(struct cluster *cluster, const json_t *workload, const char *time)
{
    AUTO_JSON json_t *pods = NULL;
    error_free(
        cluster_collect(cluster, &(struct store_query){KIND_POD, .namespace = object_namespace(workload)}, &pods));
    JSON_FOR_EACH (pod, pods) {
        if (json_find_by(JSON_AT(pod, "metadata", "ownerReferences"), "uid", object_uid(workload)) &&
            strcmp(JSON_TEXT(pod, "metadata", "creationTimestamp"), time) > 0)
            return true;
    }
    return false;
}

char *workload_refusal(struct cluster *cluster, const json_t *workload)
{
    const json_t *status = JSON_AT(workload, "status");
    const json_t *failure = json_find_by(JSON_AT(status, "conditions"), "type", "ReplicaFailure");
    if (failure)
        return xstrdup(JSON_TEXT(failure, "message"));
    if (json_integer_value(JSON_AT(status, "updatedNumberScheduled")) >=
        json_integer_value(JSON_AT(status, "desiredNumberScheduled")))
        return NULL;
    /* A DaemonSet has no such condition, only Events, which outlast their cause. */
    AUTO_FREE char *fields = xasprintf("reason=FailedCreate,involvedObject.uid=%s", object_uid(workload));
    AUTO_JSON json_t *events = NULL;
    error_free(cluster_collect(cluster, &(struct store_query){KIND_EVENT, object_namespace(workload), .fields = fields},
                               &events));
    JSON_FOR_EACH (event, events) {
        if (strcmp(JSON_TEXT(event, "lastTimestamp"), JSON_TEXT(failure, "lastTimestamp")) >= 0)
            failure = event;
    }
    bool holds = failure && !has_pod_since(cluster, workload, JSON_TEXT(failure, "lastTimestamp"));
    return holds ? xstrdup(JSON_TEXT(failure, "message")) : NULL;
}

const char *gateway_service_trouble(const json_t *service)
{
    if (!service || json_array_size(JSON_AT(service, "status", "loadBalancer", "ingress")) > 0 ||
        json_array_size(JSON_AT(service, "spec", "externalIPs")) > 0)
        return NULL;
    return "it has no external address yet, so other networks cannot reach this one";
}
