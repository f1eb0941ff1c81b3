/* Endpoints that have lately kept a pod's connection waiting and then failed it, as those on a dead node do until
 * Kubernetes notices. Each shard has its own, because a NetworkPolicy can hide an endpoint from one client alone. */
#pragma once

#include "mesh/model.h"

enum {
    MAX_SUSPECTS = 8,
    SUSPECT_AFTER_MS = 5000, /* A failure that is quicker costs too little to be remembered. */
    SUSPECT_FOR_MS = 30000,
};

struct suspects; /* NULL is none. */

/* Holds `endpoint`. The oldest makes way for it if need be. */
void suspects_add(struct suspects **suspects, const struct workload *endpoint, int64_t now_ms);
/* Returns how many there still are. They are borrowed until the next call. */
size_t suspects_list(struct suspects **suspects, int64_t now_ms, const struct workload *ret[MAX_SUSPECTS]);
void suspects_free(struct suspects *suspects);
