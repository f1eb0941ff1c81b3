/* The latest connections that the mesh itself refused, with repeats counted in place. Safe on any thread. */
#pragma once

#include "base/json.h"
#include "proxy/path/telemetry/traffic.h"

struct denials;

struct denials *denials_new(void) ALLOCATES;
void denials_free(struct denials *denials);

struct denial {
    const struct traffic *traffic;
    struct ip_port target;
    enum traffic_flag flag;
    const char *reason;
    const char *pod_namespace, *pod_name; /* Of the end that is on this node. */
};

/* Takes any connection that failed, and leaves out those that an application or the network ended. */
void denials_note(struct denials *denials, const struct denial *denial);
json_t *denials_to_json(struct denials *denials) ALLOCATES;
