/* The binding of services and workloads to the waypoints that their labels ask for. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

#define USE_WAYPOINT_LABEL "istio.io/use-waypoint"
#define INGRESS_USE_WAYPOINT_LABEL "istio.io/ingress-use-waypoint"

enum { WAYPOINT_WHOLE_WEIGHT = 100 }; /* Of which a canary takes a part. */

/* What an object's labels ask for. A string is NULL if its label is absent. */
struct waypoint_wish {
    const char *name, *namespace;
    const char *canary, *canary_namespace, *canary_weight;
    const char *ingress;
    const char *gateway; /* The one that it is a part of. */
    bool serves_waypoint;
};

/* NULL if they ask for nothing, which the functions below accept. */
const struct waypoint_wish *waypoint_wish_read(struct arena *arena, const json_t *labels, const json_t *annotations);

enum attachment_state {
    ATTACHMENT_NONE, /* None was asked for. */
    ATTACHMENT_MADE,
    ATTACHMENT_NO_GATEWAY,
    ATTACHMENT_NO_ADDRESS,
    ATTACHMENT_DENIED,
    ATTACHMENT_WRONG_TRAFFIC,
    ATTACHMENT_LEAVES_NAMESPACE,
    ATTACHMENT_BAD_CANARY,
};

struct attachment {
    enum attachment_state state;
    struct object_ref gateway;
    struct gateway address; /* If it is made. */
};

struct binding {
    struct attachment primary, canary;
    uint32_t canary_weight;
    bool inherited; /* The namespace's label asked for it. */
    bool ingress;
    bool refuses; /* It has failed, and strictPolicy is on. */
    struct application_tunnel tunnel;
};

struct binding waypoint_bind_service(const struct translator *translator, const struct scope *scope,
                                     const struct waypoint_wish *wish, bool namespace_only);
/* Only a failure that all which inherit the namespace's label would share. */
struct binding waypoint_bind_namespace(const struct translator *translator, const char *name);
struct binding waypoint_bind_workload(const struct translator *translator, const struct scope *scope,
                                      const struct waypoint_wish *wish);
