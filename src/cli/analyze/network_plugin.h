/* The settings of Cilium and Calico that break a mesh, for `lateen analyze` and `lateen install`. */
#pragma once

#include "cli/findings.h"
#include "cli/view/cluster.h"

/* Warns on stderr of settings that it cannot read. */
void check_network_plugin(struct cluster *cluster, struct findings *findings);
