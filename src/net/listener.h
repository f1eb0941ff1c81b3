/* Opens listening sockets, and accepts from them on a loop. */
#pragma once

#include "net/socket.h"

#include <event2/listener.h>

/* Opens a non-blocking socket on "10.0.0.1:80", "[::1]:80", "localhost:80" (127.0.0.1) or ":80" (every address of
 * every family that the kernel has). An address that cannot be read is EINVAL. */
struct error *listen_tcp(const char *address, int *ret_fd) MUST_USE;
/* Port 0 picks a free port. The IPv6 wildcard also takes IPv4. */
struct error *listen_tcp_on(const struct ip_port *address, int *ret_fd) MUST_USE;

/* Takes `fd`, a non-blocking socket of any family that listens. Connections for which the process has no descriptor are
 * closed, where libevent alone would spin on accept. */
struct evconnlistener *listener_new(struct event_base *loop, int fd, evconnlistener_cb on_accept, void *context)
    ALLOCATES;
