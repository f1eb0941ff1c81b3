/* Waits for a release's pods, and says on stderr how far each part has come. Each gives up after `patience_ms` with no
 * progress. */
#pragma once

#include "cli/view/cluster.h"

struct error *progress_await_ready(struct cluster *cluster, const char *namespace, const json_t *release,
                                   int64_t patience_ms) MUST_USE;
/* Until no pod has these labels. */
struct error *progress_await_end(struct cluster *cluster, const char *namespace, const char *labels,
                                 int64_t patience_ms) MUST_USE;
