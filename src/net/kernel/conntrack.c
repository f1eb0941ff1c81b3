#include "net/kernel/conntrack.h"

#include "base/fd.h"
#include "net/kernel/attributes.h"
#include "net/kernel/netns.h"

#include <libmnl/libmnl.h>
#include <linux/inet_diag.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdalign.h>

/* An entry with every optional attribute takes well under a kilobyte. */
enum { MESSAGE_ROOM = 4096, DUMP_ROOM = 32768 };
enum { ESTABLISHED_TIMEOUT_S = 5 * 24 * 3600 }; /* The kernel's default. */

static struct nlmsghdr *begin(char *room, uint16_t type, uint16_t flags, int family)
{
    struct nlmsghdr *request = mnl_nlmsg_put_header(room);
    request->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | type;
    request->nlmsg_flags = NLM_F_REQUEST | flags;
    struct nfgenmsg *netfilter = mnl_nlmsg_put_extra_header(request, sizeof(*netfilter));
    netfilter->nfgen_family = (uint8_t)family;
    netfilter->version = NFNETLINK_V0;
    return request;
}

/* The kernel queues its one answer before send returns. It takes the request's room. Sets errno on failure. */
static bool exchange(int fd, struct nlmsghdr *request, mnl_cb_t on_message, void *context)
{
    ssize_t len = send(fd, request, request->nlmsg_len, 0);
    if (len >= 0)
        len = recv(fd, request, MESSAGE_ROOM, MSG_DONTWAIT);
    return len >= 0 && mnl_cb_run(request, (size_t)len, 0, 0, on_message, context) != MNL_CB_ERROR;
}

static void put_tuple(struct nlmsghdr *request, uint16_t direction, uint8_t protocol, const struct ip_port *from,
                      const struct ip_port *to)
{
    bool is_v4 = ip_addr_family(&from->ip) == AF_INET;
    struct nlattr *tuple = mnl_attr_nest_start(request, direction);
    struct nlattr *addresses = mnl_attr_nest_start(request, CTA_TUPLE_IP);
    mnl_attr_put(request, is_v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, from->ip.len, from->ip.bytes);
    mnl_attr_put(request, is_v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, to->ip.len, to->ip.bytes);
    mnl_attr_nest_end(request, addresses);
    struct nlattr *ports = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, protocol);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htons(from->port));
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htons(to->port));
    mnl_attr_nest_end(request, ports);
    mnl_attr_nest_end(request, tuple);
}

struct lookup {
    int family;
    struct ip_port destination;
};

static int read_entry(const struct nlmsghdr *entry, void *context)
{
    struct lookup *lookup = context;
    struct slice attributes = slice_of(mnl_nlmsg_get_payload(entry), mnl_nlmsg_get_payload_len(entry));
    slice_take_at_most(&attributes, sizeof(struct nfgenmsg));
    struct slice original = netlink_attribute(attributes, CTA_TUPLE_ORIG);
    struct slice ip = netlink_attribute(netlink_attribute(original, CTA_TUPLE_IP),
                                        lookup->family == AF_INET ? CTA_IP_V4_DST : CTA_IP_V6_DST);
    struct slice port = netlink_attribute(netlink_attribute(original, CTA_TUPLE_PROTO), CTA_PROTO_DST_PORT);
    if (!ip_addr_from_bytes(ip, &lookup->destination.ip) || !slice_take_be16(&port, &lookup->destination.port)) {
        errno = EBADMSG;
        return MNL_CB_ERROR;
    }
    return MNL_CB_STOP;
}

struct error *conntrack_find_udp_destination(int netlink_fd, const struct ip_port *listener,
                                             const struct ip_port *client, struct ip_port *ret)
{
    struct lookup lookup = {.family = ip_addr_family(&listener->ip)};
    alignas(struct nlmsghdr) char room[MESSAGE_ROOM] = {0};
    struct nlmsghdr *request = begin(room, IPCTNL_MSG_CT_GET, 0, lookup.family);
    put_tuple(request, CTA_TUPLE_REPLY, IPPROTO_UDP, listener, client);
    if (!exchange(netlink_fd, request, read_entry, &lookup))
        return error_from_errno(errno, "ask conntrack where a query from %s was going", ip_port_to_text(client).text);
    *ret = lookup.destination;
    return NULL;
}

