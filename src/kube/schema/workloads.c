/* Pods, and the kinds that make them. The field names are those of Kubernetes 1.35. */
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"
#include "kube/selector.h"

static const struct schema count = {.type = SCHEMA_INTEGER};

static const char *format_optional_name(const char *text)
{
    return *text ? format_dns_subdomain(text) : NULL;
}
static const struct schema optional_name = {.type = SCHEMA_STRING, .format = format_optional_name};

static const struct schema container_port = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("name", STRING_AS(format_port_name)), REQUIRED("containerPort", &port_number_schema),
                     OPTIONAL("protocol", &protocol_schema)),
    .unread = "hostPort hostIP",
};

static const struct schema container = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("name", STRING_AS(format_dns_label)), OPTIONAL("ports", LIST_OF(&container_port)),
                     OPTIONAL("restartPolicy", &string_schema)),
    .unread = "image imagePullPolicy command args workingDir env envFrom resources resizePolicy restartPolicyRules "
              "volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle securityContext "
              "terminationMessagePath terminationMessagePolicy stdin stdinOnce tty",
    .growing = true,
};

static const struct schema pod_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("containers", SCHEMA(.type = SCHEMA_LIST, .items = &container, .min = 1)),
                     OPTIONAL("initContainers", LIST_OF(&container)), OPTIONAL("serviceAccountName", &optional_name),
                     OPTIONAL("serviceAccount", &optional_name), OPTIONAL("nodeName", &optional_name),
                     OPTIONAL("hostname", &optional_name), OPTIONAL("subdomain", &optional_name),
                     OPTIONAL("hostNetwork", &boolean_schema)),
    .unread = "volumes ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy "
              "dnsConfig nodeSelector automountServiceAccountToken hostPID hostIPC hostUsers hostAliases "
              "hostnameOverride setHostnameAsFQDN shareProcessNamespace securityContext imagePullSecrets affinity "
              "schedulerName schedulingGates tolerations topologySpreadConstraints priority priorityClassName "
              "preemptionPolicy readinessGates runtimeClassName enableServiceLinks overhead os resources "
              "resourceClaims workloadRef",
    .growing = true,
};

static const char *format_optional_ip(const char *text)
{
    return *text ? format_ip(text) : NULL;
}

static const struct schema pod_ip = {.type = SCHEMA_RECORD, .fields = FIELDS(REQUIRED("ip", STRING_AS(format_ip)))};

static const struct schema pod_status = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("phase", ONE_OF("Pending Running Succeeded Failed Unknown")),
                     OPTIONAL("podIP", STRING_AS(format_optional_ip)), OPTIONAL("podIPs", LIST_OF(&pod_ip)),
                     OPTIONAL("conditions", LIST_OF(&any_schema))),
    .unread = "hostIP hostIPs",
    .growing = true,
};

const struct schema pod_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(REQUIRED("spec", &pod_spec), OPTIONAL("status", &pod_status)),
};

static const struct schema pod_template = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("metadata", &metadata_schema), REQUIRED("spec", &pod_spec)),
};

static bool check_expression(struct checker *checker, const json_t *expression)
{
    const char *operation = JSON_TEXT(expression, "operator");
    bool needs_values = words_include("In NotIn", operation);
    return needs_values == (json_array_size(JSON_AT(expression, "values")) > 0) ||
           checker_fail(checker, "values", "%s for operator %s", needs_values ? "is required" : "cannot be given",
                        operation);
}

static const struct schema label_expression = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("key", STRING_AS(format_label_key)),
                     REQUIRED("operator", ONE_OF("In NotIn Exists DoesNotExist")),
                     OPTIONAL("values", LIST_OF(&string_schema))),
    .check = check_expression,
};

const struct schema label_selector_schema = {
    .type = SCHEMA_RECORD,
    .fields =
        FIELDS(OPTIONAL("matchLabels", &label_pairs_schema), OPTIONAL("matchExpressions", LIST_OF(&label_expression))),
};

static bool check_selects_own_pods(struct checker *checker, const json_t *spec)
{
    const json_t *selector = JSON_AT(spec, "selector");
    if (label_selector_matches(selector, JSON_AT(spec, "template", "metadata", "labels")))
        return true;
    return checker_fail(checker, "selector", "does not match the labels of the template");
}

#define CONTROLLER_SPEC(unread_fields, ...)                                                                            \
    SCHEMA(.type = SCHEMA_RECORD, .fields = FIELDS(REQUIRED("selector", &label_selector_schema), __VA_ARGS__),         \
           .unread = (unread_fields), .growing = true, .check = check_selects_own_pods)

const struct schema deployment_schema = OBJECT_WITH(
    REQUIRED("spec", CONTROLLER_SPEC("strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds",
                                     REQUIRED("template", &pod_template), OPTIONAL("replicas", &count))));

const struct schema stateful_set_schema = OBJECT_WITH(
    REQUIRED("spec", CONTROLLER_SPEC("volumeClaimTemplates podManagementPolicy updateStrategy revisionHistoryLimit "
                                     "minReadySeconds persistentVolumeClaimRetentionPolicy ordinals",
                                     REQUIRED("template", &pod_template), OPTIONAL("replicas", &count),
                                     OPTIONAL("serviceName", &optional_name))));

const struct schema daemon_set_schema =
    OBJECT_WITH(REQUIRED("spec", CONTROLLER_SPEC("updateStrategy minReadySeconds revisionHistoryLimit",
                                                 REQUIRED("template", &pod_template))));

const struct schema replica_set_schema = OBJECT_WITH(REQUIRED(
    "spec", CONTROLLER_SPEC("minReadySeconds", REQUIRED("template", &pod_template), OPTIONAL("replicas", &count))));

static const struct schema replication_controller_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("selector", &label_pairs_schema), REQUIRED("template", &pod_template),
                     OPTIONAL("replicas", &count)),
    .unread = "minReadySeconds",
};
const struct schema replication_controller_schema = OBJECT_WITH(REQUIRED("spec", &replication_controller_spec));

static const struct schema job_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("template", &pod_template), OPTIONAL("parallelism", &count),
                     OPTIONAL("completions", &count), OPTIONAL("suspend", &boolean_schema)),
    .unread = "selector manualSelector activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit managedBy "
              "backoffLimitPerIndex maxFailedIndexes ttlSecondsAfterFinished completionMode podReplacementPolicy",
    .growing = true,
};
const struct schema job_schema = OBJECT_WITH(REQUIRED("spec", &job_spec));

static const struct schema job_template = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("metadata", &metadata_schema), REQUIRED("spec", &job_spec)),
};

static const struct schema cron_job_spec = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("schedule", &string_schema), REQUIRED("jobTemplate", &job_template),
                     OPTIONAL("suspend", &boolean_schema)),
    .unread = "timeZone startingDeadlineSeconds concurrencyPolicy successfulJobsHistoryLimit failedJobsHistoryLimit",
    .growing = true,
};
const struct schema cron_job_schema = OBJECT_WITH(REQUIRED("spec", &cron_job_spec));
