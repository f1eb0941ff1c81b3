/* Where Kubernetes runs a DaemonSet's pods. Safe on any thread. */
#pragma once

#include "base/json.h"

/* By its nodeSelector and required node affinity. Taints are not considered. */
bool daemon_set_wants_node(const json_t *daemon_set, const json_t *node);
