#include "agent/capture/sidecar_rules.h"

#include "agent/capture/script.h"

#define TABLE "inet lateen_sidecar"
#define RESET "reject with tcp reset"

enum { ENVOY_METRICS_PORT = 15090 };

/* NAT sees only the first packet of a conntrack entry, so a SYN that matches a stale one would skip the proxy. Each
 * chain that redirects is therefore written again as a guard, which refuses what should have been redirected. */
struct chain {
    struct buffer *out;
    const struct sidecar_capture *capture;
    bool ipv6;
    bool is_guard;
};

static void add_numbers(const struct chain *chain, const char *match, const struct capture_numbers *list,
                        const char *action)
{
    AUTO_BUFFER struct buffer set = {0};
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(&set, "%s%u", i ? ", " : "", list->items[i]);
    if (list->count > 0)
        script_add_rule(chain->out, "%s { %s } %s", match, buffer_text(&set), action);
}

static void add_ranges(const struct chain *chain, const char *match, const struct capture_ranges *list,
                       const char *action)
{
    if (list->all)
        script_add_rule(chain->out, "%smeta l4proto tcp %s", match, action);
    for (const struct ip_range *range = list->items; range < list->items + list->count; range++)
        script_add_rule(chain->out, "%s%s daddr %s meta l4proto tcp %s", match,
                        ip_addr_family(&range->addr) == AF_INET6 ? "ip6" : "ip", ip_range_to_text(range).text, action);
}

static void leave_interfaces(const struct chain *chain, const char *match, const struct capture_interfaces *list)
{
    for (size_t i = 0; i < list->count; i++)
        script_add_rule(chain->out, "%s \"%s\" accept", match, list->items[i]);
}

static void begin(const struct chain *chain, const char *name, const char *hook)
{
    script_begin_chain(chain->out, name, chain->is_guard ? "filter" : "nat", hook,
                       chain->is_guard ? PRIORITY_FILTER : PRIORITY_DSTNAT);
    script_add_rule(chain->out, IS_NOT_SYN " accept");
    if (chain->is_guard)
        script_add_rule(chain->out, "ct status dnat accept");
    if (!chain->ipv6)
        script_add_rule(chain->out, "meta nfproto ipv6 accept");
}

static void add_inbound(const struct chain *chain)
{
    const struct sidecar_capture *capture = chain->capture;
    const char *action = chain->is_guard ? RESET : "redirect to :15006";
    if (chain->is_guard) {
        begin(chain, "inbound_guard", "input");
        script_add_rule(chain->out, "iifname \"lo\" accept");
        /* Whatever is excluded, nobody else may speak to the proxy as if they were the pod. */
        script_add_rule(chain->out, "tcp dport { 15001, 15006 } " RESET);
    } else {
        begin(chain, "inbound", "prerouting");
        script_leave_loopback(chain->out);
        for (size_t i = 0; i < capture->virtual_interfaces.count; i++) {
            AUTO_FREE char *match = xasprintf("iifname \"%s\" ", capture->virtual_interfaces.items[i]);
            add_ranges(chain, match, &capture->ranges, "redirect to :15001");
        }
    }
    leave_interfaces(chain, "iifname", &capture->virtual_interfaces);
    leave_interfaces(chain, "iifname", &capture->excluded_interfaces);
    script_add_rule(chain->out, "tcp dport 15008 accept");
    if (capture->inbound_ports.all) {
        script_add_rule(chain->out, "tcp dport { %u, %d, %d } accept", capture->status_port, SIDECAR_READINESS_PORT,
                        ENVOY_METRICS_PORT);
        add_numbers(chain, "tcp dport", &capture->excluded_inbound_ports, "accept");
        script_add_rule(chain->out, "meta l4proto tcp %s", action);
    }
    add_numbers(chain, "tcp dport", &capture->inbound_ports, action);
    script_end_chain(chain->out);
}

