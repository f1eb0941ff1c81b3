/* The pods' part in a hand-over. Connections can be saved and loaded only while the data path is frozen. */
#pragma once

#include "proxy/path/transfer/transfer.h"
#include "proxy/pods/pods.h"

void pods_save(const struct pods *pods, bool with_connections, struct saving *saving);

/* The pods become those of `state`, and wait: they serve no DNS before pods_start_pending. */
struct error *pods_adopt(struct pods *pods, const Handover__State *state, struct descriptors *descriptors) MUST_USE;
/* One that has a certificate in the old proxy and none here, or NULL. */
const struct pod_name *pods_find_awaiting_certificate(const struct pods *pods);
/* `state` must have been adopted. */
struct error *pods_load(struct pods *pods, const Handover__State *state, struct loading *loading) MUST_USE;
