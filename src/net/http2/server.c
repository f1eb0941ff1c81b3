#include "net/http2/server.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "net/http2/connection.h"
#include "net/listener.h"
#include "net/socket.h"
#include "net/tls/socket.h"

#include <netinet/tcp.h>

enum {
    /* Small, because this much can be held for a caller who is not yet authenticated. */
    STREAM_WINDOW = 128 * KIB,
    /* The kernel would take megabytes for each client, as copies of what here they all share. */
    MAX_UNSENT_BYTES = 64 * KIB,
    DEFAULT_MAX_CONNECTIONS = 20000,
    DEFAULT_MAX_STREAMS = 256,
    DEFAULT_HANDSHAKE_TIMEOUT_MS = SECONDS(10),
    DEFAULT_IDLE_TIMEOUT_MS = MINUTES(30),
    DEFAULT_PING_AFTER_MS = SECONDS(30),
};

struct http2_server {
    struct event_base *loop;
    struct http2_server_options options;
    struct http2_connection_options connection_options;
    struct evconnlistener *listener;
    struct list idle_clients; /* Longest idle first; those in their handshake too. */
    struct list busy_clients;
    struct http2_server_counters counters;
};

struct client {
    struct list link;
    struct http2_server *server;
    struct ip_port address;
    struct tls_handshake *handshake;
    struct http2_connection *connection;
};

static void client_forget(void *context)
{
    struct client *client = context;
    list_remove(&client->link);
    client->server->counters.open_connections--;
    free(client);
}

static void close_first(struct list *clients)
{
    struct client *client = CONTAINER_OF(list_pop(clients), struct client, link);
    tls_handshake_cancel(client->handshake);
    if (client->connection)
        http2_connection_close(client->connection);
    client_forget(client);
}

static void on_request(void *context, struct http2_stream *stream)
{
    const struct http2_server *server = ((struct client *)context)->server;
    server->options.on_request(server->options.context, stream);
}

static void on_idle_changed(void *context, bool idle)
{
    struct client *client = context;
    list_remove(&client->link);
    list_append(idle ? &client->server->idle_clients : &client->server->busy_clients, &client->link);
}

static void on_handshake(void *context, const struct error *error, SSL *tls)
{
    struct client *client = context;
    struct http2_server *server = client->server;
    client->handshake = NULL;
    if (error) {
        log_debug("net", "handshake with %s: %s", ip_port_to_text(&client->address).text, error->text);
        server->counters.failed_handshakes++;
        client_forget(client);
        return;
    }
    client->connection = http2_connection_new(server->loop, &server->connection_options, client);
    http2_connection_start(client->connection, tls);
}

static void on_accepted(struct evconnlistener *listener UNUSED, evutil_socket_t fd, struct sockaddr *address UNUSED,
                        int address_len UNUSED, void *context)
{
    struct http2_server *server = context;
    if (server->counters.open_connections >= server->options.limits.max_connections) {
        server->counters.shed_connections++;
        if (list_is_empty(&server->idle_clients)) {
            close_fd(&fd);
            return;
        }
        close_first(&server->idle_clients);
    }
    socket_set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES);
    SSL *tls = must_allocate(SSL_new(server->options.tls));
    SSL_set_accept_state(tls);
    if (server->options.invites_certificates)
        tls_server_invite_certificate(tls);
    struct client *client = NEW(struct client);
    *client = (struct client){.server = server, .address = socket_peer_address(fd)};
    client->handshake =
        tls_handshake_start(server->loop, tls, fd, server->options.limits.handshake_timeout_ms, on_handshake, client);
    list_append(&server->idle_clients, &client->link);
    server->counters.open_connections++;
}

static struct http2_server_limits with_defaults(const struct http2_server_limits *given)
{
    return (struct http2_server_limits){
        .max_connections = given->max_connections ? given->max_connections : DEFAULT_MAX_CONNECTIONS,
        .max_streams = given->max_streams ? given->max_streams : DEFAULT_MAX_STREAMS,
        .handshake_timeout_ms =
            given->handshake_timeout_ms ? given->handshake_timeout_ms : DEFAULT_HANDSHAKE_TIMEOUT_MS,
        .idle_timeout_ms = given->idle_timeout_ms ? given->idle_timeout_ms : DEFAULT_IDLE_TIMEOUT_MS,
        .ping_after_ms = given->ping_after_ms ? given->ping_after_ms : DEFAULT_PING_AFTER_MS,
    };
}

struct http2_server *http2_server_new(struct event_base *loop, int listening_fd,
                                      const struct http2_server_options *options)
{
    struct http2_server *server = NEW(struct http2_server);
    struct http2_server_limits limits = with_defaults(&options->limits);
    server->loop = loop;
    server->options = *options;
    server->options.limits = limits;
    SSL_CTX_up_ref(options->tls);
    server->connection_options = (struct http2_connection_options){
        .is_server = true,
        .max_streams = limits.max_streams,
        .stream_window = STREAM_WINDOW,
        .header_timeout_ms = limits.handshake_timeout_ms,
        .idle_timeout_ms = limits.idle_timeout_ms,
        .ping_after_ms = limits.ping_after_ms,
        .violations = &server->counters.violations,
        .on_request = on_request,
        .on_idle_changed = on_idle_changed,
        .on_closed = client_forget,
    };
    list_init(&server->idle_clients);
    list_init(&server->busy_clients);
    server->listener = listener_new(loop, listening_fd, on_accepted, server);
    return server;
}

void http2_server_free(struct http2_server *server)
{
    if (!server)
        return;
    evconnlistener_free(server->listener);
    /* In this order, because a callback for one connection can make another idle. */
    while (!list_is_empty(&server->busy_clients))
        close_first(&server->busy_clients);
    while (!list_is_empty(&server->idle_clients))
        close_first(&server->idle_clients);
    SSL_CTX_free(server->options.tls);
    free(server);
}

void http2_server_set_tls(struct http2_server *server, SSL_CTX *tls)
{
    SSL_CTX_up_ref(tls);
    SSL_CTX_free(server->options.tls);
    server->options.tls = tls;
}

struct http2_server_counters http2_server_counters(const struct http2_server *server)
{
    return server->counters;
}
