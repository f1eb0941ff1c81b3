#include "agent/capture/rules.h"

#include "agent/capture/script.h"
#include "net/kernel/capture.h"

#define POD_TABLE "inet " POD_TABLE_NAME
#define NODE_TABLE "inet " NODE_TABLE_NAME

/* A chain that redirects and its guard both begin with this, so that they cannot disagree. */
static void add_exemptions(struct buffer *out, const struct rule_settings *settings, const char *peer,
                           const struct excluded_ports *excluded)
{
    AUTO_BUFFER struct buffer ports = {0};
    for (size_t i = 0; i < excluded->count; i++)
        buffer_printf(&ports, "%s%u", i ? ", " : "", excluded->ports[i]);
    if (excluded->count > 0)
        script_add_rule(out, "meta l4proto { tcp, udp } th dport { %s } accept", buffer_text(&ports));
    script_add_rule(out, "ip %s %s meta l4proto tcp accept", peer, ip_addr_to_text(&settings->probe_v4).text);
    if (settings->ipv6)
        script_add_rule(out, "ip6 %s %s meta l4proto tcp accept", peer, ip_addr_to_text(&settings->probe_v6).text);
    else
        script_add_rule(out, "meta nfproto ipv6 accept");
}

static void add_excluded_ranges(struct buffer *out, const struct rule_settings *settings,
                                const struct pod_options *options)
{
    for (size_t i = 0; i < options->range_count; i++) {
        bool ipv6 = ip_addr_family(&options->ranges[i].addr) == AF_INET6;
        if (!ipv6 || settings->ipv6)
            script_add_rule(out, "%s daddr %s accept", ipv6 ? "ip6" : "ip", ip_range_to_text(&options->ranges[i]).text);
    }
}

static void add_unless_localhost(struct buffer *out, const struct rule_settings *settings, const char *rest)
{
    script_add_rule(out, "ip daddr != 127.0.0.1 %s", rest);
    if (settings->ipv6)
        script_add_rule(out, "ip6 daddr != ::1 %s", rest);
}

static void add_inbound(struct buffer *out, const struct rule_settings *settings, const struct pod_options *options)
{
    script_add_rule(out, IS_NOT_SYN " accept");
    script_leave_loopback(out);
    for (size_t i = 0; i < options->virtual_interface_count; i++)
        script_add_rule(out, "%siifname \"%s\" meta l4proto tcp redirect to :15001",
                        settings->ipv6 ? "" : "meta nfproto ipv4 ", options->virtual_interfaces[i]);
    if (options->bypass_inbound)
        return;
    add_exemptions(out, settings, "saddr", &options->inbound);
    add_unless_localhost(out, settings, "tcp dport != 15008 " NOT_FROM_PROXY " redirect to :15006");
}

static void add_outbound(struct buffer *out, const struct rule_settings *settings, const struct pod_options *options)
{
    script_add_rule(out, IS_NOT_SYN " accept");
    add_exemptions(out, settings, "daddr", &options->outbound);
    script_add_rule(out, FROM_PROXY " accept");
    if (options->dns_capture) {
        script_add_rule(out, "oifname != \"lo\" udp dport 53 redirect to :15053");
        add_unless_localhost(out, settings, "tcp dport 53 redirect to :15053");
    }
    add_excluded_ranges(out, settings, options);
    script_add_rule(out, TO_PROXY " accept");
    script_add_rule(out, "oifname \"lo\" accept");
    script_add_rule(out, "meta l4proto tcp redirect to :15001");
}

