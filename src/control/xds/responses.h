/* Queues responses on a stream's call, in the order that keeps a proxy safe. Only stream.c uses it. */
#pragma once

#include "control/xds/stream.h"

/* Adds what has changed to `deltas`, of which there is one for each type, and sends them as one push. */
void xds_send_deltas(struct xds_stream *stream, struct delta *deltas);
/* Says that there is no resource of that type. */
void xds_send_empty(struct xds_stream *stream, const char *type_url);
/* If anything is still queued, sets the next check for a stall. */
void xds_watch_for_stall(struct xds_stream *stream);
/* Whether, since then, something has been queued all the time and none of it has gone. */
bool xds_has_stalled(const struct xds_stream *stream);
