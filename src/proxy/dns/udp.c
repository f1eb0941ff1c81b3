#include "proxy/dns/udp.h"

#include "base/fd.h"
#include "base/list.h"
#include "base/log.h"
#include "mesh/ports.h"
#include "net/kernel/conntrack.h"
#include "net/kernel/netns.h"
#include "net/socket.h"

#include <linux/netlink.h>

enum {
    /* Each relayed query holds a socket. Past a limit, the listener's own oldest makes way, so a server that has gone
     * silent does not block the others, and one pod's flood does not touch its neighbours. */
    MAX_RELAYS_PER_LISTENER = 512,
    MAX_RELAYS_PER_NODE = 8192,
    RELAYS_ALWAYS_ALLOWED = 32,
    RELAY_TIMEOUT_SECONDS = 10, /* Longer than resolvers wait. */
    PACKETS_PER_TURN = 16,
};

struct dns_udp {
    struct dns_pod *pod;
    struct ip_port address;
    int fd;
    struct event *readable;
    int conntrack_fd; /* -1 if the kernel has none. */
    bool has_warned;
    struct list relays; /* Oldest first. */
    size_t relay_count;
};

/* Each query has a socket of its own, so its source port is as hard to guess as the pod's was. */
struct udp_relay {
    struct dns_udp *udp;
    struct list link;
    struct dns_relay relay;
    struct ip_port client;
    int fd;
    struct ip_port local;
    struct event *readable;
    struct buffer failure; /* The response for a server that cannot be reached; empty if the pod sent no query. */
};

/* A packet that cannot be sent is lost, as any may be. */
static void reply(const struct dns_udp *udp, const struct ip_port *client, struct slice message)
{
    union socket_address address;
    socklen_t address_len = ip_port_to_socket(client, &address);
    if (message.len > 0 && sendto(udp->fd, message.data, message.len, 0, &address.any, address_len) < 0)
        log_debug("dns", "reply to %s: %s", ip_port_to_text(client).text, strerror(errno));
}

static void relay_end(struct udp_relay *relay, bool answered)
{
    struct dns_udp *udp = relay->udp;
    dns_relay_end(udp->pod, &relay->relay, answered);
    list_remove(&relay->link);
    udp->relay_count--;
    udp->pod->shared->udp_relays--;
    if (relay->readable)
        event_free(relay->readable);
    close_fd(&relay->fd);
    buffer_done(&relay->failure);
    free(relay);
}

/* SERVFAIL does what the ICMP error would have done: it sends the resolver on to its next server without a wait. */
static void relay_fail(struct udp_relay *relay, struct error *error)
{
    log_failure(LOG_LEVEL_DEBUG, "dns", error);
    reply(relay->udp, &relay->client, buffer_slice(&relay->failure));
    relay_end(relay, false);
}

static void on_relay_event(evutil_socket_t fd, short events, void *context)
{
    struct udp_relay *relay = context;
    if (!(events & EV_READ)) { /* The pod hears the same silence that it would without a proxy. */
        relay_end(relay, false);
        return;
    }
    struct dns_shared *shared = relay->udp->pod->shared;
    ssize_t len = recv(fd, shared->packet, sizeof(shared->packet), 0);
    if (len < 0) {
        if (errno != EAGAIN)
            relay_fail(relay, error_from_errno(errno, "relay a query from %s", ip_port_to_text(&relay->client).text));
        return;
    }
    struct slice message = slice_of(shared->packet, (size_t)len);
    reply(relay->udp, &relay->client, message);
    if (dns_relay_is_answered_by(&relay->relay, message))
        relay_end(relay, true);
}

/* Zero if the kernel cannot tell. */
static struct ip_port find_addressed_server(struct dns_udp *udp, const struct ip_port *client)
{
    struct ip_port server = {0};
    AUTO_ERROR struct error *error =
        udp->conntrack_fd < 0 ? error_new(EPROTONOSUPPORT, "conntrack cannot be asked where a query was going")
                              : conntrack_find_udp_destination(udp->conntrack_fd, &udp->address, client, &server);
    if (error && error->code != ENOENT && !udp->has_warned) {
        log_warn("dns", "%s; using the name server of /etc/resolv.conf", error->text);
        udp->has_warned = true;
    }
    return server;
}

/* True only if the pod's rules capture the proxy's own packets, as they would with the wrong PACKET_MARK. */
static bool is_own_relay(const struct dns_udp *udp, const struct ip_port *client)
{
    LIST_FOR_EACH (struct udp_relay, relay, &udp->relays, link) {
        if (ip_port_equal(&relay->local, client))
            return true;
    }
    return false;
}

