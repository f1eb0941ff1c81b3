#include "proxy/dns/conntrack.h"

#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <stdalign.h>

/* An entry with every optional attribute takes well under a kilobyte. */
enum { MESSAGE_ROOM = 4096 };

static void put_reply_tuple(struct nlmsghdr *request, const struct ip_port *from, const struct ip_port *to)
{
    bool is_v4 = ip_addr_family(&from->ip) == AF_INET;
    struct nlattr *tuple = mnl_attr_nest_start(request, CTA_TUPLE_REPLY);
    struct nlattr *addresses = mnl_attr_nest_start(request, CTA_TUPLE_IP);
    mnl_attr_put(request, is_v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, from->ip.len, from->ip.bytes);
    mnl_attr_put(request, is_v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, to->ip.len, to->ip.bytes);
    mnl_attr_nest_end(request, addresses);
    struct nlattr *ports = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, IPPROTO_UDP);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htons(from->port));
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htons(to->port));
    mnl_attr_nest_end(request, ports);
    mnl_attr_nest_end(request, tuple);
}

/* The payload of the attribute of that type, or nothing. */
static struct slice find_attribute(struct slice attributes, uint16_t type)
{
    for (struct slice header_bytes, payload; slice_take(&attributes, sizeof(struct nlattr), &header_bytes);) {
        struct nlattr header;
        memcpy(&header, header_bytes.data, sizeof(header));
        if (header.nla_len < sizeof(header) || !slice_take(&attributes, header.nla_len - sizeof(header), &payload))
            break;
        if ((header.nla_type & NLA_TYPE_MASK) == type)
            return payload;
        slice_take_at_most(&attributes, NLA_ALIGN(payload.len) - payload.len);
    }
    return (struct slice){0};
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
    struct slice original = find_attribute(attributes, CTA_TUPLE_ORIG);
    struct slice ip = find_attribute(find_attribute(original, CTA_TUPLE_IP),
                                     lookup->family == AF_INET ? CTA_IP_V4_DST : CTA_IP_V6_DST);
    struct slice port = find_attribute(find_attribute(original, CTA_TUPLE_PROTO), CTA_PROTO_DST_PORT);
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
    struct nlmsghdr *request = mnl_nlmsg_put_header(room);
    request->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET;
    request->nlmsg_flags = NLM_F_REQUEST;
    struct nfgenmsg *netfilter = mnl_nlmsg_put_extra_header(request, sizeof(*netfilter));
    netfilter->nfgen_family = (uint8_t)lookup.family;
    netfilter->version = NFNETLINK_V0;
    put_reply_tuple(request, listener, client);

    /* The kernel queues its one answer, an entry or an error, before send returns. */
    ssize_t len = send(netlink_fd, request, request->nlmsg_len, 0);
    if (len >= 0)
        len = recv(netlink_fd, room, sizeof(room), MSG_DONTWAIT);
    if (len < 0 || mnl_cb_run(room, (size_t)len, 0, 0, read_entry, &lookup) == MNL_CB_ERROR)
        return error_from_errno(errno, "ask conntrack where a query from %s was going", ip_port_to_text(client).text);
    *ret = lookup.destination;
    return NULL;
}
