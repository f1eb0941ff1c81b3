/* What a binding comes to: for the proxies, and in words for the user. */
#pragma once

#include "translate/waypoint/waypoint.h"

/* For a resource's `waypoint`; NULL for none. A binding that refuses gives one that cannot be found, because a proxy
 * never bypasses a waypoint, and a server outside the mesh would enforce no policy. */
const struct gateway *binding_address(const struct binding *binding, const struct scope *scope, struct arena *arena);
/* While a workload is encoded: the key of the DENY policy that closes a port of it, or with 0 every port. */
const char *binding_require_denial(const struct translator *translator, uint16_t port);

/* If it has failed: a notice about `object`, or about the namespace that lent it the label. */
void binding_notices(const struct binding *binding, struct object_ref object, notice_fn *visit, void *context);
/* About those of an object's own labels that say nothing. Accepts a NULL wish. */
void waypoint_wish_notices(const struct waypoint_wish *wish, struct object_ref object, notice_fn *visit, void *context);
void binding_add_condition(const struct binding *binding, json_t *conditions);
