#include "translate/workload/pod.h"

#include "kube/conventions/enrolment.h"
#include "kube/pod_ports.h"
#include "translate/places.h"
#include "translate/service/slice.h"
#include "translate/waypoint/waypoint.h"

#define EXCLUDE "traffic.sidecar.istio.io/exclude"

/* Lateen's agent obeys these, and Istio's does not. */
static const char *const exclusions[] = {EXCLUDE "InboundPorts", EXCLUDE "OutboundPorts", EXCLUDE "OutboundIPRanges"};

struct pod {
    struct arena arena;
    struct workload_record workload;
    struct group_member on_node;
    const char *name;
    const char *uid;
    const char *node;
    const char *service_account;
    const char *workload_name;
    struct ip_addr ips[FAMILY_COUNT];
    uint8_t ip_count; /* None once it has finished, since another pod may have them by then. */
    bool healthy;
    bool host_network;
    bool is_istio_agent;
    uint8_t exclusions; /* A bit for each of those annotations. */
};

static struct pod *pod_find(const struct translator *translator, const char *namespace, const char *name)
{
    return cluster_find(translator, (struct object_ref){KIND_POD, namespace, name});
}

const struct workload_record *pod_workload(const struct translator *translator, const char *namespace, const char *name)
{
    const struct pod *pod = pod_find(translator, namespace, name);
    return pod ? &pod->workload : NULL;
}

bool translator_find_pod(const struct translator *translator, const char *namespace, const char *name,
                         struct pod_placement *ret)
{
    const struct pod *pod = pod_find(translator, namespace, name);
    if (pod)
        *ret = (struct pod_placement){pod->uid, pod->service_account, pod->node};
    return pod != NULL;
}

bool translator_node_runs(const struct translator *translator, const char *node, const char *namespace,
                          const char *service_account)
{
    GROUP_FOR_EACH (struct pod, pod, &translator->pods_by_node, node, on_node) {
        if (text_equal(pod->service_account, service_account) && text_equal(pod->workload.scope->name, namespace))
            return true;
    }
    return false;
}

static void pod_touch(const void *record)
{
    resource_touch(((const struct pod *)record)->workload.selectable.resource);
}

void pods_touch_on_node(struct translator *translator, const char *node)
{
    GROUP_FOR_EACH (struct pod, pod, &translator->pods_by_node, node, on_node)
        pod_touch(pod);
}

static bool read_ips(const json_t *status, struct pod *pod)
{
    const json_t *ips = JSON_AT(status, "podIPs");
    for (size_t i = 0; i < json_array_size(ips); i++) {
        if (i == FAMILY_COUNT ||
            !ip_addr_parse(slice_of_text(JSON_TEXT(json_array_get(ips, i), "ip")), &pod->ips[pod->ip_count++]))
            return false;
    }
    struct slice only = slice_of_text(JSON_TEXT(status, "podIP"));
    return pod->ip_count > 0 || only.len == 0 || ip_addr_parse(only, &pod->ips[pod->ip_count++]);
}

static bool is_ready(const json_t *object)
{
    const json_t *ready = json_find_by(JSON_AT(object, "status", "conditions"), "type", "Ready");
    return text_equal(JSON_TEXT(ready, "status"), "True");
}

static const json_t *controller_of(const json_t *object)
{
    JSON_FOR_EACH (owner, JSON_AT(object, "metadata", "ownerReferences")) {
        if (json_is_true(JSON_AT(owner, "controller")))
            return owner;
    }
    return NULL;
}

/* A CronJob names each Job after its scheduled time: 8 digits of minutes since 1970, or once 10 of seconds. */
static struct slice without_schedule(const char *job)
{
    const char *dash = strrchr(job, '-');
    size_t digits = dash ? strlen(dash + 1) : 0;
    bool scheduled = digits >= 8 && digits <= 10 && dash > job && strspn(dash + 1, "0123456789") == digits;
    return scheduled ? slice_of(job, dash - job) : slice_of_text(job);
}