static void make_room(struct dns_udp *udp)
{
    if (udp->relay_count >= MAX_RELAYS_PER_LISTENER ||
        (udp->relay_count >= RELAYS_ALWAYS_ALLOWED && udp->pod->shared->udp_relays >= MAX_RELAYS_PER_NODE))
        relay_end(CONTAINER_OF(udp->relays.next, struct udp_relay, link), false);
}

static struct error *relay_send(struct udp_relay *relay, struct slice message)
{
    struct dns_udp *udp = relay->udp;
    if (is_own_relay(udp, &relay->client))
        return error_new(ELOOP, "a relayed query was captured again");
    TRY(dns_pod_connect(udp->pod, find_addressed_server(udp, &relay->client), SOCK_DGRAM, &relay->fd));
    if (send(relay->fd, message.data, message.len, 0) < 0)
        return error_from_errno(errno, "relay a query from %s", ip_port_to_text(&relay->client).text);
    relay->local = socket_local_address(relay->fd);
    relay->readable =
        must_allocate(event_new(udp->pod->shared->loop, relay->fd, EV_READ | EV_PERSIST, on_relay_event, relay));
    event_add(relay->readable, &(struct timeval){.tv_sec = RELAY_TIMEOUT_SECONDS});
    return NULL;
}

static void serve_packet(struct dns_udp *udp, const struct ip_port *client, struct slice message)
{
    struct dns_query query;
    AUTO_BUFFER struct buffer response = {0};
    if (dns_pod_answer(udp->pod, message, DNS_OVER_UDP, &query, &response)) {
        reply(udp, client, buffer_slice(&response));
        return;
    }
    make_room(udp);
    struct udp_relay *relay = NEW(struct udp_relay);
    relay->udp = udp;
    relay->relay = dns_relay_begin(udp->pod, &query, DNS_OVER_UDP);
    relay->client = *client;
    relay->fd = -1;
    if (query.question.len > 0)
        dns_response_build(&query, &(struct dns_answer){.rcode = DNS_RCODE_SERVFAIL}, DNS_OVER_UDP, &relay->failure);
    list_append(&udp->relays, &relay->link);
    udp->relay_count++;
    udp->pod->shared->udp_relays++;
    struct error *error = relay_send(relay, message);
    if (error)
        relay_fail(relay, error);
}

static void on_readable(evutil_socket_t fd, short events UNUSED, void *context)
{
    struct dns_udp *udp = context;
    struct dns_shared *shared = udp->pod->shared;
    for (int i = 0; i < PACKETS_PER_TURN; i++) {
        union socket_address from;
        socklen_t from_len = sizeof(from);
        ssize_t len = recvfrom(fd, shared->packet, sizeof(shared->packet), 0, &from.any, &from_len);
        struct ip_port client;
        if (len < 0 || !ip_port_from_socket(&from, &client))
            return;
        serve_packet(udp, &client, slice_of(shared->packet, (size_t)len));
    }
}

struct error *dns_udp_new(struct dns_pod *pod, int family, struct dns_udp **ret)
{
    AUTO_CLOSE int fd = -1;
    TRY(dns_pod_bind(pod, family, SOCK_DGRAM, &fd));
    int conntrack_fd = netns_socket(pod->netns_fd, AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_NETFILTER);
    if (conntrack_fd < 0 && errno != EPROTONOSUPPORT)
        return error_from_errno(errno, "open a conntrack socket");

    struct dns_udp *udp = NEW(struct dns_udp);
    udp->pod = pod;
    udp->address = ip_port_of(ip_addr_loopback(family), MESH_PORT_DNS);
    udp->fd = take_fd(&fd);
    udp->conntrack_fd = conntrack_fd;
    list_init(&udp->relays);
    udp->readable = must_allocate(event_new(pod->shared->loop, udp->fd, EV_READ | EV_PERSIST, on_readable, udp));
    event_add(udp->readable, NULL);
    *ret = udp;
    return NULL;
}

void dns_udp_free(struct dns_udp *udp)
{
    if (!udp)
        return;
    LIST_FOR_EACH (struct udp_relay, relay, &udp->relays, link)
        relay_end(relay, false);
    event_free(udp->readable);
    close_fd(&udp->fd);
    close_fd(&udp->conntrack_fd);
    free(udp);
}

/* Closing the socket would lose the replies that are still to be sent through it. Once it is connected, here to itself,
 * the kernel gives new packets to the other sockets on its port. That fails only where no packet can arrive. */
void dns_udp_drain(struct dns_udp *udp)
{
    union socket_address self;
    socklen_t self_len = ip_port_to_socket(&udp->address, &self);
    if (connect(udp->fd, &self.any, self_len) < 0)
        log_debug("dns", "stop listening on %s: %s", ip_port_to_text(&udp->address).text, strerror(errno));
}
