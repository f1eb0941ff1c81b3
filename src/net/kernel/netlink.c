#include "net/kernel/netlink.h"

#include "net/kernel/attributes.h"
#include "net/kernel/netns.h"

#include <net/if.h>

#include <libmnl/libmnl.h>
#include <linux/fib_rules.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <stdalign.h>
#include <sys/ioctl.h>

/* The kernel fills a dump's packets up to this size, and truncates them for a smaller reader. */
enum { PACKET_SIZE = 32768 };
enum { CREATE = NLM_F_CREATE | NLM_F_EXCL };

struct netlink {
    struct mnl_socket *socket;
    uint32_t sequence;
    unsigned change_count;
    alignas(struct nlmsghdr) char packet[PACKET_SIZE]; /* The request, and then each answer. */
};

struct error *netlink_open(int netns_fd, struct netlink **ret)
{
    AUTO_NETLINK struct netlink *netlink = NEW(struct netlink);
    TRY(netns_enter(netns_fd));
    netlink->socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    netns_leave();
    if (!netlink->socket || mnl_socket_bind(netlink->socket, 0, MNL_SOCKET_AUTOPID) < 0)
        return error_from_errno(errno, "open a netlink socket");
    *ret = TAKE_PTR(netlink);
    return NULL;
}

void netlink_close(struct netlink *netlink)
{
    if (netlink && netlink->socket)
        mnl_socket_close(netlink->socket);
    free(netlink);
}

static struct nlmsghdr *begin(struct netlink *netlink, uint16_t type, uint16_t flags)
{
    struct nlmsghdr *request = mnl_nlmsg_put_header(netlink->packet);
    request->nlmsg_type = type;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    request->nlmsg_seq = ++netlink->sequence;
    return request;
}

/* Sends the request and reads its answer to the end. Returns an errno value, or zero. */
static int exchange(struct netlink *netlink, const struct nlmsghdr *request, mnl_cb_t on_message, void *context)
{
    if (mnl_socket_sendto(netlink->socket, request, request->nlmsg_len) < 0)
        return errno;
    int status;
    do {
        ssize_t len = TEMP_FAILURE_RETRY(mnl_socket_recvfrom(netlink->socket, netlink->packet, PACKET_SIZE));
        if (len < 0)
            return errno;
        status = mnl_cb_run(netlink->packet, (size_t)len, netlink->sequence, mnl_socket_get_portid(netlink->socket),
                            on_message, context);
    } while (status == MNL_CB_OK);
    return status == MNL_CB_ERROR ? errno : 0;
}

/* `harmless` is the code by which the kernel says that there was nothing to do. */
static int commit(struct netlink *netlink, const struct nlmsghdr *request, int harmless)
{
    int code = exchange(netlink, request, NULL, NULL);
    netlink->change_count += code == 0;
    return code == harmless ? 0 : code;
}

unsigned netlink_count_changes(const struct netlink *netlink)
{
    return netlink->change_count;
}

/* Links are named by their callers, so the length is what keeps a request inside its packet. */
static struct error *check_name(const char *name)
{
    if (strlen(name) >= IFNAMSIZ)
        return error_new(EINVAL, "the link name \"%s\" is longer than %d bytes", name, IFNAMSIZ - 1);
    return NULL;
}

static struct error *find_link(struct netlink *netlink, const char *name, uint32_t *ret_index)
{
    struct ifreq request = {0};
    TRY(check_name(name));
    memcpy(request.ifr_name, name, strlen(name));
    if (ioctl(mnl_socket_get_fd(netlink->socket), SIOCGIFINDEX, &request) < 0)
        return error_from_errno(errno, "find link %s", name);
    *ret_index = (uint32_t)request.ifr_ifindex;
    return NULL;
}

static void put_link(struct nlmsghdr *request, const char *name, unsigned flags)
{
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(request, sizeof(*link));
    link->ifi_flags = link->ifi_change = flags;
    mnl_attr_put_strz(request, IFLA_IFNAME, name);
}

struct error *netlink_add_veth(struct netlink *netlink, const struct veth *veth)
{
    TRY(check_name(veth->name));
    TRY(check_name(veth->peer_name));
    struct nlmsghdr *request = begin(netlink, RTM_NEWLINK, CREATE);
    put_link(request, veth->name, IFF_UP);
    struct nlattr *info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(request, VETH_INFO_PEER);
    put_link(request, veth->peer_name, 0);
    mnl_attr_put_u32(request, IFLA_NET_NS_FD, (uint32_t)veth->peer_netns_fd);
    mnl_attr_nest_end(request, peer);
    mnl_attr_nest_end(request, data);
    mnl_attr_nest_end(request, info);
    int code = commit(netlink, request, 0);
    return code ? error_from_errno(code, "add veth %s", veth->name) : NULL;
}

struct error *netlink_set_link_up(struct netlink *netlink, const char *name)
{
    TRY(check_name(name));
    struct nlmsghdr *request = begin(netlink, RTM_SETLINK, 0);
    put_link(request, name, IFF_UP);
    int code = commit(netlink, request, 0);
    return code ? error_from_errno(code, "bring up link %s", name) : NULL;
}

static void put_ip(struct nlmsghdr *request, uint16_t type, const struct ip_addr *ip)
{
    mnl_attr_put(request, type, ip->len, ip->bytes);
}

