/* Links, addresses, routes and policy rules of one network namespace. A handle belongs to one thread at a time.
 * Calls wait for the kernel's answer, which takes microseconds.
 *
 * An address, route or rule that is already there, or already gone, is a success. */
#pragma once

#include "base/address.h"
#include "base/error.h"
#include "base/vector.h"

struct netlink;

/* Accepts NETNS_CURRENT. The handle keeps the namespace alive. */
struct error *netlink_open(int netns_fd, struct netlink **ret) MUST_USE;
void netlink_close(struct netlink *netlink); /* Accepts NULL. */
DEFINE_AUTO(struct netlink *, netlink_close)
#define AUTO_NETLINK AUTO(netlink_close)

/* How many requests on this handle have changed something. */
unsigned netlink_count_changes(const struct netlink *netlink);

struct veth {
    const char *name; /* This end, which is up on return. */
    const char *peer_name;
    int peer_netns_fd; /* That end is left down. */
};
struct error *netlink_add_veth(struct netlink *netlink, const struct veth *veth) MUST_USE;
struct error *netlink_set_link_up(struct netlink *netlink, const char *name) MUST_USE;

/* An IPv6 address skips duplicate detection, so that it is usable at once. */
struct error *netlink_add_address(struct netlink *netlink, const char *link, const struct ip_range *address) MUST_USE;

struct ip_list VECTOR_BODY(struct ip_addr);
/* Appends the addresses of every link. */
struct error *netlink_list_addresses(struct netlink *netlink, struct ip_list *out) MUST_USE;

struct route {
    struct ip_range destination; /* The default route is ip_addr_any(family) with no prefix. */
    struct ip_addr gateway;      /* May be empty. */
    const char *link;            /* May be NULL if there is a gateway. */
    uint32_t table;              /* Zero for the main one. */
    bool local;                  /* Delivers to this host's sockets, whatever the address. */
};
struct error *netlink_add_route(struct netlink *netlink, const struct route *route) MUST_USE;
struct error *netlink_delete_route(struct netlink *netlink, const struct route *route) MUST_USE;

/* Packets whose mark, under the mask, equals `mark` are routed by `table`. */
struct mark_rule {
    int family;
    uint32_t priority;
    uint32_t mark;
    uint32_t mask;
    uint32_t table;
};
struct error *netlink_add_rule(struct netlink *netlink, const struct mark_rule *rule) MUST_USE;
struct error *netlink_delete_rule(struct netlink *netlink, const struct mark_rule *rule) MUST_USE;
