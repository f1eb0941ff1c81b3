/* Listening TCP sockets, and the addresses and options of any socket. */
#pragma once

#include "base/address.h"
#include "base/error.h"

/* Opens a non-blocking socket on "10.0.0.1:80", "[::1]:80", "localhost:80" (127.0.0.1) or ":80" (every address of
 * every family that the kernel has). An address that cannot be read is EINVAL. */
struct error *listen_tcp(const char *address, int *ret_fd) MUST_USE;
/* Port 0 picks a free port. The IPv6 wildcard also takes IPv4. */
struct error *listen_tcp_on(const struct ip_port *address, int *ret_fd) MUST_USE;
/* Zero if `fd` is not an IP socket. */
struct ip_port socket_local_address(int fd);
struct ip_port socket_peer_address(int fd);
/* Sets errno on failure. */
bool socket_set_option(int fd, int level, int name, int value);

struct evconnlistener;

/* Makes one of libevent's listeners close the connections for which the process has no descriptor. Without this, it
 * would spin on accept. */
void listener_shed_when_exhausted(struct evconnlistener *listener);
