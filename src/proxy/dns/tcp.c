#include "proxy/dns/tcp.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "net/listener.h"
#include "net/loop.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netinet/tcp.h>

enum {
    /* Past a limit, the listener's own longest-idle connection makes way. */
    MAX_CONNECTIONS_PER_LISTENER = 128,
    MAX_CONNECTIONS_PER_NODE = 1024,
    CONNECTIONS_ALWAYS_ALLOWED = 8,
    /* Past these, a connection is not read until it has caught up. */
    MAX_RELAYS_PER_CONNECTION = 64,
    MAX_UNSENT_LEN = 16384,
    LENGTH_PREFIX_LEN = 2,
};

/* Counted from the last whole message, so that trickling bytes does not keep a connection. */
#define IDLE_TIMEOUT_MS SECONDS(30)

struct dns_tcp {
    struct dns_pod *pod;
    struct evconnlistener *listener; /* NULL once drained. */
    struct list connections;         /* Longest idle first. */
    size_t connection_count;
};

/* One side of a connection. */
struct peer {
    struct bufferevent *stream;
    bool finished; /* It will send no more. */
};

struct connection {
    struct dns_tcp *tcp;
    struct list link;
    struct timer *idle_timer;
    struct peer client;
    struct peer server; /* Its stream is NULL until a query needs it. */
    bool server_is_shut;
    struct dns_relay relays[MAX_RELAYS_PER_CONNECTION];
    size_t relay_count;
};

static void connection_free(struct connection *connection)
{
    struct dns_tcp *tcp = connection->tcp;
    for (size_t i = 0; i < connection->relay_count; i++)
        dns_relay_end(tcp->pod, &connection->relays[i], false);
    bufferevent_free(connection->client.stream);
    if (connection->server.stream)
        bufferevent_free(connection->server.stream);
    timer_free(connection->idle_timer);
    list_remove(&connection->link);
    tcp->connection_count--;
    tcp->pod->shared->tcp_connections--;
    free(connection);
}

static void on_idle(void *context)
{
    connection_free(context);
}

static void note_activity(struct connection *connection)
{
    timer_start(connection->idle_timer, IDLE_TIMEOUT_MS);
    list_remove(&connection->link);
    list_append(&connection->tcp->connections, &connection->link);
}

static size_t unsent_len(const struct peer *peer)
{
    return peer->stream ? evbuffer_get_length(bufferevent_get_output(peer->stream)) : 0;
}

/* The next whole message from `peer`, which stays in its input. */
static bool peek_message(const struct peer *peer, struct slice *ret_message)
{
    if (!peer->stream)
        return false;
    struct evbuffer *input = bufferevent_get_input(peer->stream);
    struct slice bytes = slice_of(evbuffer_pullup(input, -1), evbuffer_get_length(input));
    return dns_take_tcp_message(&bytes, ret_message);
}

static void pass_message(const struct peer *from, const struct peer *to, struct slice message)
{
    struct evbuffer *input = bufferevent_get_input(from->stream);
    size_t len = LENGTH_PREFIX_LEN + message.len;
    if (to)
        evbuffer_remove_buffer(input, bufferevent_get_output(to->stream), len);
    else
        evbuffer_drain(input, len);
}

static void on_progress(struct bufferevent *stream, void *context);
static void on_event(struct bufferevent *stream, short events, void *context);

