/* A SOCK_SEQPACKET socket that serves only root and the agent's own user. Whoever gets through can name a pod's
 * network namespace, or is handed one. */
#pragma once

#include "base/error.h"

struct event_base;
struct packet_listener;

/* Takes ownership of `fd`, which does not block. */
typedef void packet_accepted_fn(void *context, int fd);

/* Creates the directory if need be. EADDRINUSE if another process listens there. Clients wait until the start. */
struct error *packet_listener_open(struct event_base *loop, const char *path, packet_accepted_fn *accepted,
                                   void *context, struct packet_listener **ret) MUST_USE;
void packet_listener_start(struct packet_listener *listener);
/* Leaves the file, which may be a successor's by then. Accepts NULL. */
void packet_listener_free(struct packet_listener *listener);
