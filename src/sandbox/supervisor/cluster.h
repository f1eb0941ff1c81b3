/* The machines of a sandbox. Each node is joined to the supervisor's namespace, the router, by a veth pair, and each
 * pod to its node in the same way. Everything is routed, and nothing leads to the machine's own network. */
#pragma once

#include "kube/directory.h"
#include "net/kernel/netlink.h"
#include "sandbox/plan/plan.h"
#include "sandbox/supervisor/process.h"

/* A node or a pod, as a place where processes run. */
struct host {
    int netns_fd;
    int uts_fd;      /* Gives it a host name, and tells its processes from all others. */
    char *directory; /* Holds the files of mounts_use_names, and "run", which a role there sees as /run. */
    struct node *node;
    uint32_t number; /* As in layout.h; zero for the node itself, and for a pod on its network. */
};

struct node {
    char name[16];
    uint32_t number;
    struct host *host;
    struct netlink *netlink;
};

struct cluster {
    struct event_base *loop;
    const char *directory;
    struct directory *store;
    struct plan_options options;
    struct process_table processes;
    struct node nodes[PLAN_MAX_NODES];
    uint64_t last_host_id;
};

/* The other fields must be set. cluster_done is needed even after a failure. */
struct error *cluster_build(struct cluster *cluster) MUST_USE;
void cluster_done(struct cluster *cluster);
/* ENOENT names the nodes that there are. */
struct error *cluster_find_node(struct cluster *cluster, const char *name, struct node **ret) MUST_USE;

/* `namespace` is the pod's, for its search domains. */
struct error *cluster_add_pod(struct cluster *cluster, struct node *node, uint32_t number, const char *namespace,
                              const char *hostname, struct host **ret) MUST_USE;
/* Kills a pod's processes, cuts it off, and frees it. Accepts NULL. */
void cluster_remove_pod(struct cluster *cluster, struct host *host);

struct ip_addr host_ip(const struct host *host, int family);
/* Moves the calling process there for good. */
struct error *host_join(const struct host *host) MUST_USE;
