/* Metadata, Services, and the other core kinds that make no pods. */
#include "kube/pod_ports.h"
#include "kube/schema/formats.h"
#include "kube/schema/kinds.h"

#include <stdio.h>

static const struct schema label_value = {.type = SCHEMA_STRING, .format = format_label_value};
static const struct schema timestamp = {.type = SCHEMA_STRING, .format = format_time};
static const struct schema string_map = {.type = SCHEMA_MAP, .items = &string_schema, .skips_nulls = true};

const struct schema label_pairs_schema = {.type = SCHEMA_MAP, .format = format_label_key, .items = &label_value};
const struct schema port_number_schema = {.type = SCHEMA_INTEGER, .min = 1, .max = UINT16_MAX};
const struct schema protocol_schema = {.type = SCHEMA_STRING, .choices = "TCP UDP SCTP"};

static const struct schema labels = {
    .type = SCHEMA_MAP,
    .format = format_label_key,
    .items = &label_value,
    .skips_nulls = true,
};

static const struct schema owner_reference = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(REQUIRED("kind", &string_schema), REQUIRED("name", &string_schema),
                     OPTIONAL("controller", &boolean_schema)),
    .unread = "apiVersion uid blockOwnerDeletion",
};

const struct schema metadata_schema = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("name", &string_schema), OPTIONAL("namespace", &string_schema),
                     OPTIONAL("labels", &labels), OPTIONAL("annotations", &string_map),
                     OPTIONAL("generateName", &string_schema), OPTIONAL("uid", &string_schema),
                     OPTIONAL("resourceVersion", &string_schema), OPTIONAL("creationTimestamp", &timestamp),
                     OPTIONAL("deletionTimestamp", &timestamp), OPTIONAL("ownerReferences", LIST_OF(&owner_reference))),
    .unread = "generation finalizers managedFields selfLink deletionGracePeriodSeconds",
};

const struct schema namespace_schema =
    OBJECT_WITH(OPTIONAL("spec", SCHEMA(.type = SCHEMA_RECORD, .unread = "finalizers")));

static const struct schema node_spec = {
    .type = SCHEMA_RECORD,
    .unread = "podCIDR podCIDRs providerID unschedulable taints configSource externalID",
    .growing = true,
};
const struct schema node_schema = OBJECT_WITH(OPTIONAL("spec", &node_spec));

const struct schema service_account_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(OPTIONAL("automountServiceAccountToken", &boolean_schema)),
    .unread = "secrets imagePullSecrets",
};

const struct schema config_map_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(OPTIONAL("data", &string_map), OPTIONAL("binaryData", &string_map)),
    .unread = "immutable",
};

const struct schema secret_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(OPTIONAL("data", &string_map), OPTIONAL("stringData", &string_map)),
    .unread = "immutable type",
};

/* The commands read these forgivingly. */
const struct schema mutating_webhooks_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(OPTIONAL("spec", &any_schema)),
    .unread = "webhooks status",
};

/* Of a Lease, an Event or a validator's configuration, which come from programs and not from people. */
const struct schema live_object_schema = {
    .type = SCHEMA_RECORD,
    .fields = OBJECT_FIELDS(OPTIONAL("spec", &any_schema)),
    .unread = "webhooks involvedObject reason message type source count firstTimestamp lastTimestamp "
              "reportingComponent reportingInstance",
};

/* Zero, like "", stands for the service's own port. */
static bool check_target_port(struct checker *checker, const json_t *value)
{
    static const struct schema number = {.type = SCHEMA_INTEGER, .max = UINT16_MAX};
    static const struct schema name = {.type = SCHEMA_STRING, .format = format_port_name};
    return checker_visit(checker, "", json_is_string(value) ? &name : &number, value);
}

static const char *format_optional_dns_label(const char *text)
{
    return *text ? format_dns_label(text) : NULL;
}

static const struct schema service_port = {
    .type = SCHEMA_RECORD,
    .fields = FIELDS(OPTIONAL("name", STRING_AS(format_optional_dns_label)), REQUIRED("port", &port_number_schema),
                     OPTIONAL("targetPort", SCHEMA(.check = check_target_port)), OPTIONAL("protocol", &protocol_schema),
                     OPTIONAL("appProtocol", &string_schema)),
    .unread = "nodePort",
};

static bool check_distinct_ports(struct checker *checker, const json_t *ports)
{
    AUTO_JSON json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        const char *name = JSON_TEXT(port, "name");
        char index[24], number[32];
        snprintf(index, sizeof(index), "[%zu]", i);
        snprintf(number, sizeof(number), "%d/%s", (int)json_integer_value(JSON_AT(port, "port")), port_protocol(port));
        if (json_object_get(seen, number))
            return checker_fail(checker, index, "repeats port %s", number);
        if (*name == '\0' && json_array_size(ports) > 1)
            return checker_fail(checker, index, "needs a name, because the service has several ports");
        if (json_object_get(seen, name))
            return checker_fail(checker, index, "repeats the name %s", name);
        json_object_set_new(seen, number, json_true());
        json_object_set_new(seen, name, json_true());
    }
    return true;
}

static const char *format_cluster_ip(const char *text)
{
    return *text == '\0' || text_equal(text, "None") || !format_ip(text) ? NULL : "must be an IP address or None";
}

static bool check_service_spec(struct checker *checker, const json_t *spec)
{
    if (text_equal(JSON_TEXT(spec, "type"), "ExternalName"))
        return *JSON_TEXT(spec, "externalName") || checker_fail(checker, "externalName", "is required");
    const char *ip = JSON_TEXT(spec, "clusterIP"), *first = json_text(json_array_get(JSON_AT(spec, "clusterIPs"), 0));
    if (*ip && *first && !text_equal(ip, first))
        return checker_fail(checker, "clusterIPs", "must start with the clusterIP, %s", ip);
    return json_array_size(JSON_AT(spec, "ports")) > 0 || text_equal(text_or(ip, first), "None") ||
           checker_fail(checker, "ports", "is required, unless the service is headless");
}

static const struct schema service_spec = {
    .type = SCHEMA_RECORD,
    .fields =
        FIELDS(OPTIONAL("type", ONE_OF("ClusterIP NodePort LoadBalancer ExternalName")),
               OPTIONAL("selector", &label_pairs_schema),
               OPTIONAL("ports", SCHEMA(.type = SCHEMA_LIST, .items = &service_port, .check = check_distinct_ports)),
               OPTIONAL("clusterIP", STRING_AS(format_cluster_ip)),
               OPTIONAL("clusterIPs", SCHEMA(.type = SCHEMA_LIST, .items = STRING_AS(format_cluster_ip), .max = 2)),
               OPTIONAL("ipFamilies", SCHEMA(.type = SCHEMA_LIST, .items = ONE_OF("IPv4 IPv6"), .max = 2)),
               OPTIONAL("ipFamilyPolicy", ONE_OF("SingleStack PreferDualStack RequireDualStack")),
               OPTIONAL("externalName", &string_schema), OPTIONAL("internalTrafficPolicy", ONE_OF("Cluster Local")),
               OPTIONAL("sessionAffinity", ONE_OF("None ClientIP")), OPTIONAL("trafficDistribution", &string_schema),
               OPTIONAL("publishNotReadyAddresses", &boolean_schema)),
    .unread = "externalIPs externalTrafficPolicy healthCheckNodePort sessionAffinityConfig "
              "loadBalancerIP loadBalancerClass loadBalancerSourceRanges allocateLoadBalancerNodePorts",
    .growing = true,
    .check = check_service_spec,
};
const struct schema service_schema = OBJECT_WITH(REQUIRED("spec", &service_spec));
