#include "cli/analyze/analysis.h"

#include "cli/analyze/network_plugin.h"
#include "kube/conventions/enrolment.h"
#include "kube/conventions/sidecar.h"
#include "kube/schema/formats.h"

bool pod_is_in_mesh(const json_t *pod)
{
    return text_equal(object_annotation(pod, REDIRECTION_ANNOTATION), "enabled") ||
           *object_annotation(pod, SIDECAR_STATUS_ANNOTATION);
}

struct finding_type unless_partial(const struct analysis *analysis, struct finding_type type)
{
    if (analysis->view.site.planned && json_array_size(analysis->objects[KIND_POD]) == 0)
        type.level = FINDING_INFO;
    return type;
}

static json_t *pick(const json_t *object, const char *keys)
{
    json_t *picked = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)object, key, value) {
        if (words_include(keys, key))
            json_object_set(picked, key, value);
    }
    return picked;
}

static json_t *slim_containers(const json_t *containers)
{
    json_t *slim = json_array();
    JSON_FOR_EACH (container, containers)
        json_array_append_new(slim, pick(container, "name image ports securityContext restartPolicy"));
    return slim;
}

static json_t *slim_pod(const json_t *pod)
{
    json_t *spec = pick(JSON_AT(pod, "spec"), "hostNetwork securityContext serviceAccountName");
    json_object_set_new(spec, "containers", slim_containers(JSON_AT(pod, "spec", "containers")));
    json_object_set_new(spec, "initContainers", slim_containers(JSON_AT(pod, "spec", "initContainers")));
    return json_pack("{so so}", "metadata",
                     pick(JSON_AT(pod, "metadata"), "name namespace labels annotations ownerReferences"), "spec", spec);
}

static struct error *keep(void *context, enum kind kind, json_t *object)
{
    struct analysis *analysis = context;
    if (kind == KIND_POD && pod_has_finished(object))
        return NULL;
    json_t *kept = kind == KIND_POD ? slim_pod(object) : json_incref(object);
    json_array_append_new(analysis->objects[kind], kept);
    if (kind == KIND_NAMESPACE)
        json_object_set(analysis->namespaces_by_name, object_name(kept), kept);
    if (kind != KIND_POD)
        return NULL;
    if (!JSON_AT(analysis->pods_by_namespace, object_namespace(kept)))
        json_object_set_new(analysis->pods_by_namespace, object_namespace(kept), json_array());
    json_array_append(JSON_AT(analysis->pods_by_namespace, object_namespace(kept)), kept);
    return NULL;
}

static struct error *load(struct analysis *analysis, const struct site_flags *flags)
{
    static const enum kind kinds[] = {KIND_NAMESPACE,
                                      KIND_POD,
                                      KIND_SERVICE,
                                      KIND_SERVICE_ACCOUNT,
                                      KIND_DEPLOYMENT,
                                      KIND_SERVICE_ENTRY,
                                      KIND_WORKLOAD_ENTRY,
                                      KIND_AUTHORIZATION_POLICY,
                                      KIND_NETWORK_POLICY,
                                      KIND_PEER_AUTHENTICATION,
                                      KIND_MUTATING_WEBHOOK_CONFIGURATION};
    TRY(view_load(&analysis->view, flags, &(struct translator_settings){0}));
    analysis->findings.manifests = &analysis->view.site.manifests;
    analysis->pods_by_namespace = json_object();
    analysis->namespaces_by_name = json_object();
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        analysis->objects[kinds[i]] = json_array();
        AUTO_ERROR struct error *error =
            site_list(&analysis->view.site, &(struct store_query){.kind = kinds[i]}, keep, analysis);
        if (error && error->code != EPERM)
            return TAKE_PTR(error);
        if (error)
            command_warn("leaving %s out of account: %s", kind_info(kinds[i])->plural, error->text);
    }
    return NULL;
}

static void analysis_done(struct analysis *analysis)
{
    findings_done(&analysis->findings);
    for (int kind = 0; kind < KIND_COUNT; kind++)
        json_decref(analysis->objects[kind]);
    json_decref(analysis->pods_by_namespace);
    json_decref(analysis->namespaces_by_name);
    view_done(&analysis->view);
}

static bool is_wanted(const json_t *finding, const char *namespace, const struct text_list *suppressed)
{
    const char *code = JSON_TEXT(finding, "code"), *name = JSON_TEXT(finding, "name");
    const char *own = JSON_TEXT(finding, "namespace");
    AUTO_FREE char *exact = xasprintf("%s=%s%s%s", code, own, *own ? "/" : "", name);
    own = text_equal(JSON_TEXT(finding, "kind"), "Namespace") ? name : own;
    return (!namespace || !*own || text_equal(own, namespace)) && !text_list_contains(suppressed, code) &&
           !text_list_contains(suppressed, exact);
}

struct error *analyze(const struct site_flags *flags, const struct text_list *suppressed, json_t **ret)
{
    struct site_flags quiet = *flags;
    quiet.is_for_analysis = true;
    __attribute__((cleanup(analysis_done))) struct analysis analysis = {0};
    TRY(load(&analysis, &quiet));
    if (flags->namespace && !JSON_AT(analysis.namespaces_by_name, flags->namespace))
        command_warn("there is no namespace %s", flags->namespace);
    check_what_is_ignored(&analysis, flags->namespace);
    check_policies(&analysis);
    check_network_policies(&analysis);
    check_services(&analysis);
    check_enrolment(&analysis);
    check_webhooks(&analysis);
    if (analysis.view.site.cluster)
        check_network_plugin(analysis.view.site.cluster, &analysis.findings);
    AUTO_JSON json_t *all = findings_to_json(&analysis.findings);
    *ret = json_array();
    JSON_FOR_EACH (finding, all) {
        if (is_wanted(finding, flags->namespace, suppressed))
            json_array_append(*ret, finding);
    }
    return NULL;
}
