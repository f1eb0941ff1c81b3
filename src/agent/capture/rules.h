/* The nftables scripts for a pod and for its node. Pure; docs/reference/agent.md gives the reason for each rule. */
#pragma once

#include "base/json.h"
#include "net/kernel/netlink.h"

#include <net/if.h>

/* The low bits of a mark say whose a packet is. */
enum { MARK_MASK = 0xfff, MARK_FROM_PROXY = 0x539, MARK_TO_PROXY = 0x111 };
enum { MAX_VIRTUAL_INTERFACES = 32 };

struct rule_settings {
    bool ipv6;
    bool dns_capture;
    struct ip_addr probe_v4, probe_v6; /* The source that the node gives to its probes. */
    uint32_t kubelet_uid;
};

/* What a pod's annotations can change. Unused bytes are zero, so two can be compared with memcmp. */
struct pod_options {
    bool dns_capture;
    bool bypass_inbound;
    uint8_t virtual_interface_count;
    char virtual_interfaces[MAX_VIRTUAL_INTERFACES][IFNAMSIZ];
};

/* Always fills *ret: an error names what was left out, since a mistake in an annotation must not free a pod. */
struct error *pod_options_read(const struct rule_settings *settings, const json_t *pod, struct pod_options *ret)
    MUST_USE;

enum rule_set {
    RULES_NONE,
    RULES_CAPTURE,
    RULES_DRAIN, /* Captures nothing new, but carries the connections that the proxy has and still accepts. */
};

/* Each script replaces whatever an earlier one wrote. */
void rules_write_pod(struct buffer *out, enum rule_set set, const struct rule_settings *settings,
                     const struct pod_options *options);
void rules_write_node(struct buffer *out, const struct rule_settings *settings, const struct ip_list *probed);