/* The validation container is caught by the first rule, and so is an Envoy that calls its own pod. */
static void leave_proxy(const struct chain *chain, const char *owner, uint32_t id)
{
    static const char *const not_local[] = {"ip daddr != 127.0.0.1", "ip6 daddr != ::1"};
    for (size_t i = 0; i < ARRAY_LEN(not_local) && !chain->is_guard; i++)
        script_add_rule(chain->out, "meta %s %u " THROUGH_LO " %s tcp dport != { 15008%s } redirect to :15006", owner,
                        id, not_local[i], chain->capture->dns ? ", 53" : "");
    script_add_rule(chain->out, "meta %s %u accept", owner, id);
}

static bool includes_loopback(const struct capture_ranges *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (ip_addr_is_loopback(&list->items[i].addr))
            return true;
    }
    return false;
}

static void leave_senders(const struct chain *chain)
{
    const struct sidecar_capture *capture = chain->capture;
    if (capture->mode == INTERCEPTION_TPROXY)
        script_add_rule(chain->out, FROM_PROXY " accept");
    script_add_rule(chain->out, THROUGH_LO " ip saddr 127.0.0.6 accept");
    script_add_rule(chain->out, THROUGH_LO " ip6 saddr ::6 accept");
    leave_proxy(chain, "skuid", capture->uid);
    if (!includes_loopback(&capture->ranges))
        script_add_rule(chain->out, THROUGH_LO "%s accept", capture->dns ? " tcp dport != 53" : "");
    leave_proxy(chain, "skgid", capture->gid);
    add_numbers(chain, "meta skgid", &capture->excluded_groups, "accept");
    add_numbers(chain, "meta skgid !=", &capture->groups, "accept");
    if (!capture->groups.all && capture->groups.count == 0)
        script_add_rule(chain->out, "accept");
}

static void add_outbound(const struct chain *chain)
{
    const struct sidecar_capture *capture = chain->capture;
    const char *action = chain->is_guard ? RESET : "redirect to :15001";
    begin(chain, chain->is_guard ? "outbound_guard" : "outbound", "output");
    leave_interfaces(chain, "oifname", &capture->excluded_interfaces);
    add_numbers(chain, "meta l4proto { tcp, udp } th dport", &capture->excluded_outbound_ports, "accept");
    leave_senders(chain);
    if (capture->dns && !chain->is_guard)
        script_add_rule(chain->out, "meta l4proto { tcp, udp } th dport 53 redirect to :15053");
    script_add_rule(chain->out, "ip daddr 127.0.0.1 accept");
    script_add_rule(chain->out, "ip6 daddr ::1 accept");
    add_ranges(chain, "", &capture->excluded_ranges, "accept");
    add_numbers(chain, "tcp dport", &capture->outbound_ports, action);
    add_ranges(chain, "", &capture->ranges, action);
    script_end_chain(chain->out);
}

void sidecar_rules_write(struct buffer *out, const struct sidecar_capture *capture, bool ipv6)
{
    script_empty_table(out, TABLE);
    if (capture->mode == INTERCEPTION_NONE)
        return;
    buffer_add_text(out, "table " TABLE " {\n");
    const struct chain redirecting = {out, capture, ipv6, .is_guard = false};
    add_inbound(&redirecting);
    add_outbound(&redirecting);
    const struct chain guard = {out, capture, ipv6, .is_guard = true};
    add_inbound(&guard);
    add_outbound(&guard);
    bool keeps_source = capture->mode == INTERCEPTION_TPROXY;
    if (keeps_source)
        script_add_return_path(out);
    AUTO_FREE char *proxy = xasprintf("meta skgid %u", capture->gid); /* Its user can be root. */
    script_add_zones(out, keeps_source, capture->dns ? proxy : NULL);
    if (capture->drops_invalid) {
        script_begin_chain(out, "invalid", "filter", "prerouting", PRIORITY_MANGLE);
        script_add_rule(out, "ct state invalid drop");
        script_end_chain(out);
    }
    buffer_add_text(out, "}\n");
}
