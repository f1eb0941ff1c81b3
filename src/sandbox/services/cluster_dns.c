#include "sandbox/services/cluster_dns.h"

#include "base/fd.h"
#include "base/list.h"
#include "base/vector.h"
#include "mesh/dns_message.h"
#include "net/listener.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>

enum {
    TTL_SECONDS = 5,
    MAX_UDP_QUERY = 4096,
    MAX_TCP_CLIENTS = 256,
    MAX_UNSENT = 1 << 20, /* To a client that asks without reading. */
    TCP_IDLE_SECONDS = 10,
};

struct cluster_dns {
    json_t *names;
    int udp_fd;
    struct event *udp;
    struct evconnlistener *tcp;
    struct list clients;
    size_t client_count;
};

struct tcp_client {
    struct cluster_dns *server;
    struct bufferevent *stream;
    struct list link;
};

static void respond(const struct cluster_dns *server, struct slice message, enum dns_transport transport,
                    struct buffer *out)
{
    struct dns_query query;
    enum dns_message_kind kind = dns_query_parse(message, &query);
    if (kind == DNS_NOT_A_QUERY)
        return;
    const json_t *entry = kind == DNS_PLAIN_QUERY ? json_object_get(server->names, query.name) : NULL;
    struct dns_answer answer = {
        .rcode = entry ? DNS_RCODE_NOERROR : DNS_RCODE_NXDOMAIN,
        .authoritative = true,
        .ttl_seconds = TTL_SECONDS,
        .alias = json_string_value(entry),
    };
    if (kind != DNS_PLAIN_QUERY)
        answer.rcode = DNS_RCODE_NOTIMP;
    if (answer.alias)
        entry = json_object_get(server->names, answer.alias);
    AUTO_VECTOR VECTOR(struct ip_addr) addresses = {0};
    JSON_FOR_EACH (text, entry) {
        struct ip_addr ip;
        if (ip_addr_parse(slice_of_text(json_text(text)), &ip))
            VECTOR_PUSH(&addresses, ip);
    }
    answer.addresses = addresses.items;
    answer.address_count = addresses.len;
    dns_response_build(&query, &answer, transport, out);
}

static void on_datagram(evutil_socket_t fd, short what UNUSED, void *context)
{
    uint8_t query[MAX_UDP_QUERY];
    union socket_address client;
    socklen_t client_len = sizeof(client);
    ssize_t len = recvfrom(fd, query, sizeof(query), 0, &client.any, &client_len);
    AUTO_BUFFER struct buffer response = {0};
    if (len > 0)
        respond(context, slice_of(query, (size_t)len), DNS_OVER_UDP, &response);
    if (response.len > 0)
        sendto(fd, response.data, response.len, 0, &client.any, client_len);
}

static void tcp_client_free(struct tcp_client *client)
{
    client->server->client_count--;
    list_remove(&client->link);
    bufferevent_free(client->stream);
    free(client);
}

static void on_tcp_input(struct bufferevent *stream, void *context)
{
    struct tcp_client *client = context;
    struct evbuffer *input = bufferevent_get_input(stream);
    struct slice rest = slice_of(evbuffer_pullup(input, -1), evbuffer_get_length(input));
    AUTO_BUFFER struct buffer responses = {0};
    for (struct slice message; dns_take_tcp_message(&rest, &message);)
        respond(client->server, message, DNS_OVER_TCP, &responses);
    evbuffer_drain(input, evbuffer_get_length(input) - rest.len);
    if (responses.len > 0)
        bufferevent_write(stream, responses.data, responses.len);
    if (evbuffer_get_length(bufferevent_get_output(stream)) > MAX_UNSENT)
        tcp_client_free(client);
}

static void on_tcp_flushed(struct bufferevent *stream UNUSED, void *context)
{
    tcp_client_free(context);
}

static void on_tcp_end(struct bufferevent *stream, short what, void *context)
{
    if ((what & BEV_EVENT_EOF) && evbuffer_get_length(bufferevent_get_output(stream)) > 0)
        bufferevent_setcb(stream, NULL, on_tcp_flushed, on_tcp_end, context);
    else
        tcp_client_free(context);
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer UNUSED,
                          int peer_len UNUSED, void *context)
{
    struct cluster_dns *server = context;
    if (server->client_count == MAX_TCP_CLIENTS) {
        close(fd);
        return;
    }
    struct tcp_client *client = NEW(struct tcp_client);
    client->server = server;
    client->stream =
        must_allocate(bufferevent_socket_new(evconnlistener_get_base(listener), fd, BEV_OPT_CLOSE_ON_FREE));
    list_append(&server->clients, &client->link);
    server->client_count++;
    const struct timeval idle = {.tv_sec = TCP_IDLE_SECONDS};
    bufferevent_set_timeouts(client->stream, &idle, &idle);
    bufferevent_setcb(client->stream, on_tcp_input, NULL, on_tcp_end, client);
    bufferevent_enable(client->stream, EV_READ);
}

struct error *cluster_dns_new(struct event_base *loop, struct ip_addr ip, struct cluster_dns **ret)
{
    struct ip_port address = ip_port_of(ip, DNS_PORT);
    union socket_address raw;
    socklen_t raw_len = ip_port_to_socket(&address, &raw);
    AUTO_CLOSE int udp_fd = socket(raw.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (udp_fd < 0 || bind(udp_fd, &raw.any, raw_len) < 0)
        return error_from_errno(errno, "listen on %s", ip_port_to_text(&address).text);
    int tcp_fd = -1;
    TRY(listen_tcp_on(&address, &tcp_fd));

    struct cluster_dns *server = *ret = NEW(struct cluster_dns);
    list_init(&server->clients);
    server->udp_fd = take_fd(&udp_fd);
    server->udp = must_allocate(event_new(loop, server->udp_fd, EV_READ | EV_PERSIST, on_datagram, server));
    event_add(server->udp, NULL);
    server->tcp = listener_new(loop, tcp_fd, on_connection, server);
    return NULL;
}

void cluster_dns_free(struct cluster_dns *server)
{
    if (!server)
        return;
    LIST_FOR_EACH (struct tcp_client, client, &server->clients, link)
        tcp_client_free(client);
    evconnlistener_free(server->tcp);
    event_free(server->udp);
    close_fd(&server->udp_fd);
    json_decref(server->names);
    free(server);
}

void cluster_dns_set_names(struct cluster_dns *server, json_t *names)
{
    json_decref(server->names);
    server->names = names;
}
