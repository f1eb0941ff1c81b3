/* The status that each object has, beside the one that it should have. See translator_plan_status. */
#pragma once

#include "translate/cluster.h"

/* The conditions that the control plane owns. All but the last are Istio's. */
#define CONDITION_PROXY_ACCEPTED "ZtunnelAccepted"
#define CONDITION_WAYPOINT_ACCEPTED "WaypointAccepted"
#define CONDITION_WAYPOINT_BOUND "istio.io/WaypointBound"
#define CONDITION_WAYPOINT_MISSING "istio.io/WaypointMissing"
#define CONDITION_VISIBILITY "istio.io/VisibilityApplied"
#define CONDITION_WARNING "lateen/Warning"

void conditions_add(json_t *conditions, const char *type, bool holds, const char *reason, const char *message);
/* A record's notices as one message, but for those about waypoints, which have a condition of their own. The caller
 * frees it. */
char *conditions_describe_notices(const struct translator *translator, const struct record *record) ALLOCATES;
/* Adds CONDITION_WARNING if there are such notices. */
void conditions_add_warning(const struct translator *translator, const void *record, json_t *conditions);

/* After each put. `error` is what it gave. */
void status_observe(struct translator *translator, enum kind kind, const json_t *object, const struct error *error);
void status_forget(struct translator *translator, struct object_ref ref);
void statuses_done(struct translator *translator);
