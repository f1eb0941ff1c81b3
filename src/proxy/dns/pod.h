/* What DNS over UDP and over TCP have in common within one pod: its sockets, the mesh's answers, and the relay's
 * bookkeeping. */
#pragma once

#include "proxy/dns/dns_proxy.h"
#include "proxy/dns/stats.h"

/* As many IPv4 records as one message holds. */
enum { DNS_MAX_ADDRESSES = 4096 };

/* The same for every pod. */
struct dns_shared {
    struct event_base *loop;
    struct dns_proxy_options options;
    struct ip_addr fallback; /* May be none. */
    struct dns_stats stats;
    size_t unanswered; /* Relayed queries, over either transport. */
    size_t udp_relays;
    size_t tcp_connections;
    /* Scratch space. */
    struct ip_addr addresses[DNS_MAX_ADDRESSES];
    uint8_t packet[DNS_MAX_MESSAGE_LEN];
};

struct dns_pod {
    struct dns_shared *shared;
    int netns_fd;
    const struct workload *workload;
    struct dns_source *source;
};

/* The first name server in a resolv.conf that a pod could reach, or no address. */
struct ip_addr dns_fallback_server(struct slice resolv_conf);

/* Both make a non-blocking socket in the pod, which its capture rules let pass. `type` is SOCK_DGRAM or SOCK_STREAM. */
struct error *dns_pod_bind(const struct dns_pod *pod, int family, int type, int *ret_fd) MUST_USE;
/* Connects, or starts to, to where the pod sent its query. If that is unknown (zero) or is this server itself, the
 * fallback stands in. */
struct error *dns_pod_connect(const struct dns_pod *pod, struct ip_port addressed, int type, int *ret_fd) MUST_USE;

/* Reads and counts a message. If it asks for a name of the mesh, appends the response to `out` and returns true. */
bool dns_pod_answer(struct dns_pod *pod, struct slice message, enum dns_transport transport,
                    struct dns_query *ret_query, struct buffer *out);

/* A query that waits for another server. */
struct dns_relay {
    uint16_t id;
    uint16_t type;
    enum dns_transport transport;
    int64_t started_us;
};

struct dns_relay dns_relay_begin(struct dns_pod *pod, const struct dns_query *query, enum dns_transport transport);
bool dns_relay_is_answered_by(const struct dns_relay *relay, struct slice message);
void dns_relay_end(struct dns_pod *pod, const struct dns_relay *relay, bool answered);
