/* Waits for a release's pods, and says on stderr how far each part has come. Each gives up after `patience_ms` with no
 * progress. */
#pragma once

#include "base/clock.h"
#include "cli/view/cluster.h"

#define DEFAULT_PATIENCE_MS MINUTES(5)
/* clang-format off */
#define PATIENCE_FLAG(target)                                                                                          \
    {"timeout", 0, "DURATION", "Give up after this long with no progress (default 5m)", .duration_ms = (target)}
/* clang-format on */

struct error *progress_await_ready(struct cluster *cluster, const char *namespace, const json_t *release,
                                   int64_t patience_ms) MUST_USE;
/* Until no pod has these labels. */
struct error *progress_await_end(struct cluster *cluster, const char *namespace, const char *labels,
                                 int64_t patience_ms) MUST_USE;
