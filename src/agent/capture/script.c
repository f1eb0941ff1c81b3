#include "agent/capture/script.h"

void script_add_rule(struct buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *rule = xvasprintf(format, args);
    va_end(args);
    buffer_printf(out, "    %s\n", rule);
}

/* Flushing, unlike deleting, keeps the chains, so that each packet meets either the old rules or the new. The price
 * is that a chain which moves to another hook or priority needs a new name. */
void script_empty_table(struct buffer *out, const char *table)
{
    buffer_printf(out, "table %s\nflush table %s\n", table, table);
}

void script_begin_chain(struct buffer *out, const char *name, const char *type, const char *hook, int priority)
{
    buffer_printf(out, "  chain %s {\n    type %s hook %s priority %d\n", name, type, hook, priority);
}

void script_end_chain(struct buffer *out)
{
    buffer_add_text(out, "  }\n");
}

void script_leave_loopback(struct buffer *out)
{
    script_add_rule(out, "ip daddr 127.0.0.0/8 accept");
}

void script_add_return_path(struct buffer *out)
{
    script_begin_chain(out, "reply_to_proxy", "route", "output", PRIORITY_MANGLE);
    /* A changed mark has the packet routed again, which the proxy's own packets do not need. */
    script_add_rule(out, NOT_FROM_PROXY " ct mark & 0xfff == 0x111 meta mark set ct mark accept");
    script_add_rule(out, "ct state new " FROM_PROXY " " THROUGH_LO " ct mark set ct mark & 0xfffff000 | 0x111");
    script_end_chain(out);
}

void script_add_zones(struct buffer *out, bool for_deliveries, const char *dns_sender)
{
    script_begin_chain(out, "zones_out", "filter", "output", PRIORITY_RAW);
    if (for_deliveries)
        script_add_rule(out, FROM_PROXY " " THROUGH_LO
                                        " tcp sport != { 15001, 15006, 15008, 15053, 15080 } ct original zone set 2");
    if (dns_sender)
        script_add_rule(out, "udp dport 53 %s ct original zone set 1", dns_sender);
    script_end_chain(out);
}
