/* The ports that a pod declares, and what a port's name means there. Pure. */
#pragma once

#include "base/json.h"

/* By the field "protocol" of any kind of port, with Kubernetes' default. */
const char *port_protocol(const json_t *port);
bool port_is_tcp(const json_t *port);
/* From a JSON integer between 1 and 65535. */
bool port_from_json(const json_t *value, uint16_t *ret);

/* Zeroed is the start. */
struct port_cursor {
    size_t container, port;
};

/* The ports of its containers, and then those of the init containers that run beside them. Borrowed; NULL at the end.
 * `pod` may be NULL. */
const json_t *pod_next_port(const json_t *pod, struct port_cursor *cursor);
/* The number of the first of those with this name and protocol, or 0. */
uint16_t pod_named_port(const json_t *pod, const char *name, const char *protocol);
