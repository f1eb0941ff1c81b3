/* What the agent's settings and a pod's annotations can change about the rules. Pure. */
#pragma once

#include "base/address.h"
#include "base/json.h"

#include <net/if.h>

enum { MAX_VIRTUAL_INTERFACES = 32, MAX_EXCLUSIONS = 128 };

struct rule_settings {
    bool ipv6;
    bool dns_capture;
    struct ip_addr probe_v4, probe_v6; /* The source that the node gives to its probes. */
    uint32_t kubelet_uid;
};

struct excluded_ports {
    uint16_t count;
    uint16_t ports[MAX_EXCLUSIONS];
};

/* Unused bytes are zero and there is no padding, so two can be compared with memcmp. */
struct pod_options {
    struct excluded_ports inbound, outbound;
    bool dns_capture;
    bool bypass_inbound;
    uint8_t virtual_interface_count, range_count;
    char virtual_interfaces[MAX_VIRTUAL_INTERFACES][IFNAMSIZ];
    struct ip_range ranges[MAX_EXCLUSIONS]; /* Outbound. */
};

/* Always fills *ret: an error names the first thing that was left out, since a mistake must not free a pod. */
struct error *pod_options_read(const struct rule_settings *settings, const json_t *pod, struct pod_options *ret)
    MUST_USE;
