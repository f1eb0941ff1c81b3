/* How far each proxy has come, as the control planes see it. */
#pragma once

#include "cli/view/parts.h"

/* Asks every control plane. `errors` is as for parts_gather. The result is for the functions below. */
json_t *sync_gather(const struct parts *parts, json_t *errors) ALLOCATES;
/* {"name", "node", "version", "ready", "control", "sync"}. "sync" is Synced, Behind, Rejected, Disconnected, or Unknown
 * if a control plane did not answer. */
json_t *sync_describe(const json_t *gathered, const struct part *proxy) ALLOCATES;
bool sync_has_sidecar_synced(const json_t *gathered, const json_t *pod);
