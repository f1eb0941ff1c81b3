/* The addresses and options of a socket, and outgoing TCP connections. Safe on any thread. */
#pragma once

#include "base/address.h"
#include "base/error.h"

/* Both set errno on failure. */
bool socket_set_option(int fd, int level, int name, int value);
bool socket_set_mark(int fd, uint32_t mark); /* Zero does nothing, and so needs no privilege. */

/* Zero if `fd` is not an IP socket. */
struct ip_port socket_local_address(int fd);
struct ip_port socket_peer_address(int fd);
/* What the client of an accepted socket dialled, before a rule redirected it. Zero if conntrack does not know. */
struct ip_port socket_original_destination(int fd, int family);

/* Begins to connect a non-blocking socket, which the caller owns. `from` may be NULL. */
struct error *connect_tcp(const struct ip_addr *from, const struct ip_port *to, int *ret_fd) MUST_USE;