/* NAT sees only the first packet of a conntrack entry, so a SYN that matches a stale one would skip the proxy. */
static void add_guards(struct buffer *out, const struct rule_settings *settings, const struct pod_options *options)
{
    if (!options->bypass_inbound) {
        script_begin_chain(out, "inbound_guard", "filter", "input", PRIORITY_FILTER);
        script_add_rule(out, IS_NOT_SYN " accept");
        add_exemptions(out, settings, "saddr", &options->inbound);
        script_add_rule(out, "iifname \"lo\" accept");
        script_add_rule(out, "ct status dnat accept");
        script_add_rule(out, "tcp dport != 15008 reject with tcp reset");
        script_end_chain(out);
    }
    script_begin_chain(out, "outbound_guard", "filter", "output", PRIORITY_FILTER);
    script_add_rule(out, IS_NOT_SYN " accept");
    add_exemptions(out, settings, "daddr", &options->outbound);
    add_excluded_ranges(out, settings, options);
    script_add_rule(out, FROM_PROXY " accept");
    script_add_rule(out, TO_PROXY " accept");
    script_add_rule(out, "oifname \"lo\" accept");
    script_add_rule(out, "ct status dnat accept");
    script_add_rule(out, "meta l4proto tcp reject with tcp reset");
    script_end_chain(out);
}

void rules_write_pod(struct buffer *out, enum rule_set set, const struct rule_settings *settings,
                     const struct pod_options *options, bool inherited)
{
    if (set == RULES_NONE) {
        buffer_add_text(out, "table " POD_TABLE "\ndelete table " POD_TABLE "\n");
        return;
    }
    script_empty_table(out, POD_TABLE);
    buffer_add_text(out, "table " POD_TABLE " {\n");
    /* While draining, the empty NAT chains keep the kernel translating the connections that it has redirected. */
    script_begin_chain(out, "inbound", "nat", "prerouting", PRIORITY_DSTNAT);
    if (set == RULES_CAPTURE)
        add_inbound(out, settings, options);
    script_end_chain(out);
    script_begin_chain(out, "outbound", "nat", "output", PRIORITY_DSTNAT);
    if (set == RULES_CAPTURE)
        add_outbound(out, settings, options);
    script_end_chain(out);
    if (set == RULES_CAPTURE)
        add_guards(out, settings, options);
    script_add_return_path(out);
    if (inherited)
        buffer_add_text(out, "  chain " INHERITED_CHAIN " {\n  }\n");
    /* A connection dies if it changes zone, so a pod that Istio has served stays as Istio had it. */
    script_add_zones(out, !inherited, options->dns_capture ? FROM_PROXY : NULL);
    buffer_add_text(out, "}\n");
}

static void fill_probed_set(struct buffer *out, int version, const struct ip_list *probed)
{
    buffer_printf(out, "flush set " NODE_TABLE " pods_v%d\n", version);
    VECTOR_FOR_EACH (ip, probed) {
        if ((ip_addr_family(ip) == AF_INET6) == (version == 6))
            buffer_printf(out, "add element " NODE_TABLE " pods_v%d { %s }\n", version, ip_addr_to_text(ip).text);
    }
}

void rules_write_node(struct buffer *out, const struct rule_settings *settings, const struct ip_list *probed)
{
    script_empty_table(out, NODE_TABLE);
    fill_probed_set(out, 4, probed);
    if (settings->ipv6)
        fill_probed_set(out, 6, probed);
    buffer_add_text(out, "table " NODE_TABLE " {\n");
    /* Just ahead of the usual source NAT, so that the primary CNI's masquerading cannot come first. */
    script_begin_chain(out, "probes", "nat", "postrouting", PRIORITY_SRCNAT - 1);
    script_add_rule(out, "ip daddr @pods_v4 meta l4proto tcp meta skuid %u snat ip to %s", settings->kubelet_uid,
                    ip_addr_to_text(&settings->probe_v4).text);
    if (settings->ipv6)
        script_add_rule(out, "ip6 daddr @pods_v6 meta l4proto tcp meta skuid %u snat ip6 to %s", settings->kubelet_uid,
                        ip_addr_to_text(&settings->probe_v6).text);
    script_end_chain(out);
    buffer_add_text(out, "}\n");
}