struct slice pod_workload_name(const json_t *object)
{
    const char *chosen = object_label(object, "service.istio.io/workload-name");
    const json_t *owner = controller_of(object);
    if (*chosen || !owner || *JSON_TEXT(object, "metadata", "generateName") == '\0')
        return slice_of_text(text_or(chosen, object_name(object)));
    const char *kind = JSON_TEXT(owner, "kind"), *name = JSON_TEXT(owner, "name");
    if (text_equal(kind, "Job"))
        return without_schedule(name);
    if (text_equal(kind, "ReplicationController"))
        return slice_of_text(text_or(object_label(object, "deploymentconfig"), name));
    const char *hash =
        text_or(object_label(object, "pod-template-hash"), object_label(object, "rollouts-pod-template-hash"));
    struct slice stem = slice_of_text(name);
    if (text_equal(kind, "ReplicaSet") && *hash && slice_take_suffix(&stem, hash) && slice_take_suffix(&stem, "-"))
        return stem;
    return slice_of_text(name);
}

static void read_named_ports(const json_t *object, struct pod *pod)
{
    AUTO_VECTOR VECTOR(struct named_port) found = {0};
    struct port_cursor cursor = {0};
    for (const json_t *port; (port = pod_next_port(object, &cursor));) {
        uint16_t number;
        if (*JSON_TEXT(port, "name") && port_is_tcp(port) && port_from_json(JSON_AT(port, "containerPort"), &number))
            VECTOR_PUSH(&found, (struct named_port){keep_text(&pod->arena, JSON_TEXT(port, "name")), .number = number});
    }
    named_ports_sort(found.items, (uint32_t)found.len);
    pod->workload.ports = ARENA_COPY(&pod->arena, found.items, found.len);
    pod->workload.port_count = (uint32_t)found.len;
}

static bool describe(const struct translator *translator, const struct workload_record *record,
                     struct workload_draft *draft)
{
    const struct pod *pod = CONTAINER_OF(record, struct pod, workload);
    if (pod->ip_count == 0)
        return false;
    draft->workload = (struct workload){
        .name = pod->name,
        .workload_name = pod->workload_name,
        .service_account = pod->service_account,
        .node = pod->node,
        .network = local_network(translator),
        .locality = node_locality(translator, pod->node),
        .addresses = pod->ips,
        .address_count = pod->ip_count,
        .unhealthy = !pod->healthy,
        .host_network = pod->host_network,
        /* Also before it is marked as captured, which can be after its first connection. */
        .outbound = translator->settings.config->outbound,
    };
    services_of_workload(translator, record, draft);
    slices_of_pod(translator, record, pod->name, pod->uid, draft);
    return true;
}

/* Lateen's agent has Istio's label too, for the tools that look for it. */
static bool is_istio_agent(const json_t *object)
{
    return text_equal(object_label(object, "k8s-app"), "istio-cni-node") &&
           !text_equal(object_label(object, "app.kubernetes.io/name"), "lateen-agent");
}

static char *agent_topic(const char *node)
{
    return xasprintf("agent on %s", node);
}

bool translator_node_has_istio_agent(const struct translator *translator, const char *node)
{
    AUTO_FREE char *topic = agent_topic(node);
    ledger_depend(translator->ledger, topic);
    GROUP_FOR_EACH (struct pod, pod, &translator->pods_by_node, node, on_node) {
        if (pod->is_istio_agent)
            return true;
    }
    return false;
}

static void notify_if_agent(struct translator *translator, const struct pod *pod)
{
    AUTO_FREE char *topic = pod && pod->is_istio_agent ? agent_topic(pod->node) : NULL;
    if (topic)
        ledger_notify(translator->ledger, topic);
}

