/* Where each pod's network namespace is. The plugin reports that once; a file for each pod keeps it for a label that
 * comes later, and for the next agent. Failing that, it is the namespace of the pod's processes. */
#pragma once

#include "agent/pods/census.h"
#include "base/json.h"
#include "base/map.h"
#include "net/kernel/netlink.h"
#include "net/kernel/netns.h"

/* The strings are borrowed. */
struct network_finder {
    const char *directory; /* For the files. */
    const char *host_root; /* Goes before the runtime's paths. */
    struct netns_id host;
    struct census census;
};

struct pod_network {
    char *container_id;
    char *path; /* As the runtime gave it. */
    struct netns_id id;
    struct ip_list ips;
    bool captured; /* Rules may have been written there. */
};

void pod_network_free(struct pod_network *network); /* Accepts NULL. */
DEFINE_AUTO(struct pod_network *, pod_network_free)
#define AUTO_POD_NETWORK AUTO(pod_network_free)

/* From the "container", "netns" and "ips" of the plugin's request. Looks at the namespace, and refuses the node's. */
struct error *pod_network_from_request(const struct network_finder *finder, const json_t *request,
                                       struct pod_network **ret) MUST_USE;
/* The namespace of the pod's oldest process that is in one with any of `ips`. `uid` is the kubelet's. */
struct error *pod_network_search(struct network_finder *finder, const char *uid, const struct ip_list *ips,
                                 struct pod_network **ret) MUST_USE;
/* ESTALE if there are addresses, and the namespace has none of them. */
struct error *netns_check_addresses(int netns_fd, const struct ip_list *ips) MUST_USE;
/* Fails if the path has come to name another namespace. The caller owns *ret_fd. */
struct error *pod_network_open(const struct network_finder *finder, const struct pod_network *network, int *ret_fd)
    MUST_USE;

struct error *pod_network_save(const struct network_finder *finder, const char *uid, const struct pod_network *network)
    MUST_USE;
/* ENOENT if nothing was saved. */
struct error *pod_network_load(const struct network_finder *finder, const char *uid, struct pod_network **ret) MUST_USE;
void pod_network_forget(const struct network_finder *finder, const char *uid);
/* Forgets every pod whose UID is not a key of `wanted`. */
void pod_network_forget_others(const struct network_finder *finder, const struct map *wanted);
