#include "agent/capture/routes.h"

#include "base/file.h"
#include "mesh/ports.h"
#include "net/kernel/netlink.h"
#include "net/kernel/netns.h"

/* Istio's numbers, so that either agent can clean up after the other. */
enum { RETURN_RULE_PRIORITY = 32764, RETURN_TABLE = 100 };

/* The file is missing if the kernel has no IPv6. */
static struct error *check_ipv6(int netns_fd, bool *ret_enabled)
{
    AUTO_BUFFER struct buffer value = {0};
    TRY(netns_enter(netns_fd));
    AUTO_ERROR struct error *error = file_read("/proc/sys/net/ipv6/conf/lo/disable_ipv6", KIB, &value);
    netns_leave();
    *ret_enabled = !error && slice_is(slice_trim(buffer_slice(&value)), "0");
    return error && error->code != ENOENT ? TAKE_PTR(error) : NULL;
}

static struct route return_route(int family)
{
    return (struct route){.destination.addr = ip_addr_any(family), .link = "lo", .table = RETURN_TABLE, .local = true};
}

static struct mark_rule return_rule(int family)
{
    return (struct mark_rule){family, RETURN_RULE_PRIORITY, MESH_CONNECTION_MARK, MESH_MARK_MASK, RETURN_TABLE};
}

static struct error *add_family(struct netlink *netlink, int family)
{
    const struct route route = return_route(family);
    const struct mark_rule rule = return_rule(family);
    TRY(netlink_add_route(netlink, &route));
    return netlink_add_rule(netlink, &rule);
}

static struct error *remove_family(struct netlink *netlink, int family)
{
    const struct route route = return_route(family);
    const struct mark_rule rule = return_rule(family);
    TRY(netlink_delete_route(netlink, &route));
    return netlink_delete_rule(netlink, &rule);
}

static struct error *for_each_family(struct netlink *netlink, int netns_fd, bool ipv6,
                                     struct error *(*change)(struct netlink *netlink, int family))
{
    if (ipv6)
        TRY(check_ipv6(netns_fd, &ipv6));
    TRY(change(netlink, AF_INET));
    return ipv6 ? change(netlink, AF_INET6) : NULL;
}

struct error *return_routes_add(int netns_fd, bool ipv6)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    TRY(netlink_open(netns_fd, &netlink));
    TRY(netlink_set_link_up(netlink, "lo")); /* A runtime may do so only after the plugins have run. */
    return for_each_family(netlink, netns_fd, ipv6, add_family);
}

struct error *return_routes_mend(int netns_fd, bool ipv6, bool *ret_mended)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    TRY(netlink_open(netns_fd, &netlink));
    TRY(for_each_family(netlink, netns_fd, ipv6, add_family));
    *ret_mended = netlink_count_changes(netlink) > 0;
    return NULL;
}

struct error *return_routes_remove(int netns_fd, bool ipv6)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    TRY(netlink_open(netns_fd, &netlink));
    return for_each_family(netlink, netns_fd, ipv6, remove_family);
}

struct error *sidecar_source_add(int netns_fd, bool ipv6)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    TRY(netlink_open(netns_fd, &netlink));
    TRY(netlink_set_link_up(netlink, "lo"));
    if (ipv6)
        TRY(check_ipv6(netns_fd, &ipv6));
    return ipv6 ? netlink_add_address(netlink, "lo", &(struct ip_range){mesh_sidecar_source(AF_INET6), 128}) : NULL;
}