static struct bufferevent *open_stream(struct connection *connection, int fd)
{
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
    struct bufferevent *stream =
        must_allocate(bufferevent_socket_new(connection->tcp->pod->shared->loop, fd, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(stream, on_progress, on_progress, on_event, connection);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    return stream;
}

static struct ip_port find_addressed_server(int fd)
{
    struct ip_port local = socket_local_address(fd);
    return socket_original_destination(fd, ip_addr_family(&local.ip));
}

static void serve_query(struct connection *connection, struct slice message)
{
    struct dns_pod *pod = connection->tcp->pod;
    struct dns_query query;
    AUTO_BUFFER struct buffer response = {0};
    if (dns_pod_answer(pod, message, DNS_OVER_TCP, &query, &response)) {
        bufferevent_write(connection->client.stream, response.data, response.len);
        pass_message(&connection->client, NULL, message);
        return;
    }
    connection->relays[connection->relay_count++] = dns_relay_begin(pod, &query, DNS_OVER_TCP);
    if (!connection->server.stream) {
        int fd;
        struct ip_port server = find_addressed_server(bufferevent_getfd(connection->client.stream));
        if (log_failure(LOG_LEVEL_DEBUG, "dns", dns_pod_connect(pod, server, SOCK_STREAM, &fd))) {
            connection->server.finished = true;
            return;
        }
        connection->server.stream = open_stream(connection, fd);
    }
    pass_message(&connection->client, &connection->server, message);
}

/* A zone transfer has many responses to one query, so one that matches no relay is passed on too. */
static void pass_response(struct connection *connection, struct slice message)
{
    for (size_t i = 0; i < connection->relay_count; i++) {
        if (dns_relay_is_answered_by(&connection->relays[i], message)) {
            dns_relay_end(connection->tcp->pod, &connection->relays[i], true);
            connection->relays[i] = connection->relays[--connection->relay_count];
            break;
        }
    }
    pass_message(&connection->server, &connection->client, message);
}

static bool can_take_query(const struct connection *connection)
{
    return !connection->server.finished && connection->relay_count < MAX_RELAYS_PER_CONNECTION &&
           unsent_len(&connection->client) < MAX_UNSENT_LEN && unsent_len(&connection->server) < MAX_UNSENT_LEN;
}

/* A peer is read only while none of its messages is waiting, which bounds its input. */
static void pace(const struct peer *peer, bool has_message)
{
    if (peer->stream && !peer->finished)
        (has_message ? bufferevent_disable : bufferevent_enable)(peer->stream, EV_READ);
}

/* Does all that can be done now. The server's end, for whatever reason, reaches the client as a close. */
static void advance(struct connection *connection)
{
    struct peer *client = &connection->client, *server = &connection->server;
    struct slice message;
    while (unsent_len(client) < MAX_UNSENT_LEN && peek_message(server, &message)) {
        pass_response(connection, message);
        note_activity(connection);
    }
    while (can_take_query(connection) && peek_message(client, &message)) {
        serve_query(connection, message);
        note_activity(connection);
    }
    bool has_response = peek_message(server, &message), has_query = peek_message(client, &message);
    pace(server, has_response);
    pace(client, has_query);

    bool no_more_queries = client->finished && !has_query;
    if (no_more_queries && server->stream && !connection->server_is_shut && unsent_len(server) == 0) {
        shutdown(bufferevent_getfd(server->stream), SHUT_WR);
        connection->server_is_shut = true;
    }
    bool no_more_responses = server->finished ? !has_response : no_more_queries && !server->stream;
    if (no_more_responses && unsent_len(client) == 0)
        connection_free(connection);
}

static void on_progress(struct bufferevent *stream UNUSED, void *context)
{
    advance(context);
}

static void on_event(struct bufferevent *stream, short events, void *context)
{
    struct connection *connection = context;
    if (stream == connection->server.stream) {
        connection->server.finished = true;
        bufferevent_disable(stream, EV_READ | EV_WRITE);
    } else if (events & BEV_EVENT_ERROR || !(events & BEV_EVENT_READING)) {
        connection_free(connection);
        return;
    } else {
        connection->client.finished = true;
    }
    advance(connection);
}

static void on_accept(struct evconnlistener *listener UNUSED, evutil_socket_t fd, struct sockaddr *from UNUSED,
                      int from_len UNUSED, void *context)
{
    struct dns_tcp *tcp = context;
    struct dns_shared *shared = tcp->pod->shared;
    if (tcp->connection_count >= MAX_CONNECTIONS_PER_LISTENER ||
        (tcp->connection_count >= CONNECTIONS_ALWAYS_ALLOWED && shared->tcp_connections >= MAX_CONNECTIONS_PER_NODE))
        connection_free(CONTAINER_OF(tcp->connections.next, struct connection, link));
    struct connection *connection = NEW(struct connection);
    connection->tcp = tcp;
    connection->idle_timer = timer_new(shared->loop, on_idle, connection);
    connection->client.stream = open_stream(connection, fd);
    list_init(&connection->link);
    note_activity(connection);
    tcp->connection_count++;
    shared->tcp_connections++;
}

struct error *dns_tcp_new(struct dns_pod *pod, int family, struct dns_tcp **ret)
{
    int fd;
    TRY(dns_pod_bind(pod, family, SOCK_STREAM, &fd));
    struct dns_tcp *tcp = NEW(struct dns_tcp);
    tcp->pod = pod;
    list_init(&tcp->connections);
    tcp->listener = listener_new(pod->shared->loop, fd, on_accept, tcp);
    *ret = tcp;
    return NULL;
}

void dns_tcp_free(struct dns_tcp *tcp)
{
    if (!tcp)
        return;
    dns_tcp_drain(tcp);
    LIST_FOR_EACH (struct connection, connection, &tcp->connections, link)
        connection_free(connection);
    free(tcp);
}

void dns_tcp_drain(struct dns_tcp *tcp)
{
    if (tcp->listener)
        evconnlistener_free(TAKE_PTR(tcp->listener));
}