static struct error *pod_read(const struct translator *translator UNUSED, struct scope *scope, const json_t *object,
                              void *old UNUSED, void **ret_record)
{
    const json_t *spec = JSON_AT(object, "spec"), *status = JSON_AT(object, "status");
    if (text_equal(JSON_TEXT(status, "phase"), "Failed"))
        return NULL;
    AUTO_FREE struct pod *pod = NEW(struct pod);
    if (!text_equal(JSON_TEXT(status, "phase"), "Succeeded") && !read_ips(status, pod))
        return refuse_field(KIND_POD, object, "status.podIPs", "must be one or two IP addresses");
    pod->name = keep_text(&pod->arena, object_name(object));
    pod->uid = keep_text(&pod->arena, object_uid(object));
    pod->node = keep_text(&pod->arena, JSON_TEXT(spec, "nodeName"));
    pod->service_account = keep_text(&pod->arena, pod_spec_service_account(spec));
    pod->workload_name = arena_dup(&pod->arena, pod_workload_name(object));
    pod->healthy = is_ready(object) && !JSON_AT(object, "metadata", "deletionTimestamp");
    pod->host_network = json_is_true(JSON_AT(spec, "hostNetwork"));
    pod->is_istio_agent = is_istio_agent(object);
    for (size_t i = 0; i < ARRAY_LEN(exclusions); i++)
        pod->exclusions |= !text_is_empty(object_annotation(object, exclusions[i])) << i;
    pod->workload.scope = scope;
    pod->workload.kind = KIND_POD;
    pod->workload.describe = describe;
    pod->workload.waypoint = waypoint_wish_read(&pod->arena, object_labels(object), NULL);
    pod->workload.captured = text_equal(object_annotation(object, REDIRECTION_ANNOTATION), "enabled");
    read_named_ports(object, pod);
    label_index_add(&scope->labels, &pod->workload.selectable, object_labels(object));
    *ret_record = TAKE_PTR(pod);
    return NULL;
}

static void pod_replace(struct translator *translator, struct scope *scope, void *old_record, void *fresh_record)
{
    struct pod *old = old_record, *fresh = fresh_record;
    notify_if_agent(translator, old);
    notify_if_agent(translator, fresh);
    if (fresh) {
        AUTO_FREE char *uid = xasprintf("%s//Pod/%s/%s", translator->settings.cluster_id, scope->name, fresh->name);
        workload_record_claim(translator, &fresh->workload, uid);
        if (*fresh->node)
            groups_join(&translator->pods_by_node, &fresh->on_node, fresh->node);
    }
    if (old) {
        workload_record_release(scope, &old->workload);
        groups_leave(&translator->pods_by_node, &old->on_node);
        arena_done(&old->arena);
        free(old);
    }
}

static const char *pod_name(const void *record)
{
    return ((const struct pod *)record)->name;
}

static void pod_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context)
{
    const struct pod *pod = record;
    workload_record_notices(translator, &pod->workload, pod->name, visit, context);
    if (!pod->exclusions || !pod->workload.captured || !translator_node_has_istio_agent(translator, pod->node))
        return;
    AUTO_FREE char *text = xasprintf("has no effect, because node %s runs istio-cni and not Lateen's agent", pod->node);
    for (size_t i = 0; i < ARRAY_LEN(exclusions); i++) {
        AUTO_FREE char *field = xasprintf("metadata.annotations.%s", exclusions[i]);
        if (pod->exclusions & 1U << i)
            visit(context,
                  &(struct notice){{KIND_POD, pod->workload.scope->name, pod->name}, NOTICE_IGNORED, field, text});
    }
}

/* Few pods do, and the others are spared the memory of a status. */
static bool pod_may_have_remark(const void *record)
{
    const struct pod *pod = record;
    return pod->exclusions || pod->workload.waypoint;
}

const struct reader_of_kind pod_reader = {
    .read = pod_read,
    .name = pod_name,
    .replace = pod_replace,
    .touch = pod_touch,
    .notices = pod_notices,
    .may_have_remark = pod_may_have_remark,
};
