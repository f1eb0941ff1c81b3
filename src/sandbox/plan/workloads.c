/* The pods that each manifest stands for. */
#include "sandbox/plan/planner.h"

#include "base/hash.h"
#include "kube/conventions/enrolment.h"

#include <inttypes.h>
#include <stdio.h>

/* Leaves room, in a name of 253 bytes, for the hash and the index. */
enum { MAX_NAME_PREFIX = 230 };

struct workload {
    const json_t *manifest;
    enum kind kind;
    const json_t *template;
    uint64_t fingerprint;
    char hash[6];
};

static uint64_t fingerprint_of(const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, value, JSON_COMPACT | JSON_SORT_KEYS);
    return hash_stable(buffer_slice(&text));
}

static void default_port_protocols(const json_t *containers)
{
    JSON_FOR_EACH (container, containers) {
        JSON_FOR_EACH (port, JSON_AT(container, "ports")) {
            if (text_is_empty(JSON_TEXT(port, "protocol")))
                json_object_set_new(port, "protocol", json_string("TCP"));
        }
    }
}

/* Takes the reference to `object`. */
static struct error *draft_pod(struct planner *planner, json_t *object, uint64_t fingerprint, struct pod_draft draft)
{
    AUTO_JSON json_t *owned = object;
    struct plan *plan = planner->plan;
    if (plan_find(plan, plan_ref_of(object)))
        return planner_refuse(planner, draft.source, "metadata.name", "another object also makes a pod named %s",
                              object_name(object));
    json_t *spec = json_ensure_object(object, "spec");
    json_object_set_new(spec, "serviceAccountName", json_string(pod_spec_service_account(spec)));
    default_port_protocols(JSON_AT(spec, "containers"));
    default_port_protocols(JSON_AT(spec, "initContainers"));
    if (!draft.exported)
        json_object_del(JSON_AT(object, "metadata", "annotations"), REDIRECTION_ANNOTATION);
    draft.pod = NEW(struct planned_pod);
    *draft.pod = (struct planned_pod){
        .object = planner_add(planner, TAKE_PTR(owned)),
        .key = plan_key_of(object),
        .workload = xstrdup(object_name(draft.source)),
        .fingerprint = fingerprint,
    };
    VECTOR_PUSH(&plan->pods, draft.pod);
    map_put_text(&plan->pods_by_key, draft.pod->key, draft.pod);
    VECTOR_PUSH(&planner->drafts, draft);
    return NULL;
}

static struct error *draft_bare_pod(struct planner *planner, const json_t *manifest)
{
    const json_t *status = JSON_AT(manifest, "status"), *ips = JSON_AT(status, "podIPs");
    bool exported =
        planner->imagined && (pod_has_finished(manifest) || json_array_size(ips) > 0 || JSON_AT(status, "podIP"));
    if (exported) {
        json_object_set_new(planner->taken_ips, JSON_TEXT(status, "podIP"), json_string("a pod"));
        JSON_FOR_EACH (entry, ips)
            json_object_set_new(planner->taken_ips, JSON_TEXT(entry, "ip"), json_string("a pod"));
    }
    return draft_pod(planner, json_deep_copy(manifest), fingerprint_of(JSON_AT(manifest, "spec")),
                     (struct pod_draft){.source = manifest, .node_field = "spec.nodeName", .exported = exported});
}

static void set_owner(json_t *pod, enum kind kind, const char *name, uint64_t fingerprint)
{
    json_t *metadata = JSON_AT(pod, "metadata");
    json_t *uid = json_sprintf("00000000-0000-4000-8000-%012" PRIx64, fingerprint >> 16);
    json_object_set_new(metadata, "generateName", json_sprintf("%.*s-", MAX_NAME_PREFIX, name));
    json_object_set_new(metadata, "ownerReferences",
                        json_pack("[{ss ss ss so sb}]", "apiVersion", kind_info(kind)->api_version, "kind",
                                  kind_info(kind)->name, "name", name, "uid", uid, "controller", true));
}

static void give_stable_identity(json_t *pod, const json_t *stateful_set, int64_t index)
{
    AUTO_FREE char *ordinal = xasprintf("%" PRId64, index);
    planner_set_label(pod, "statefulset.kubernetes.io/pod-name", object_name(pod));
    planner_set_label(pod, "apps.kubernetes.io/pod-index", ordinal);
    json_object_set(JSON_AT(pod, "spec"), "hostname", JSON_AT(pod, "metadata", "name"));
    if (!text_is_empty(JSON_TEXT(stateful_set, "spec", "serviceName")))
        json_object_set(JSON_AT(pod, "spec"), "subdomain", JSON_AT(stateful_set, "spec", "serviceName"));
}

