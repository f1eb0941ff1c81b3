/* The kernel's connection tracker. */
#pragma once

#include "base/address.h"
#include "base/error.h"

/* Where a redirected UDP packet was going, which no socket option tells. `netlink_fd` is a non-blocking
 * NETLINK_NETFILTER socket of the namespace in which `listener` received a packet from `client`. ENOENT means that the
 * packet was not tracked; EPERM, that the caller lacks NET_ADMIN. */
struct error *conntrack_find_udp_destination(int netlink_fd, const struct ip_port *listener,
                                             const struct ip_port *client, struct ip_port *ret) MUST_USE;

/* Makes entries for the namespace's TCP connections that have none, since they were opened before anything was tracked.
 * NAT then keeps new connections off their ports. */
struct error *conntrack_adopt_connections(int netns_fd) MUST_USE;
