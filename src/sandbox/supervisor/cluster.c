#include "sandbox/supervisor/cluster.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/file_tree.h"
#include "base/log.h"
#include "net/kernel/netns.h"
#include "sandbox/mounts.h"
#include "sandbox/plan/layout.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#define UPLINK "eth0"

struct ip_addr host_ip(const struct host *host, int family)
{
    return host->number ? layout_pod_ip(family, host->node->number, host->number)
                        : layout_node_ip(family, host->node->number);
}

struct error *host_join(const struct host *host)
{
    if (setns(host->netns_fd, CLONE_NEWNET) < 0 || setns(host->uts_fd, CLONE_NEWUTS) < 0)
        return error_from_errno(errno, "enter a host's namespaces");
    return NULL;
}

static struct ip_range single(struct ip_addr ip)
{
    return (struct ip_range){ip, ip.len * 8};
}

static struct error *create_uts_namespace(const char *hostname, int *ret_fd)
{
    AUTO_CLOSE int home = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC);
    if (home < 0 || unshare(CLONE_NEWUTS) < 0)
        return error_from_errno(errno, "create a UTS namespace");
    *ret_fd = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC);
    int code = *ret_fd < 0 || sethostname(hostname, strlen(hostname)) < 0 ? errno : 0;
    if (setns(home, CLONE_NEWUTS) < 0)
        abort(); /* The supervisor's later children would be taken for this host's. */
    return code ? error_from_errno(code, "name a host") : NULL;
}

static struct error *write_host_file(const struct host *host, const char *name, struct slice content)
{
    AUTO_FREE char *path = xasprintf("%s/%s", host->directory, name);
    return file_replace(path, content, 0644, FILE_VOLATILE);
}

static struct error *write_name_files(const struct cluster *cluster, const struct host *host, const char *namespace,
                                      const char *hostname)
{
    struct ip_addr server = layout_service_ip(AF_INET, LAYOUT_DNS_SERVICE);
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "search %s.svc.%s svc.%s %s\nnameserver %s\noptions ndots:5\n", namespace, CLUSTER_DOMAIN,
                  CLUSTER_DOMAIN, CLUSTER_DOMAIN, ip_addr_to_text(&server).text);
    TRY(write_host_file(host, "resolv.conf", buffer_slice(&text)));
    buffer_truncate(&text, 0);
    buffer_add_text(&text, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n");
    for (size_t i = 0; i < layout_family_count(cluster->options.dual_stack); i++) {
        struct ip_addr ip = host_ip(host, layout_family(i));
        buffer_printf(&text, "%s\t%s\n", ip_addr_to_text(&ip).text, hostname);
    }
    TRY(write_host_file(host, "hosts", buffer_slice(&text)));
    return write_host_file(host, "nsswitch.conf", SLICE_LITERAL("passwd: files\ngroup: files\nhosts: files dns\n"));
}

static void host_free(struct host *host)
{
    close_fd(&host->netns_fd);
    close_fd(&host->uts_fd);
    free(host->directory);
    free(host);
}

/* Takes the directory of `identity`. Sets *ret even if it fails. The host has no network yet. */
static struct error *host_new(const struct cluster *cluster, struct host identity, const char *namespace,
                              const char *name, struct host **ret)
{
    struct host *host = *ret = xmemdup(&identity, sizeof(identity));
    host->netns_fd = host->uts_fd = -1;
    AUTO_FREE char *hostname = xasprintf("%.*s", HOST_NAME_MAX - 1, name);
    AUTO_FREE char *run = xasprintf("%s/run", host->directory);
    TRY(file_make_directories(run, 0755));
    TRY(write_name_files(cluster, host, namespace, hostname));
    return create_uts_namespace(hostname, &host->uts_fd);
}

static struct error *configure_stack(const struct cluster *cluster, int netns_fd, struct netlink *netlink,
                                     bool forwards)
{
    TRY(netns_set_sysctl(netns_fd, "net/ipv4/ip_forward", forwards ? "1" : "0"));
    /* A new namespace takes these from the machine. */
    static const char *const links[] = {"all", "default"};
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        AUTO_FREE char *filter = xasprintf("net/ipv4/conf/%s/rp_filter", links[i]);
        AUTO_FREE char *arp = xasprintf("net/ipv4/conf/%s/arp_ignore", links[i]);
        TRY(netns_set_sysctl(netns_fd, filter, "0"));
        TRY(netns_set_sysctl(netns_fd, arp, "0"));
    }
    if (cluster->options.dual_stack) {
        TRY(error_wrap(netns_set_sysctl(netns_fd, "net/ipv6/conf/all/disable_ipv6", "0"),
                       "--dual-stack needs a kernel with IPv6, not booted with ipv6.disable=1"));
        TRY(netns_set_sysctl(netns_fd, "net/ipv6/conf/all/forwarding", forwards ? "1" : "0"));
        /* Neighbour discovery needs the link-local address, which duplicate detection would hold back for a second. */
        TRY(netns_set_sysctl(netns_fd, "net/ipv6/conf/default/accept_dad", "0"));
    }
    return netlink_set_link_up(netlink, "lo");
}

static struct error *join_family(struct netlink *upstream, const char *link, struct netlink *own,
                                 const struct host *host, int family)
{
    struct ip_range address = single(host_ip(host, family));
    struct ip_range gateway = single(host->number ? layout_pod_ip(family, host->node->number, LAYOUT_GATEWAY_HOST)
                                                  : layout_node_ip(family, LAYOUT_ROUTER));
    TRY(netlink_add_address(upstream, link, &gateway));
    TRY(netlink_add_route(upstream, &(struct route){.destination = address, .link = link}));
    TRY(netlink_add_address(own, UPLINK, &address));
    TRY(netlink_add_route(own, &(struct route){.destination = gateway, .link = UPLINK}));
    TRY(netlink_add_route(own, &(struct route){.destination.addr = ip_addr_any(family), .gateway = gateway.addr}));
    if (host->number)
        return NULL;
    struct route pods = {.destination = layout_pod_range(family, host->node->number), .gateway = address.addr};
    return netlink_add_route(upstream, &pods);
}

