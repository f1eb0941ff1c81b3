#include "kube/validate.h"

#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"
#include "kube/schema/mend.h"

static const struct schema *const object_schemas[KIND_COUNT] = {
    [KIND_NAMESPACE] = &namespace_schema,
    [KIND_NODE] = &node_schema,
    [KIND_POD] = &pod_schema,
    [KIND_SERVICE] = &service_schema,
    [KIND_SERVICE_ACCOUNT] = &service_account_schema,
    [KIND_CONFIG_MAP] = &config_map_schema,
    [KIND_SECRET] = &secret_schema,
    [KIND_DEPLOYMENT] = &deployment_schema,
    [KIND_STATEFUL_SET] = &stateful_set_schema,
    [KIND_DAEMON_SET] = &daemon_set_schema,
    [KIND_REPLICA_SET] = &replica_set_schema,
    [KIND_REPLICATION_CONTROLLER] = &replication_controller_schema,
    [KIND_JOB] = &job_schema,
    [KIND_CRON_JOB] = &cron_job_schema,
    [KIND_LEASE] = &live_object_schema,
    [KIND_EVENT] = &live_object_schema,
    [KIND_VALIDATING_WEBHOOK_CONFIGURATION] = &live_object_schema,
    [KIND_MUTATING_WEBHOOK_CONFIGURATION] = &mutating_webhooks_schema,
    [KIND_NETWORK_POLICY] = &network_policy_schema,
    [KIND_ENDPOINT_SLICE] = &endpoint_slice_schema,
    [KIND_ENDPOINTS] = &endpoints_schema,
    [KIND_SERVICE_ENTRY] = &service_entry_schema,
    [KIND_WORKLOAD_ENTRY] = &workload_entry_schema,
    [KIND_GATEWAY] = &gateway_schema,
    [KIND_GATEWAY_CLASS] = &gateway_class_schema,
    [KIND_AUTHORIZATION_POLICY] = &authorization_policy_schema,
    [KIND_PEER_AUTHENTICATION] = &peer_authentication_schema,
};

void fault_done(struct fault *fault)
{
    free(fault->field);
    free(fault->cause);
    *fault = (struct fault){0};
}

struct error *fault_to_error(const struct fault *fault, struct object_ref ref)
{
    return error_new(EINVAL, "%s: %s%s%s", object_ref_to_text(ref).text, fault->field, *fault->field ? ": " : "",
                     fault->cause);
}

static const char *name_problem(enum kind kind, const char *name)
{
    return kind == KIND_NAMESPACE || kind == KIND_SERVICE ? format_dns_label(name) : format_dns_subdomain(name);
}

bool object_ref_is_valid(struct object_ref ref)
{
    return !name_problem(ref.kind, text_or(ref.name, "")) &&
           !(kind_info(ref.kind)->namespaced && format_dns_label(text_or(ref.namespace, "")));
}

static bool check_identity(struct checker *checker, struct object_ref ref)
{
    if (text_is_empty(ref.name))
        return checker_fail(checker, "metadata.name", "is required");
    const char *problem = name_problem(ref.kind, ref.name);
    if (problem)
        return checker_fail(checker, "metadata.name", "%s", problem);
    problem = kind_info(ref.kind)->namespaced ? format_dns_label(ref.namespace) : NULL;
    return !problem || checker_fail(checker, "metadata.namespace", "%s", problem);
}

static bool check_size(struct checker *checker, const json_t *object)
{
    return json_dumpb(object, NULL, 0, JSON_COMPACT) <= OBJECT_MAX_SIZE ||
           checker_fail(checker, "", "is larger than the %zu MiB that Kubernetes accepts", OBJECT_MAX_SIZE / MIB);
}

bool object_is_valid(enum kind kind, const json_t *object, struct fault *ret_fault)
{
    AUTO_CHECKER struct checker checker = {.fault = ret_fault};
    return check_size(&checker, object) && checker_visit(&checker, "", object_schemas[kind], object) &&
           check_identity(&checker, object_ref_of(kind, object));
}

static const struct schema *spec_schema(enum kind kind)
{
    const struct schema_field *field = schema_find_field(object_schemas[kind], "spec");
    return field ? field->schema : &any_schema;
}

bool spec_is_valid(enum kind kind, const json_t *spec, struct fault *ret_fault)
{
    AUTO_CHECKER struct checker checker = {.fault = ret_fault};
    return !spec || checker_visit(&checker, "spec", spec_schema(kind), spec);
}

json_t *spec_mend(enum kind kind, const json_t *spec)
{
    return schema_mend(spec_schema(kind), spec);
}