struct error *netlink_add_address(struct netlink *netlink, const char *link, const struct ip_range *address)
{
    uint32_t index = 0;
    TRY(find_link(netlink, link, &index));
    int family = ip_addr_family(&address->addr);
    struct nlmsghdr *request = begin(netlink, RTM_NEWADDR, CREATE);
    *(struct ifaddrmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct ifaddrmsg)) = (struct ifaddrmsg){
        .ifa_family = family,
        .ifa_prefixlen = address->prefix_len,
        .ifa_flags = family == AF_INET6 ? IFA_F_NODAD : 0,
        .ifa_index = index,
    };
    put_ip(request, IFA_LOCAL, &address->addr);
    put_ip(request, IFA_ADDRESS, &address->addr);
    int code = commit(netlink, request, EEXIST);
    return code ? error_from_errno(code, "add address %s to %s", ip_range_to_text(address).text, link) : NULL;
}

/* On a point-to-point link IFA_ADDRESS is the far end, and IFA_LOCAL is ours. */
static int on_address(const struct nlmsghdr *message, void *context)
{
    struct slice attributes = slice_of(mnl_nlmsg_get_payload(message), mnl_nlmsg_get_payload_len(message));
    slice_take_at_most(&attributes, sizeof(struct ifaddrmsg));
    struct ip_addr ip;
    if (ip_addr_from_bytes(netlink_attribute(attributes, IFA_LOCAL), &ip) ||
        ip_addr_from_bytes(netlink_attribute(attributes, IFA_ADDRESS), &ip))
        VECTOR_PUSH((struct ip_list *)context, ip);
    return MNL_CB_OK;
}

struct error *netlink_list_addresses(struct netlink *netlink, struct ip_list *out)
{
    struct nlmsghdr *request = begin(netlink, RTM_GETADDR, NLM_F_DUMP);
    mnl_nlmsg_put_extra_header(request, sizeof(struct ifaddrmsg));
    int code = exchange(netlink, request, on_address, out);
    return code ? error_from_errno(code, "list addresses") : NULL;
}

static struct error *change_route(struct netlink *netlink, bool add, const struct route *route)
{
    uint32_t index = 0;
    if (route->link)
        TRY(find_link(netlink, route->link, &index));
    struct ip_range destination = ip_range_masked(&route->destination);
    uint8_t scope = route->gateway.len ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK;
    struct nlmsghdr *request = begin(netlink, add ? RTM_NEWROUTE : RTM_DELROUTE, add ? CREATE : 0);
    *(struct rtmsg *)mnl_nlmsg_put_extra_header(request, sizeof(struct rtmsg)) = (struct rtmsg){
        .rtm_family = ip_addr_family(&destination.addr),
        .rtm_dst_len = destination.prefix_len,
        .rtm_protocol = add ? RTPROT_BOOT : RTPROT_UNSPEC,
        .rtm_scope = route->local ? RT_SCOPE_HOST : scope,
        .rtm_type = route->local ? RTN_LOCAL : RTN_UNICAST,
    };
    mnl_attr_put_u32(request, RTA_TABLE, route->table ? route->table : RT_TABLE_MAIN);
    put_ip(request, RTA_DST, &destination.addr);
    if (route->gateway.len)
        put_ip(request, RTA_GATEWAY, &route->gateway);
    if (index)
        mnl_attr_put_u32(request, RTA_OIF, index);
    int code = commit(netlink, request, add ? EEXIST : ESRCH);
    if (code && (add || code != ENOENT)) /* Some kernels drop an IPv6 table with its last route. */
        return error_from_errno(code, "%s the route to %s", add ? "add" : "delete",
                                ip_range_to_text(&destination).text);
    return NULL;
}

struct error *netlink_add_route(struct netlink *netlink, const struct route *route)
{
    return change_route(netlink, true, route);
}

struct error *netlink_delete_route(struct netlink *netlink, const struct route *route)
{
    return change_route(netlink, false, route);
}

static struct error *change_rule(struct netlink *netlink, bool add, const struct mark_rule *rule)
{
    struct nlmsghdr *request = begin(netlink, add ? RTM_NEWRULE : RTM_DELRULE, add ? CREATE : 0);
    struct fib_rule_hdr *header = mnl_nlmsg_put_extra_header(request, sizeof(*header));
    header->family = rule->family;
    header->action = FR_ACT_TO_TBL;
    mnl_attr_put_u32(request, FRA_PRIORITY, rule->priority);
    mnl_attr_put_u32(request, FRA_FWMARK, rule->mark);
    mnl_attr_put_u32(request, FRA_FWMASK, rule->mask);
    mnl_attr_put_u32(request, FRA_TABLE, rule->table);
    int code = commit(netlink, request, add ? EEXIST : ENOENT);
    if (code)
        return error_from_errno(code, "%s an %s policy rule", add ? "add" : "delete",
                                rule->family == AF_INET6 ? "IPv6" : "IPv4");
    return NULL;
}

struct error *netlink_add_rule(struct netlink *netlink, const struct mark_rule *rule)
{
    return change_rule(netlink, true, rule);
}

struct error *netlink_delete_rule(struct netlink *netlink, const struct mark_rule *rule)
{
    return change_rule(netlink, false, rule);
}
