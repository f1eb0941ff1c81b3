#include "sandbox/plan/planner.h"

#include "kube/conventions/enrolment.h"
#include "sandbox/plan/layout.h"

char *plan_key(struct object_ref ref)
{
    return xasprintf("%s/%s/%s", kind_info(ref.kind)->name, text_or(ref.namespace, ""), ref.name);
}

char *plan_key_of(const json_t *object)
{
    return plan_key(plan_ref_of(object));
}

struct object_ref plan_ref_of(const json_t *object)
{
    enum kind kind;
    if (!kind_parse(JSON_TEXT(object, "kind"), &kind))
        abort(); /* Callers pass only validated objects. */
    return object_ref_of(kind, object);
}

json_t *plan_find(const struct plan *plan, struct object_ref ref)
{
    AUTO_FREE char *key = plan_key(ref);
    return plan ? json_object_get(plan->objects, key) : NULL;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    VECTOR_FOR_EACH (pod, &plan->pods) {
        free((*pod)->key);
        free((*pod)->workload);
        free(*pod);
    }
    VECTOR_DONE(&plan->pods);
    map_done(&plan->pods_by_key);
    json_decref(plan->objects);
    free(plan->last_hosts);
    free(plan);
}

struct error *planner_refuse(struct planner *planner, const json_t *manifest, const char *field, const char *format,
                             ...)
{
    planner->fault = (struct plan_fault){manifest, field};
    va_list args;
    va_start(args, format);
    AUTO_FREE char *cause = xvasprintf(format, args);
    va_end(args);
    return error_new(EINVAL, "%s", cause);
}

json_t *planner_add(struct planner *planner, json_t *object)
{
    AUTO_FREE char *key = plan_key_of(object);
    json_object_set_new(planner->plan->objects, key, object);
    return object;
}

void planner_set_label(json_t *object, const char *key, const char *value)
{
    json_object_set_new(json_ensure_object(json_ensure_object(object, "metadata"), "labels"), key, json_string(value));
}

void planner_take_metadata(json_t *object, const json_t *source)
{
    static const char *const keys[] = {"labels", "annotations"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        json_t *pairs = JSON_AT(source, "metadata", keys[i]);
        if (json_is_object(pairs))
            json_object_update(json_ensure_object(JSON_AT(object, "metadata"), keys[i]), pairs);
    }
}

bool planner_ip_is_taken(const struct planner *planner, const struct ip_addr *ip)
{
    return json_object_get(planner->taken_ips, ip_addr_to_text(ip).text) != NULL;
}

static void add_namespace(struct planner *planner, json_t *namespace)
{
    planner_set_label(namespace, "kubernetes.io/metadata.name", object_name(namespace));
    json_object_set_new(namespace, "status", json_pack("{ss}", "phase", "Active"));
    planner_add(planner, namespace);
}

static void imply_namespace(struct planner *planner, const char *name)
{
    struct object_ref ref = {.kind = KIND_NAMESPACE, .name = name};
    if (text_is_empty(name) || plan_find(planner->plan, ref))
        return;
    json_t *namespace = object_new(ref);
    if (!text_equal(name, SYSTEM_NAMESPACE))
        planner_set_label(namespace, DATAPLANE_MODE_LABEL, "ambient");
    add_namespace(planner, namespace);
}

static void add_namespaces(struct planner *planner)
{
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        if (plan_ref_of(*manifest).kind == KIND_NAMESPACE)
            add_namespace(planner, json_deep_copy(*manifest));
    }
    imply_namespace(planner, "default");
    imply_namespace(planner, SYSTEM_NAMESPACE);
    VECTOR_FOR_EACH (manifest, &planner->manifests)
        imply_namespace(planner, object_namespace(*manifest));
}

static void add_other_manifests(struct planner *planner)
{
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        if (plan_find(planner->plan, plan_ref_of(*manifest)))
            continue;
        json_t *object = planner_add(planner, json_deep_copy(*manifest));
        /* No controller runs here that would give a Gateway its address. */
        if (!planner->imagined && plan_ref_of(object).kind != KIND_GATEWAY)
            json_object_del(object, "status");
    }
}

