/* Relays a loopback port of one network namespace to the same port of another, as 'kubectl port-forward' does. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct event_base;
struct port_forward;

/* Asked for each connection. Returns a borrowed namespace, or -1 to refuse. */
typedef int port_forward_target_fn(void *context);

struct error *port_forward_new(struct event_base *loop, int netns_fd, uint16_t port, port_forward_target_fn *target,
                               void *context, struct port_forward **ret) MUST_USE;
void port_forward_free(struct port_forward *forward); /* Accepts NULL. */
