/* The pieces that the rules of an ambient pod and of a sidecar have in common. Pure. */
#pragma once

#include "base/buffer.h"

/* The marks here, and the ports in the rules, are those of mesh/ports.h, as nft lists them. */
#define IS_NOT_SYN "tcp flags & (syn | ack) != syn"
#define FROM_PROXY "meta mark & 0xfff == 0x539"
#define NOT_FROM_PROXY "meta mark & 0xfff != 0x539"
#define THROUGH_LO "meta oif 1" /* It has that index in every namespace, and a number is the cheaper to compare. */
#define TO_PROXY "meta mark & 0xfff == 0x111"

/* Netfilter's own. On each hook the lowest comes first, and conntrack between the first two. */
enum chain_priority {
    PRIORITY_RAW = -300,
    PRIORITY_MANGLE = -150,
    PRIORITY_DSTNAT = -100,
    PRIORITY_FILTER = 0,
    PRIORITY_SRCNAT = 100,
};

void script_empty_table(struct buffer *out, const char *table);
void script_begin_chain(struct buffer *out, const char *name, const char *type, const char *hook, int priority);
void script_add_rule(struct buffer *out, const char *format, ...) PRINTF_LIKE(2, 3);
void script_end_chain(struct buffer *out);

/* For what arrives. Routing drops these; redirected, they would be delivered to what listens only on loopback. */
void script_leave_loopback(struct buffer *out);
/* The proxy connects to the application from the client's address; this brings the replies back to it. */
void script_add_return_path(struct buffer *out);
/* The proxy's own connections can have the addresses and ports of a captured one. Zones keep the two apart.
 * `dns_sender` matches the proxy's queries, and is NULL if none are captured. */
void script_add_zones(struct buffer *out, bool for_deliveries, const char *dns_sender);
