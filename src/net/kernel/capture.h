/* Capture rules as the kernel holds them, Lateen's and Istio's. The agent writes them; the plugin must be able to undo
 * them without it. Each `netns_fd` may be NETNS_CURRENT. */
#pragma once

#include "base/address.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* Both of the family inet. */
#define POD_TABLE_NAME "lateen"
#define NODE_TABLE_NAME "lateen_node"
/* An empty chain, by which a pod's table remembers that it replaced Istio's. */
#define INHERITED_CHAIN "inherited"

struct capture_survey {
    bool lateen, istio; /* Whose rules the pod has. */
    bool inherited;
};
struct error *capture_survey(int netns_fd, struct capture_survey *ret) MUST_USE;

/* A number that changes when a table does, and is zero if it has no rules. */
struct error *capture_fingerprint_pod(int netns_fd, uint64_t *ret) MUST_USE;
struct error *capture_fingerprint_node(uint64_t *ret) MUST_USE;

/* Makes the node's table and its sets, if they are missing. nft must not make those: since 1.1.2 it describes a set's
 * key in a way that crashes every older nft in the namespace, such as the node's own and kube-proxy's. So a table
 * whose sets nft has made is dropped first. */
struct error *capture_prepare_node(int netns_fd, bool ipv6) MUST_USE;
/* Adds an address to the node's table, which must have a set for its family. */
struct error *capture_add_probed(const struct ip_addr *ip) MUST_USE;

/* Nothing new is captured afterwards. What carries the proxy's connections stays, and needs no proxy. */
struct error *capture_stop(int netns_fd) MUST_USE;
struct error *capture_remove_node_table(void) MUST_USE;
/* Those of an ambient pod, from nftables and from both kinds of iptables. The caller has seen them in a survey. */
struct error *capture_remove_istio(int netns_fd) MUST_USE;
