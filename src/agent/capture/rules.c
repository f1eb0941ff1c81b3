#include "agent/capture/rules.h"

#include "net/kernel/capture.h"

#define POD_TABLE "inet " POD_TABLE_NAME
#define NODE_TABLE "inet " NODE_TABLE_NAME

#define IS_SYN "tcp flags & (syn | ack) == syn"
#define IS_NOT_SYN "tcp flags & (syn | ack) != syn"
#define FROM_PROXY "meta mark & 0xfff == 0x539"
#define NOT_FROM_PROXY "meta mark & 0xfff != 0x539"
#define THROUGH_LO "meta oif 1" /* It has that index in every namespace, and a number is the cheaper to compare. */
#define TO_PROXY "meta mark & 0xfff == 0x111"

static PRINTF_LIKE(2, 3) void add_rule(struct buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *rule = xvasprintf(format, args);
    va_end(args);
    buffer_printf(out, "    %s\n", rule);
}

/* Flushing, unlike deleting, keeps the chains, so that each packet meets either the old rules or the new. The price
 * is that a chain which moves to another hook or priority needs a new name. */
static void begin_table(struct buffer *out, const char *table)
{
    buffer_printf(out, "table %s\nflush table %s\n", table, table);
}

static void begin_chain(struct buffer *out, const char *name, const char *type, const char *hook, int priority)
{
    buffer_printf(out, "  chain %s {\n    type %s hook %s priority %d\n", name, type, hook, priority);
}

static void end_chain(struct buffer *out)
{
    buffer_add_text(out, "  }\n");
}

/* A chain that redirects and its guard both begin with this, so that they cannot disagree. */
static void add_exemptions(struct buffer *out, const struct rule_settings *settings, const char *peer,
                           const struct excluded_ports *excluded)
{
    AUTO_BUFFER struct buffer ports = {0};
    for (size_t i = 0; i < excluded->count; i++)
        buffer_printf(&ports, "%s%u", i ? ", " : "", excluded->ports[i]);
    if (excluded->count > 0)
        add_rule(out, "meta l4proto { tcp, udp } th dport { %s } accept", buffer_text(&ports));
    add_rule(out, "ip %s %s meta l4proto tcp accept", peer, ip_addr_to_text(&settings->probe_v4).text);
    if (settings->ipv6)
        add_rule(out, "ip6 %s %s meta l4proto tcp accept", peer, ip_addr_to_text(&settings->probe_v6).text);
    else
        add_rule(out, "meta nfproto ipv6 accept");
}

static void add_excluded_ranges(struct buffer *out, const struct rule_settings *settings,
                                const struct pod_options *options)
{
    for (size_t i = 0; i < options->range_count; i++) {
        bool ipv6 = ip_addr_family(&options->ranges[i].addr) == AF_INET6;
        if (!ipv6 || settings->ipv6)
            add_rule(out, "%s daddr %s accept", ipv6 ? "ip6" : "ip", ip_range_to_text(&options->ranges[i]).text);
    }
}

static void add_unless_localhost(struct buffer *out, const struct rule_settings *settings, const char *rest)
{
    add_rule(out, "ip daddr != 127.0.0.1 %s", rest);
    if (settings->ipv6)
        add_rule(out, "ip6 daddr != ::1 %s", rest);
}

static void add_inbound(struct buffer *out, const struct rule_settings *settings, const struct pod_options *options)
{
    add_rule(out, IS_NOT_SYN " accept");
    for (size_t i = 0; i < options->virtual_interface_count; i++)
        add_rule(out, "%siifname \"%s\" meta l4proto tcp redirect to :15001",
                 settings->ipv6 ? "" : "meta nfproto ipv4 ", options->virtual_interfaces[i]);
    if (options->bypass_inbound)
        return;
    add_exemptions(out, settings, "saddr", &options->inbound);
    add_unless_localhost(out, settings, "tcp dport != 15008 " NOT_FROM_PROXY " redirect to :15006");
}

static void add_outbound(struct buffer *out, const struct rule_settings *settings, const struct pod_options *options)
{
    add_rule(out, IS_NOT_SYN " accept");
    add_exemptions(out, settings, "daddr", &options->outbound);
    add_rule(out, FROM_PROXY " accept");
    if (options->dns_capture) {
        add_rule(out, "oifname != \"lo\" udp dport 53 redirect to :15053");
        add_unless_localhost(out, settings, "tcp dport 53 redirect to :15053");
    }
    add_excluded_ranges(out, settings, options);
    add_rule(out, TO_PROXY " accept");
    add_rule(out, "oifname \"lo\" accept");
    add_rule(out, "meta l4proto tcp redirect to :15001");
}

