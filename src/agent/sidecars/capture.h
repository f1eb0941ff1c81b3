/* Writes a sidecar's rules into its pod from the node: as the pod starts, or to repair it. */
#pragma once

#include "agent/pods/pod.h"

struct sidecar_write;

/* Takes ownership of `error`, which is NULL for success. The handle is gone by then. */
typedef void sidecar_written_fn(void *context, struct error *error);

/* `pod` is the whole object. A bad annotation is an error, and nothing is written. */
struct error *sidecar_write_start(const struct pod_tools *tools, const json_t *pod, const struct pod_network *network,
                                  sidecar_written_fn *done, void *context, struct sidecar_write **ret) MUST_USE;
void sidecar_write_cancel(struct sidecar_write *write); /* Accepts NULL. */