static struct ip_port end_of(int family, const uint32_t ip[4], uint16_t port)
{
    union socket_address raw = {.v6 = {.sin6_family = (sa_family_t)family, .sin6_port = port}};
    memcpy(family == AF_INET6 ? (void *)&raw.v6.sin6_addr : (void *)&raw.v4.sin_addr, ip, family == AF_INET6 ? 16 : 4);
    struct ip_port end = {0};
    ip_port_from_socket(&raw, &end);
    return end;
}

/* As for a connection that the kernel picks up half way: its windows are not known, so they are not checked. */
static void put_established(struct nlmsghdr *request)
{
    const struct nf_ct_tcp_flags liberal = {IP_CT_TCP_FLAG_BE_LIBERAL, IP_CT_TCP_FLAG_BE_LIBERAL};
    mnl_attr_put_u32(request, CTA_TIMEOUT, htonl(ESTABLISHED_TIMEOUT_S));
    mnl_attr_put_u32(request, CTA_STATUS, htonl(IPS_SEEN_REPLY | IPS_ASSURED | IPS_CONFIRMED));
    struct nlattr *protocol = mnl_attr_nest_start(request, CTA_PROTOINFO);
    struct nlattr *tcp = mnl_attr_nest_start(request, CTA_PROTOINFO_TCP);
    mnl_attr_put_u8(request, CTA_PROTOINFO_TCP_STATE, TCP_CONNTRACK_ESTABLISHED);
    mnl_attr_put(request, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof(liberal), &liberal);
    mnl_attr_put(request, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof(liberal), &liberal);
    mnl_attr_nest_end(request, tcp);
    mnl_attr_nest_end(request, protocol);
}

static int adopt(const struct nlmsghdr *message, void *conntrack_fd)
{
    const struct inet_diag_msg *found = mnl_nlmsg_get_payload(message);
    if (mnl_nlmsg_get_payload_len(message) < sizeof(*found))
        return MNL_CB_OK;
    struct ip_port local = end_of(found->idiag_family, found->id.idiag_src, found->id.idiag_sport);
    struct ip_port remote = end_of(found->idiag_family, found->id.idiag_dst, found->id.idiag_dport);
    if (ip_addr_is_loopback(&remote.ip))
        return MNL_CB_OK;
    alignas(struct nlmsghdr) char room[MESSAGE_ROOM] = {0};
    struct nlmsghdr *request =
        begin(room, IPCTNL_MSG_CT_NEW, NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK, ip_addr_family(&local.ip));
    put_tuple(request, CTA_TUPLE_ORIG, IPPROTO_TCP, &remote, &local);
    put_tuple(request, CTA_TUPLE_REPLY, IPPROTO_TCP, &local, &remote);
    put_established(request);
    return exchange(*(int *)conntrack_fd, request, NULL, NULL) || errno == EEXIST ? MNL_CB_OK : MNL_CB_ERROR;
}

/* Sets errno on failure. */
static bool adopt_family(int sockets_fd, int conntrack_fd, int family)
{
    AUTO_FREE char *room = xcalloc(1, DUMP_ROOM);
    struct nlmsghdr *request = mnl_nlmsg_put_header(room);
    request->nlmsg_type = SOCK_DIAG_BY_FAMILY;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
    struct inet_diag_req_v2 *query = mnl_nlmsg_put_extra_header(request, sizeof(*query));
    *query = (struct inet_diag_req_v2){(uint8_t)family, IPPROTO_TCP, .idiag_states = 1 << TCP_ESTABLISHED};
    int status = send(sockets_fd, room, request->nlmsg_len, 0) < 0 ? MNL_CB_ERROR : MNL_CB_OK;
    while (status == MNL_CB_OK) {
        ssize_t len = TEMP_FAILURE_RETRY(recv(sockets_fd, room, DUMP_ROOM, 0));
        status = len < 0 ? MNL_CB_ERROR : mnl_cb_run(room, (size_t)len, 0, 0, adopt, &conntrack_fd);
    }
    return status == MNL_CB_STOP;
}

struct error *conntrack_adopt_connections(int netns_fd)
{
    AUTO_CLOSE int sockets_fd = netns_socket(netns_fd, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
    AUTO_CLOSE int conntrack_fd = sockets_fd < 0 ? -1 : netns_socket(netns_fd, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
    if (conntrack_fd < 0 || !adopt_family(sockets_fd, conntrack_fd, AF_INET) ||
        !adopt_family(sockets_fd, conntrack_fd, AF_INET6))
        return error_from_errno(errno, "tell conntrack of a pod's open connections");
    return NULL;
}
