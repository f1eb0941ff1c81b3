/* One reading of a live cluster, for a command. */
#pragma once

#include "kube/store.h"
#include "translate/translator.h"

struct cluster_choice {
    struct store_choice store;
    const char *mesh_config_map; /* "NAMESPACE/NAME", or NULL to look where Lateen's chart and Istio's put it. */
};

/* Gives a translator with the cluster's mesh configuration and objects. Stops at the first failure; a bad object is
 * only a warning. */
struct error *cluster_read(const struct cluster_choice *choice, const struct translator_settings *settings,
                           struct translator **ret) MUST_USE;
