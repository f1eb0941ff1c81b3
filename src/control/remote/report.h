/* The state of the remote clusters, for the debug pages and the metrics. */
#pragma once

#include "control/source/source.h"

/* This cluster, and in "remotes" all that is known of each. */
json_t *remotes_describe(const struct source *source, const struct control_settings *settings) ALLOCATES;
json_t *remotes_describe_as_istio(const struct source *source, const struct control_settings *settings) ALLOCATES;
void remotes_write_metrics(const struct source *source, struct buffer *out);
