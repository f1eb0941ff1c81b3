#include "proxy/dns/pod.h"

#include "base/fd.h"
#include "base/random.h"
#include "mesh/ports.h"
#include "mesh/resolve.h"
#include "net/kernel/netns.h"
#include "net/socket.h"

#include <time.h>

/* An A record whose name is a pointer. */
enum { SHORTEST_RECORD_LEN = 16 };

struct ip_addr dns_fallback_server(struct slice resolv_conf)
{
    for (struct slice line; slice_take_field(&resolv_conf, '\n', &line);) {
        if (!slice_take_prefix(&line, "nameserver ") && !slice_take_prefix(&line, "nameserver\t"))
            continue;
        struct slice word = slice_trim(line);
        for (const char *end = " \t#;"; *end; end++) {
            struct slice rest = word;
            slice_take_until(&rest, *end, &word);
        }
        /* A pod has a loopback of its own, where a forwarder might send the query back here. */
        struct ip_addr ip;
        if (ip_addr_parse(word, &ip) && !ip_addr_is_loopback(&ip))
            return ip;
    }
    return (struct ip_addr){0};
}

static int open_marked_socket(const struct dns_pod *pod, int family, int type)
{
    int fd = netns_socket(pod->netns_fd, family, type | SOCK_NONBLOCK, 0);
    if (fd >= 0 && !socket_set_mark(fd, pod->shared->options.packet_mark))
        close_fd(&fd);
    return fd;
}

struct error *dns_pod_bind(const struct dns_pod *pod, int family, int type, int *ret_fd)
{
    struct ip_port local = ip_port_of(ip_addr_loopback(family), MESH_PORT_DNS);
    union socket_address address;
    socklen_t address_len = ip_port_to_socket(&local, &address);
    AUTO_CLOSE int fd = open_marked_socket(pod, family, type);
    /* IP_FREEBIND, which serves both families: the pod's loopback may not be up yet, or may have IPv6 turned off. */
    if (fd < 0 || !socket_set_option(fd, SOL_IP, IP_FREEBIND, true) ||
        !socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, type == SOCK_STREAM) ||
        !socket_set_option(fd, SOL_SOCKET, SO_REUSEPORT, true) || /* In a hand-over, both proxies listen. */
        bind(fd, &address.any, address_len) < 0 || (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return error_from_errno(errno, "listen for DNS over %s on %s", type == SOCK_STREAM ? "TCP" : "UDP",
                                ip_port_to_text(&local).text);
    *ret_fd = take_fd(&fd);
    return NULL;
}

struct error *dns_pod_connect(const struct dns_pod *pod, struct ip_port addressed, int type, int *ret_fd)
{
    struct ip_port server = addressed.port == DNS_PORT ? addressed : ip_port_of(pod->shared->fallback, DNS_PORT);
    if (server.ip.len == 0)
        return error_new(EDESTADDRREQ, "a query names no server, and neither does /etc/resolv.conf");
    union socket_address address;
    socklen_t address_len = ip_port_to_socket(&server, &address);
    AUTO_CLOSE int fd = open_marked_socket(pod, ip_addr_family(&server.ip), type);
    if (fd < 0 || (connect(fd, &address.any, address_len) < 0 && errno != EINPROGRESS))
        return error_from_errno(errno, "relay a query to %s", ip_port_to_text(&server).text);
    *ret_fd = take_fd(&fd);
    return NULL;
}

bool dns_pod_answer(struct dns_pod *pod, struct slice message, enum dns_transport transport,
                    struct dns_query *ret_query, struct buffer *out)
{
    enum dns_message_kind kind = dns_query_parse(message, ret_query);
    uint16_t type = ret_query->type;
    dns_source_counts(pod->source, type, transport)->requests++;
    if (pod->shared->options.only_relays || kind != DNS_PLAIN_QUERY || (type != DNS_TYPE_A && type != DNS_TYPE_AAAA))
        return false;

    struct dns_shared *shared = pod->shared;
    struct name_query question = {
        .name = slice_of_text(ret_query->name),
        .family = type == DNS_TYPE_A ? AF_INET : AF_INET6,
        .client = pod->workload,
        .cluster_domain = shared->options.cluster_domain,
        .preferred_namespace = shared->options.preferred_namespace,
        .random = random_u64(),
    };
    /* Over UDP, more than will fit: that is how the response comes to be marked as truncated. */
    size_t capacity = transport == DNS_OVER_TCP ? DNS_MAX_ADDRESSES : ret_query->udp_limit / SHORTEST_RECORD_LEN;
    struct name_answer found;
    if (!mesh_resolve(shared->options.mesh, &question, shared->addresses, capacity, &found))
        return false;
    size_t count = type == DNS_TYPE_A || shared->options.ipv6 ? found.address_count : 0;
    struct dns_answer answer = {
        .authoritative = true,
        .ttl_seconds = RESOLVE_TTL_SECONDS,
        .alias = count > 0 ? found.alias : NULL, /* With no address there is no record at all, as from ztunnel. */
        .addresses = shared->addresses,
        .address_count = count,
    };
    dns_response_build(ret_query, &answer, transport, out);
    return true;
}

static int64_t monotonic_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

struct dns_relay dns_relay_begin(struct dns_pod *pod, const struct dns_query *query, enum dns_transport transport)
{
    pod->shared->unanswered++;
    dns_source_counts(pod->source, query->type, transport)->relayed++;
    return (struct dns_relay){query->id, query->type, transport, monotonic_us()};
}

bool dns_relay_is_answered_by(const struct dns_relay *relay, struct slice message)
{
    uint16_t id;
    return slice_take_be16(&message, &id) && id == relay->id;
}

void dns_relay_end(struct dns_pod *pod, const struct dns_relay *relay, bool answered)
{
    pod->shared->unanswered--;
    struct dns_counts *counts = dns_source_counts(pod->source, relay->type, relay->transport);
    if (answered)
        dns_counts_add_duration(counts, (uint64_t)(monotonic_us() - relay->started_us));
    else
        counts->failed++;
}