static int compare_manifests(const void *left, const void *right)
{
    const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
    int order = strcmp(object_namespace(a), object_namespace(b));
    if (order == 0)
        order = strcmp(object_name(a), object_name(b));
    return order ? order : strcmp(JSON_TEXT(a, "kind"), JSON_TEXT(b, "kind"));
}

static void planner_begin(struct planner *planner, const json_t *manifests)
{
    struct plan *plan = planner->plan = NEW(struct plan);
    plan->objects = json_object();
    plan->last_hosts = xcalloc(LAYOUT_MAX_NODES + 1, 1);
    if (planner->previous) {
        memcpy(plan->last_hosts, planner->previous->last_hosts, LAYOUT_MAX_NODES + 1);
        plan->last_service = planner->previous->last_service;
        plan->last_serial = planner->previous->last_serial;
    }
    planner->taken_ips = json_object();
    JSON_FOR_EACH (manifest, manifests)
        VECTOR_PUSH(&planner->manifests, manifest);
    VECTOR_SORT(&planner->manifests, compare_manifests);
}

static void planner_done(struct planner *planner)
{
    VECTOR_FOR_EACH (node, &planner->nodes)
        free(*node);
    VECTOR_DONE(&planner->nodes);
    VECTOR_DONE(&planner->manifests);
    VECTOR_DONE(&planner->drafts);
    map_done(&planner->nodes_by_name);
    json_decref(planner->taken_ips);
    plan_free(planner->plan);
}

static struct error *planner_run(struct planner *planner, const json_t *manifests)
{
    planner_begin(planner, manifests);
    add_namespaces(planner);
    TRY(planner_add_nodes(planner));
    TRY(planner_draft_pods(planner));
    TRY(planner_add_services(planner));
    TRY(planner_place_pods(planner));
    planner_mirror_endpoints(planner);
    add_other_manifests(planner);
    return NULL;
}

struct error *plan_make(const struct plan_options *options, const json_t *manifests, const struct plan *previous,
                        struct plan **ret, struct plan_fault *ret_fault)
{
    __attribute__((cleanup(planner_done))) struct planner planner = {.options = *options, .previous = previous};
    struct error *error = planner_run(&planner, manifests);
    if (error)
        *ret_fault = planner.fault;
    else
        *ret = TAKE_PTR(planner.plan);
    return error;
}

/* As the agent would. An exported pod already says what its own agent did. */
static void mark_captured_pods(struct planner *planner)
{
    AUTO_ENROLMENT_POLICY struct enrolment_policy policy;
    enrolment_policy_init(&policy);
    VECTOR_FOR_EACH (draft, &planner->drafts) {
        json_t *pod = draft->pod->object;
        struct object_ref namespace = {.kind = KIND_NAMESPACE, .name = object_namespace(pod)};
        if (draft->exported && !text_is_empty(object_annotation(pod, REDIRECTION_ANNOTATION)))
            continue;
        if (enrolment_judge(&policy, pod, plan_find(planner->plan, namespace)) == POD_ELIGIBLE)
            json_object_set_new(json_ensure_object(JSON_AT(pod, "metadata"), "annotations"), REDIRECTION_ANNOTATION,
                                json_string("enabled"));
    }
}

struct error *plan_settled_cluster(const json_t *manifests, json_t **ret_objects)
{
    __attribute__((cleanup(planner_done))) struct planner planner = {
        .options.node_count = PLAN_DEFAULT_NODES,
        .imagined = true,
    };
    JSON_FOR_EACH (manifest, manifests) {
        if (plan_ref_of(manifest).kind == KIND_SERVICE && service_requires_ipv6(manifest))
            planner.options.dual_stack = true;
    }
    struct error *error = planner_run(&planner, manifests);
    if (error)
        return error_wrap(error, "%s: %s", object_ref_to_text(plan_ref_of(planner.fault.manifest)).text,
                          planner.fault.field);
    mark_captured_pods(&planner);
    *ret_objects = json_array();
    const char *key;
    json_t *object;
    json_object_foreach (planner.plan->objects, key, object)
        json_array_append(*ret_objects, object);
    return NULL;
}