/* NAT sees only the first packet of a conntrack entry, so a SYN that matches a stale one would skip the proxy. */
static void add_guards(struct buffer *out, const struct rule_settings *settings, const struct pod_options *options)
{
    if (!options->bypass_inbound) {
        begin_chain(out, "inbound_guard", "filter", "input", 0);
        add_rule(out, IS_NOT_SYN " accept");
        add_exemptions(out, settings, "saddr", &options->inbound);
        add_rule(out, "iifname \"lo\" accept");
        add_rule(out, "ct status dnat accept");
        add_rule(out, "tcp dport != 15008 reject with tcp reset");
        end_chain(out);
    }
    begin_chain(out, "outbound_guard", "filter", "output", 0);
    add_rule(out, IS_NOT_SYN " accept");
    add_exemptions(out, settings, "daddr", &options->outbound);
    add_excluded_ranges(out, settings, options);
    add_rule(out, FROM_PROXY " accept");
    add_rule(out, TO_PROXY " accept");
    add_rule(out, "oifname \"lo\" accept");
    add_rule(out, "ct status dnat accept");
    add_rule(out, "meta l4proto tcp reject with tcp reset");
    end_chain(out);
}

/* The proxy connects to the application from the client's address; these bring the replies back to it. */
static void add_return_path(struct buffer *out)
{
    begin_chain(out, "reply_to_proxy", "route", "output", -150);
    /* A changed mark has the packet routed again, which the proxy's own packets do not need. */
    add_rule(out, NOT_FROM_PROXY " ct mark & 0xfff == 0x111 meta mark set ct mark accept");
    add_rule(out, "ct state new " FROM_PROXY " " THROUGH_LO " ct mark set ct mark & 0xfffff000 | 0x111");
    end_chain(out);
}

/* The proxy's own connections can have the addresses and ports of a captured one. Zones keep the two apart. But a
 * connection dies if it changes zone, so a pod that Istio has served stays as Istio had it. */
static void add_zones(struct buffer *out, const struct pod_options *options, bool inherited)
{
    if (inherited)
        buffer_add_text(out, "  chain " INHERITED_CHAIN " {\n  }\n");
    begin_chain(out, "zones_out", "filter", "output", -300);
    if (!inherited)
        add_rule(out, FROM_PROXY " " THROUGH_LO
                                 " tcp sport != { 15001, 15006, 15008, 15053, 15080 } ct original zone set 2");
    if (options->dns_capture)
        add_rule(out, "udp dport 53 " FROM_PROXY " ct original zone set 1");
    end_chain(out);
}

void rules_write_pod(struct buffer *out, enum rule_set set, const struct rule_settings *settings,
                     const struct pod_options *options, bool inherited)
{
    if (set == RULES_NONE) {
        buffer_add_text(out, "table " POD_TABLE "\ndelete table " POD_TABLE "\n");
        return;
    }
    begin_table(out, POD_TABLE);
    buffer_add_text(out, "table " POD_TABLE " {\n");
    /* While draining, the empty NAT chains keep the kernel translating the connections that it has redirected. */
    begin_chain(out, "inbound", "nat", "prerouting", -100);
    if (set == RULES_CAPTURE)
        add_inbound(out, settings, options);
    end_chain(out);
    begin_chain(out, "outbound", "nat", "output", -100);
    if (set == RULES_CAPTURE)
        add_outbound(out, settings, options);
    end_chain(out);
    if (set == RULES_CAPTURE)
        add_guards(out, settings, options);
    add_return_path(out);
    add_zones(out, options, inherited);
    buffer_add_text(out, "}\n");
}

static void add_probed_set(struct buffer *out, int version, const struct ip_list *probed)
{
    buffer_printf(out, "add set " NODE_TABLE " pods_v%d { type ipv%d_addr; }\n", version, version);
    buffer_printf(out, "flush set " NODE_TABLE " pods_v%d\n", version);
    VECTOR_FOR_EACH (ip, probed) {
        if ((ip_addr_family(ip) == AF_INET6) == (version == 6))
            buffer_printf(out, "add element " NODE_TABLE " pods_v%d { %s }\n", version, ip_addr_to_text(ip).text);
    }
}

void rules_write_node(struct buffer *out, const struct rule_settings *settings, const struct ip_list *probed)
{
    begin_table(out, NODE_TABLE);
    add_probed_set(out, 4, probed);
    if (settings->ipv6)
        add_probed_set(out, 6, probed);
    buffer_add_text(out, "table " NODE_TABLE " {\n");
    /* Just ahead of the usual source NAT, so that the primary CNI's masquerading cannot come first. */
    begin_chain(out, "probes", "nat", "postrouting", 99);
    add_rule(out, "ip daddr @pods_v4 meta l4proto tcp meta skuid %u snat ip to %s", settings->kubelet_uid,
             ip_addr_to_text(&settings->probe_v4).text);
    if (settings->ipv6)
        add_rule(out, "ip6 daddr @pods_v6 meta l4proto tcp meta skuid %u snat ip6 to %s", settings->kubelet_uid,
                 ip_addr_to_text(&settings->probe_v6).text);
    end_chain(out);
    buffer_add_text(out, "}\n");
}
