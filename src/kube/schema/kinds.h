/* The schema of each kind, and the parts that they share. */
#pragma once

#include "kube/schema/schema.h"

/* The fields of a whole object, around its own. */
#define OBJECT_FIELDS(...)                                                                                             \
    FIELDS(REQUIRED("apiVersion", &string_schema), REQUIRED("kind", &string_schema),                                   \
           REQUIRED("metadata", &metadata_schema), __VA_ARGS__)
/* A kind that has a spec, and a status that Lateen does not read. */
#define OBJECT_WITH(...)                                                                                               \
    {                                                                                                                  \
        .type = SCHEMA_RECORD, .fields = OBJECT_FIELDS(__VA_ARGS__), .unread = "status"                                \
    }

/* core.c */
extern const struct schema metadata_schema, label_pairs_schema, port_number_schema, protocol_schema;
extern const struct schema namespace_schema, node_schema, service_schema, service_account_schema, config_map_schema,
    secret_schema, live_object_schema, mutating_webhooks_schema;

/* workloads.c */
extern const struct schema label_selector_schema;
extern const struct schema pod_schema, deployment_schema, stateful_set_schema, daemon_set_schema, replica_set_schema,
    replication_controller_schema, job_schema, cron_job_schema;

/* endpoints.c, networking.c, gateway.c and network_policy.c */
extern const struct schema endpoint_slice_schema, endpoints_schema, service_entry_schema, workload_entry_schema,
    gateway_schema, gateway_class_schema, network_policy_schema;

/* security.c */
extern const struct schema authorization_policy_schema, peer_authentication_schema;
