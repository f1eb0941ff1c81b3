/* How the control plane is configured. Every part borrows these for its life. */
#pragma once

#include "base/text.h"
#include "kube/store.h"
#include "translate/translator.h"

struct control_settings {
    struct store_choice store;
    const char *grpc_address;      /* xDS and the CA. */
    const char *readiness_address; /* Empty for none, as is the next. */
    const char *monitoring_address;
    struct translator_settings mesh; /* With no NULL in it. */

    struct text_list token_audiences; /* At least one. */
    uint32_t max_request_bytes;
    int64_t max_stream_age_ms; /* Zero for none. */

    struct text_list trusted_node_accounts; /* "<namespace>/<service account>" */
    struct text_list serving_hosts;
    const char *root_config_map;
    int64_t default_certificate_ms;
    int64_t max_certificate_ms;
    int64_t serving_certificate_ms;
};
