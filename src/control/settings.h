/* How the control plane is configured. Every part borrows these for its life. */
#pragma once

#include "base/text.h"
#include "kube/store.h"
#include "translate/translator.h"

#define ROOT_CONFIG_MAP_OF_ISTIO "istio-ca-root-cert"

struct control_settings {
    struct store_choice store;
    const char *grpc_address;      /* xDS and the CA. */
    const char *readiness_address; /* Empty for none, as is the next. */
    const char *monitoring_address;
    /* With no NULL text in it. The mesh configuration can override it: a translator knows what is in effect. */
    struct translator_settings mesh;
    const char *mesh_config_map;
    bool needs_mesh_config_map; /* Otherwise a missing one counts as empty. */
    int64_t remote_timeout_ms;  /* How long start-up waits for remote clusters. */

    struct text_list token_audiences;  /* At least one. */
    struct text_list debug_namespaces; /* Beside the system and root namespaces. */
    uint32_t max_request_bytes;
    int64_t max_stream_age_ms; /* Zero for none. */
    int64_t stall_limit_ms;

    struct text_list trusted_node_accounts; /* "<namespace>/<service account>" */
    struct text_list serving_hosts;
    const char *root_config_map;
    int64_t default_certificate_ms;
    int64_t max_certificate_ms;
    int64_t serving_certificate_ms;

    const char *webhook_config; /* Empty for no validating webhook. */
    json_t *injector;           /* Its settings; NULL for none. */
    const char *webhook_address;

    bool elects_leader;
    const char *replica_name;
    uint32_t lease_seconds;
    bool untaints_nodes;
    const char *startup_taint;
    const char *agent_namespace;
};

bool is_trusted_node_account(const struct control_settings *settings, const struct token_owner *caller);
/* "<name>-<revision>", but for the default revision. The caller frees it. */
char *name_for_revision(const char *name, const char *revision) ALLOCATES;