/* Gives the host a network of its own, behind `upstream`. */
static struct error *connect_host(const struct cluster *cluster, struct host *host, struct netlink *upstream,
                                  const char *link, struct netlink **ret_netlink)
{
    TRY(netns_create(&host->netns_fd));
    TRY(netlink_open(host->netns_fd, ret_netlink));
    TRY(configure_stack(cluster, host->netns_fd, *ret_netlink, host->number == 0));
    struct error *error =
        netlink_add_veth(upstream, &(struct veth){.name = link, .peer_name = UPLINK, .peer_netns_fd = host->netns_fd});
    if (error && error->code == EOPNOTSUPP)
        return error_wrap(error, "the kernel has no veth devices (try 'sudo modprobe veth')");
    TRY(error);
    TRY(netlink_set_link_up(*ret_netlink, UPLINK));
    for (size_t i = 0; i < layout_family_count(cluster->options.dual_stack); i++)
        TRY(join_family(upstream, link, *ret_netlink, host, layout_family(i)));
    return NULL;
}

static struct error *add_node(struct cluster *cluster, struct netlink *router, uint32_t number)
{
    struct node *node = &cluster->nodes[number - 1];
    node->number = number;
    snprintf(node->name, sizeof(node->name), "node%u", number);
    struct host identity = {.node = node, .directory = xasprintf("%s/nodes/%s", cluster->directory, node->name)};
    TRY(host_new(cluster, identity, "default", node->name, &node->host));
    static const char *const shared[] = {"netns", "ztunnel"};
    for (size_t i = 0; i < ARRAY_LEN(shared); i++) {
        AUTO_FREE char *path = xasprintf("%s/run/%s", node->host->directory, shared[i]);
        TRY(file_make_directories(path, 0755));
    }
    return connect_host(cluster, node->host, router, node->name, &node->netlink);
}

struct error *cluster_build(struct cluster *cluster)
{
    /* Shared, so that the namespaces of pods appear in the agents' mount namespaces. */
    TRY(mounts_bind(cluster->directory, cluster->directory));
    if (mount(NULL, cluster->directory, NULL, MS_SHARED, NULL) < 0)
        return error_from_errno(errno, "share %s", cluster->directory);
    AUTO_NETLINK struct netlink *router = NULL;
    TRY(netlink_open(NETNS_CURRENT, &router));
    TRY(configure_stack(cluster, NETNS_CURRENT, router, true));
    struct ip_range dns = single(layout_service_ip(AF_INET, LAYOUT_DNS_SERVICE));
    TRY(netlink_add_address(router, "lo", &dns));
    for (uint32_t number = 1; number <= cluster->options.node_count; number++)
        TRY(add_node(cluster, router, number));
    return NULL;
}

void cluster_done(struct cluster *cluster)
{
    for (struct node *node = cluster->nodes; node < cluster->nodes + PLAN_MAX_NODES && node->host; node++) {
        netlink_close(node->netlink);
        host_free(node->host);
    }
}

struct error *cluster_find_node(struct cluster *cluster, const char *name, struct node **ret)
{
    uint32_t count = cluster->options.node_count;
    for (struct node *node = cluster->nodes; node < cluster->nodes + count; node++) {
        if (text_equal(node->name, name)) {
            *ret = node;
            return NULL;
        }
    }
    return error_new(ENOENT, "there is no node %s: the sandbox has node1%s%s", name, count > 1 ? " to " : "",
                     count > 1 ? cluster->nodes[count - 1].name : "");
}

static struct error *connect_pod(const struct cluster *cluster, struct host *host)
{
    if (host->number == 0) {
        host->netns_fd = fcntl(host->node->host->netns_fd, F_DUPFD_CLOEXEC, 0);
        return host->netns_fd < 0 ? error_from_errno(errno, "share the node's network") : NULL;
    }
    AUTO_FREE char *link = xasprintf("veth%" PRIu64, cluster->last_host_id);
    AUTO_NETLINK struct netlink *netlink = NULL;
    return connect_host(cluster, host, host->node->netlink, link, &netlink);
}

struct error *cluster_add_pod(struct cluster *cluster, struct node *node, uint32_t number, const char *namespace,
                              const char *hostname, struct host **ret)
{
    struct host identity = {.node = node, .number = number}, *host;
    identity.directory = xasprintf("%s/pods/%" PRIu64, cluster->directory, ++cluster->last_host_id);
    struct error *error = host_new(cluster, identity, namespace, hostname, &host);
    if (!error)
        error = connect_pod(cluster, host);
    if (error)
        cluster_remove_pod(cluster, host);
    else
        *ret = host;
    return error;
}

/* Deleting the link would take milliseconds. Without its route it is harmless, and it goes with the namespace. */
void cluster_remove_pod(struct cluster *cluster, struct host *host)
{
    if (!host)
        return;
    kill_processes_in(host->uts_fd);
    for (size_t i = 0; host->number && i < layout_family_count(cluster->options.dual_stack); i++) {
        struct route route = {.destination = single(host_ip(host, layout_family(i)))};
        log_failure(LOG_LEVEL_WARN, "sandbox", netlink_delete_route(host->node->netlink, &route));
    }
    log_failure(LOG_LEVEL_WARN, "sandbox", file_tree_remove(host->directory));
    host_free(host);
}
