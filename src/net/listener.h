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
/* What the client of an accepted socket dialled, before a rule redirected it. Zero if conntrack does not know. */
struct ip_port socket_original_destination(int fd, int family);

/* Begins to connect a non-blocking socket. `from` may be NULL. */
struct error *connect_tcp(const struct ip_addr *from, const struct ip_port *to, int *ret_fd) MUST_USE;

/* Sets errno on failure. */
bool socket_set_option(int fd, int level, int name, int value);
bool socket_set_mark(int fd, uint32_t mark); /* Zero does nothing, and so needs no privilege. */

struct evconnlistener;

/* Makes one of libevent's listeners close the connections for which the process has no descriptor. Without this, it
 * would spin on accept. */
void listener_shed_when_exhausted(struct evconnlistener *listener);
