/* What the xDS server can say about its proxies and its resources, for the debug pages. */
#pragma once

#include "control/xds/server.h"

/* Arrays with an entry for each connected proxy: in brief, and in the shape of istiod's syncz. */
json_t *xds_report_sync(const struct xds_server *server) ALLOCATES;
json_t *xds_report_syncz(const struct xds_server *server) ALLOCATES;
/* Appends the workloads, services and policies as JSON: those that the first proxy with `proxy` in its name is
 * subscribed to, or all if that is NULL. Fails if there is no such proxy. */
bool xds_report_resources(const struct xds_server *server, const char *proxy, size_t json_flags, struct buffer *out);
