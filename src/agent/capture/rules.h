/* The nftables scripts for a pod and for its node. Pure; docs/reference/agent.md gives the reason for each rule. */
#pragma once

#include "agent/capture/options.h"
#include "net/kernel/netlink.h"

enum rule_set {
    RULES_NONE,
    RULES_CAPTURE,
    RULES_DRAIN, /* Captures nothing new, but carries the connections that the proxy has and still accepts. */
};

/* Each script replaces whatever an earlier one wrote. `inherited` is for a pod that has had Istio's rules. */
void rules_write_pod(struct buffer *out, enum rule_set set, const struct rule_settings *settings,
                     const struct pod_options *options, bool inherited);
/* The script needs the sets of capture_prepare_node. */
void rules_write_node(struct buffer *out, const struct rule_settings *settings, const struct ip_list *probed);