static struct error *draft_replica(struct planner *planner, const struct workload *workload, int64_t index,
                                   const struct planner_node *node)
{
    const char *owner = object_name(workload->manifest);
    AUTO_FREE char *revision = xasprintf("%.*s-%s", MAX_NAME_PREFIX, owner, workload->hash);
    AUTO_FREE char *name = xasprintf("%s-%" PRId64, workload->kind == KIND_STATEFUL_SET ? owner : revision, index);
    json_t *pod = object_new((struct object_ref){KIND_POD, object_namespace(workload->manifest), name});
    json_object_set_new(pod, "spec", json_deep_copy(JSON_AT(workload->template, "spec")));
    planner_take_metadata(pod, workload->template);
    if (workload->kind == KIND_DEPLOYMENT) {
        planner_set_label(pod, "pod-template-hash", workload->hash);
        set_owner(pod, KIND_REPLICA_SET, revision, workload->fingerprint);
    } else {
        set_owner(pod, workload->kind, owner, workload->fingerprint);
    }
    if (workload->kind == KIND_STATEFUL_SET)
        give_stable_identity(pod, workload->manifest, index);
    if (workload->kind == KIND_JOB && strlen(owner) <= MAX_LABEL_LEN) {
        planner_set_label(pod, "job-name", owner);
        planner_set_label(pod, "batch.kubernetes.io/job-name", owner);
    }
    if (node)
        json_object_set_new(JSON_AT(pod, "spec"), "nodeName", json_string(object_name(node->object)));
    const char *field = workload->kind == KIND_CRON_JOB ? "spec.jobTemplate.spec.template.spec.nodeName"
                                                        : "spec.template.spec.nodeName";
    return draft_pod(planner, pod, workload->fingerprint,
                     (struct pod_draft){.source = workload->manifest, .node_field = field});
}

static int64_t number_or(const json_t *value, int64_t fallback)
{
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

/* Jobs, scheduled or not, are caught in mid-run. */
static int64_t replica_count(const struct workload *workload)
{
    const json_t *spec = JSON_AT(workload->manifest, "spec");
    if (workload->kind != KIND_JOB && workload->kind != KIND_CRON_JOB)
        return number_or(JSON_AT(spec, "replicas"), 1);
    const json_t *job = workload->kind == KIND_JOB ? spec : JSON_AT(spec, "jobTemplate", "spec");
    int64_t parallelism = number_or(JSON_AT(job, "parallelism"), 1);
    int64_t completions = number_or(JSON_AT(job, "completions"), parallelism);
    if (json_is_true(JSON_AT(spec, "suspend")))
        return 0;
    return completions < parallelism ? completions : parallelism;
}

static struct error *check_room(struct planner *planner, const json_t *manifest, int64_t count)
{
    if (count > PLAN_MAX_PODS - (int64_t)planner->drafts.len)
        return planner_refuse(planner, manifest, "spec.replicas", "that makes more than %d pods in all", PLAN_MAX_PODS);
    return NULL;
}

static struct error *draft_daemons(struct planner *planner, const struct workload *workload)
{
    const json_t *spec = JSON_AT(workload->template, "spec");
    const char *only = JSON_TEXT(spec, "nodeName");
    if (!text_is_empty(only))
        return draft_replica(planner, workload, 0, NULL);
    TRY(check_room(planner, workload->manifest, (int64_t)planner->nodes.len));
    VECTOR_FOR_EACH (node, &planner->nodes) {
        if (planner_node_suits(planner, *node, spec))
            TRY(draft_replica(planner, workload, (*node)->number - 1, *node));
    }
    return NULL;
}

static struct error *draft_workload(struct planner *planner, struct workload *workload)
{
    workload->fingerprint = fingerprint_of(workload->template) + workload->kind;
    snprintf(workload->hash, sizeof(workload->hash), "%05x", (unsigned)(workload->fingerprint & 0xfffff));
    if (workload->kind == KIND_DAEMON_SET)
        return draft_daemons(planner, workload);
    int64_t count = replica_count(workload);
    int64_t first = (int32_t)number_or(JSON_AT(workload->manifest, "spec", "ordinals", "start"), 0);
    TRY(check_room(planner, workload->manifest, count));
    for (int64_t i = 0; i < count; i++)
        TRY(draft_replica(planner, workload, first + i, NULL));
    return NULL;
}

/* An export has a Deployment, its ReplicaSets and their Pods. Only the last of such a chain may count. */
static json_t *find_controllers(const struct planner *planner)
{
    json_t *keys = json_object();
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        const json_t *owners = JSON_AT(*manifest, "metadata", "ownerReferences");
        JSON_FOR_EACH (owner, owners) {
            struct object_ref ref = {.namespace = object_namespace(*manifest), .name = JSON_TEXT(owner, "name")};
            if (!json_is_true(JSON_AT(owner, "controller")) || !kind_parse(JSON_TEXT(owner, "kind"), &ref.kind))
                continue;
            AUTO_FREE char *key = plan_key(ref);
            json_object_set_new(keys, key, json_true());
        }
    }
    return keys;
}

struct error *planner_draft_pods(struct planner *planner)
{
    AUTO_JSON json_t *controllers = find_controllers(planner);
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        struct workload workload = {.manifest = *manifest, .kind = plan_ref_of(*manifest).kind};
        workload.template = object_pod_template(workload.kind, *manifest);
        AUTO_FREE char *key = plan_key_of(*manifest);
        if (workload.kind == KIND_POD)
            TRY(draft_bare_pod(planner, *manifest));
        else if (workload.template && !json_object_get(controllers, key))
            TRY(draft_workload(planner, &workload));
    }
    return NULL;
}
