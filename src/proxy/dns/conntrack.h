/* Asks the kernel's connection tracker where a redirected UDP packet was going, which no socket option tells. */
#pragma once

#include "base/address.h"
#include "base/error.h"

/* `netlink_fd` is a non-blocking NETLINK_NETFILTER socket of the namespace in which `listener` received a packet
 * from `client`. ENOENT means that the packet was not tracked; EPERM, that the caller lacks NET_ADMIN. */
struct error *conntrack_find_udp_destination(int netlink_fd, const struct ip_port *listener,
                                             const struct ip_port *client, struct ip_port *ret) MUST_USE;
