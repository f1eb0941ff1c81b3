#include "agent/capture/routes.h"

#include "agent/capture/rules.h"
#include "base/file.h"
#include "mesh/ports.h"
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

static struct error *route_family(struct netlink *netlink, int family, bool wanted)
{
    const struct route route = {
        .destination.addr = ip_addr_any(family), .link = "lo", .table = RETURN_TABLE, .local = true};
    const struct mark_rule rule = {family, RETURN_RULE_PRIORITY, MARK_TO_PROXY, MARK_MASK, RETURN_TABLE};
    TRY(wanted ? netlink_add_route(netlink, &route) : netlink_delete_route(netlink, &route));
    return wanted ? netlink_add_rule(netlink, &rule) : netlink_delete_rule(netlink, &rule);
}

static struct error *route_families(int netns_fd, bool ipv6, bool wanted, bool *ret_changed)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    if (ipv6)
        TRY(check_ipv6(netns_fd, &ipv6));
    TRY(netlink_open(netns_fd, &netlink));
    TRY(route_family(netlink, AF_INET, wanted));
    if (ipv6)
        TRY(route_family(netlink, AF_INET6, wanted));
    *ret_changed = netlink_count_changes(netlink) > 0;
    return NULL;
}

struct error *return_routes_add(int netns_fd, bool ipv6)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    TRY(netlink_open(netns_fd, &netlink));
    TRY(netlink_set_link_up(netlink, "lo")); /* A runtime may do so only after the plugins have run. */
    return route_families(netns_fd, ipv6, true, &(bool){false});
}

struct error *return_routes_mend(int netns_fd, bool ipv6, bool *ret_mended)
{
    return route_families(netns_fd, ipv6, true, ret_mended);
}

struct error *return_routes_remove(int netns_fd, bool ipv6)
{
    return route_families(netns_fd, ipv6, false, &(bool){false});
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
