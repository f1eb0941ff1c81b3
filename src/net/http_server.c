/* evhttp parses and writes. It has no limit on connections and none on a request's whole duration, so those are kept
 * here. A connection carries one request. */
#include "net/http_server.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/metrics.h"
#include "base/text.h"
#include "net/listener.h"
#include "net/loop.h"
#include "net/tls/context.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>

enum {
    MAX_CONNECTIONS = 256,
    MAX_HEADER_BYTES = 32 * KIB,
    DEFAULT_MAX_BODY_BYTES = 64 * KIB,
    /* Once all connections together have brought this much, only small requests get through. */
    MAX_RECEIVED_BYTES = 32 * MIB,
    SMALL_REQUEST_BYTES = 128 * KIB,
    REQUEST_TIMEOUT_MS = SECONDS(10),
    REPLY_TIMEOUT_MS = SECONDS(60),
};

struct http_server {
    struct event_base *loop;
    struct evhttp *http;
    struct http_server_options options;
    struct list connections; /* Oldest first. */
    size_t connection_count;
    size_t received_bytes;
    SSL_CTX *tls; /* NULL for plain HTTP. */
};

struct connection {
    struct list link;
    struct http_server *server;
    struct bufferevent *stream;
    struct event *opened;
    struct evhttp_connection *inner; /* NULL until `opened` has run. Until then, a reference to `stream` is held. */
    struct timer *deadline;
    size_t received_bytes;
    struct http_request *request; /* While a route has it. */
};

struct http_request {
    struct evhttp_request *inner;
    struct connection *connection; /* NULL if the client has gone. */
    struct ip_port peer;
    struct arena arena;
};

static void connection_forget(struct connection *connection)
{
    if (connection->request)
        connection->request->connection = NULL;
    if (!connection->inner)
        bufferevent_decref(connection->stream);
    list_remove(&connection->link);
    connection->server->connection_count--;
    connection->server->received_bytes -= connection->received_bytes;
    event_free(connection->opened);
    timer_free(connection->deadline);
    free(connection);
}

static void on_input(struct evbuffer *input UNUSED, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *connection = context;
    connection->received_bytes += change->n_added;
    connection->server->received_bytes += change->n_added;
    if (change->n_added > 0 && connection->server->received_bytes > MAX_RECEIVED_BYTES &&
        connection->received_bytes > SMALL_REQUEST_BYTES && !connection->request) {
        bufferevent_disable(connection->stream, EV_READ);
        timer_start(connection->deadline, 0);
    }
}

static void on_connection_closed(struct evhttp_connection *inner UNUSED, void *context)
{
    struct connection *connection = context;
    evbuffer_remove_cb(bufferevent_get_input(connection->stream), on_input, connection);
    connection_forget(connection);
}

static void connection_close(void *context)
{
    struct connection *connection = context;
    evhttp_connection_free(connection->inner);
}

/* The oldest that no route is working on goes, so that idle clients cannot keep a probe out. */
static void make_room(struct http_server *server)
{
    LIST_FOR_EACH (struct connection, connection, &server->connections, link) {
        if (connection->inner && !connection->request) {
            connection_close(connection);
            return;
        }
    }
}

/* libevent 2.1 does not announce a new connection. It does make it the argument of its stream's callbacks, and this
 * runs before the loop next polls, so before any input. There is no argument if evhttp could not watch the socket,
 * and has given it up. */
static void on_connection_opened(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    struct connection *connection = context;
    void *inner;
    bufferevent_getcb(connection->stream, NULL, NULL, NULL, &inner);
    if (!inner) {
        connection_forget(connection);
        return;
    }
    connection->inner = inner;
    bufferevent_decref(connection->stream);
    evhttp_connection_set_closecb(connection->inner, on_connection_closed, connection);
    evbuffer_add_cb(bufferevent_get_input(connection->stream), on_input, connection);
    timer_start(connection->deadline, REQUEST_TIMEOUT_MS);
    if (connection->server->connection_count > MAX_CONNECTIONS)
        make_room(connection->server);
}

static struct bufferevent *stream_new(const struct http_server *server)
{
    if (!server->tls)
        return bufferevent_socket_new(server->loop, -1, 0);
    return bufferevent_openssl_socket_new(server->loop, -1, tls_server_new_for_http1(server->tls),
                                          BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *on_stream_needed(struct event_base *loop, void *context)
{
    struct http_server *server = context;
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){
        .server = server,
        .stream = must_allocate(stream_new(server)),
        .opened = must_allocate(event_new(loop, -1, 0, on_connection_opened, connection)),
        .deadline = timer_new(loop, connection_close, connection),
    };
    /* evhttp would buffer a chunk's size line without end. */
    bufferevent_setwatermark(connection->stream, EV_READ, 0, server->options.max_body_bytes + 2 * MAX_HEADER_BYTES);
    bufferevent_incref(connection->stream);
    list_append(&server->connections, &connection->link);
    server->connection_count++;
    event_active(connection->opened, 0, 0);
    return connection->stream;
}

static struct http_request *request_new(struct http_server *server, struct evhttp_request *inner)
{
    struct http_request *request = NEW(struct http_request);
    request->inner = inner;
    LIST_FOR_EACH (struct connection, connection, &server->connections, link) {
        if (connection->inner == evhttp_request_get_connection(inner)) {
            request->connection = connection;
            connection->request = request;
            request->peer = socket_peer_address(bufferevent_getfd(connection->stream));
            timer_stop(connection->deadline);
        }
    }
    return request;
}

/* Zero for one that no route can take. */
static unsigned method_of(const struct http_request *request)
{
    enum evhttp_cmd_type command = evhttp_request_get_command(request->inner);
    if (command == EVHTTP_REQ_GET || command == EVHTTP_REQ_HEAD)
        return HTTP_METHOD_GET;
    return command == EVHTTP_REQ_POST ? HTTP_METHOD_POST : 0;
}

static bool route_has_path(const struct http_route *route, const char *path)
{
    struct slice stem = slice_of_text(route->path);
    return slice_take_suffix(&stem, "*") ? strncmp(path, route->path, stem.len) == 0 : slice_is(stem, path);
}

static void refuse_method(struct http_request *request, unsigned methods)
{
    static const char *const names[] = {"", "GET, HEAD", "POST", "GET, HEAD, POST"};
    const char *allowed = names[methods & (HTTP_METHOD_GET | HTTP_METHOD_POST)];
    evhttp_add_header(evhttp_request_get_output_headers(request->inner), "Allow", allowed);
    http_reply_text(request, 405, "this path takes %s\n", allowed);
}

static void on_request(struct evhttp_request *inner, void *context)
{
    struct http_server *server = context;
    struct http_request *request = request_new(server, inner);
    const char *path = http_request_path(request);
    if (server->options.only_loopback && !ip_addr_is_loopback(&request->peer.ip)) {
        http_reply_text(request, 403, "this port serves only loopback\n");
        return;
    }
    unsigned allowed = 0;
    for (size_t i = 0; i < server->options.route_count; i++) {
        const struct http_route *route = &server->options.routes[i];
        if (!route_has_path(route, path))
            continue;
        if (route->methods & method_of(request)) {
            route->handle(server->options.context, request);
            return;
        }
        allowed |= route->methods;
    }
    if (allowed)
        refuse_method(request, allowed);
    else
        http_reply_text(request, 404, "not found\n");
}

struct http_server *http_server_new(struct event_base *loop, const struct http_server_options *options)
{
    struct http_server *server = NEW(struct http_server);
    *server = (struct http_server){.loop = loop, .http = must_allocate(evhttp_new(loop)), .options = *options};
    if (server->options.max_body_bytes == 0)
        server->options.max_body_bytes = DEFAULT_MAX_BODY_BYTES;
    list_init(&server->connections);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, (ev_ssize_t)server->options.max_body_bytes);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                                                 EVHTTP_REQ_DELETE | EVHTTP_REQ_PATCH | EVHTTP_REQ_OPTIONS);
    evhttp_set_bevcb(server->http, on_stream_needed, server);
    evhttp_set_gencb(server->http, on_request, server);
    return server;
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;
    evhttp_free(server->http);
    LIST_FOR_EACH (struct connection, connection, &server->connections, link)
        connection_forget(connection);
    SSL_CTX_free(server->tls);
    free(server);
}

struct error *http_server_listen(struct http_server *server, const char *address)
{
    int fd;
    TRY(listen_tcp(address, &fd));
    http_server_adopt(server, fd);
    return NULL;
}

void http_server_adopt(struct http_server *server, int fd)
{
    evutil_make_socket_nonblocking(fd);
    struct evconnlistener *listener = listener_new(server->loop, fd, NULL, NULL);
    struct evhttp_bound_socket *bound UNUSED = must_allocate(evhttp_bind_listener(server->http, listener));
}

void http_server_set_tls(struct http_server *server, SSL_CTX *tls)
{
    SSL_CTX_up_ref(tls);
    SSL_CTX_free(server->tls);
    server->tls = tls;
}

const char *http_request_path(const struct http_request *request)
{
    /* istioctl asks for "//version", which libevent takes for a host. */
    const char *target = evhttp_request_get_uri(request->inner);
    if (text_equal(target, "//version"))
        return target + 1;
    return text_or(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request->inner)), "");
}

const char *http_request_header(const struct http_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request->inner), name);
}

bool http_request_header_at(const struct http_request *request, size_t index, const char **ret_name,
                            const char **ret_value)
{
    const struct evkeyval *header = evhttp_request_get_input_headers(request->inner)->tqh_first;
    for (; header && index > 0; index--)
        header = header->next.tqe_next;
    if (header) {
        *ret_name = header->key;
        *ret_value = header->value;
    }
    return header != NULL;
}

const char *http_request_query(struct http_request *request, const char *name)
{
    struct slice query = slice_of_text(evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request->inner))), value;
    while (slice_take_field(&query, '&', &value)) {
        struct slice key;
        if (!slice_take_field(&value, '=', &key) || !slice_is(key, name))
            continue;
        AUTO_FREE char *encoded = slice_dup(value);
        AUTO_FREE char *decoded = must_allocate(evhttp_uridecode(encoded, true, NULL));
        return arena_dup(&request->arena, slice_of_text(decoded));
    }
    return NULL;
}

struct slice http_request_body(const struct http_request *request)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(request->inner);
    return slice_of(evbuffer_pullup(body, -1), evbuffer_get_length(body));
}

struct ip_port http_request_peer(const struct http_request *request)
{
    return request->peer;
}

void http_reply(struct http_request *request, int status, const char *content_type, struct slice body)
{
    struct evhttp_request *inner = request->inner;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(inner);
    evhttp_add_header(headers, "Content-Type", content_type);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Connection", "close");
    if (status == 401) /* RFC 9110 section 15.5.2. */
        evhttp_add_header(headers, "WWW-Authenticate", "Bearer");
    if (body.len > 0 && evhttp_request_get_command(inner) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(inner), body.data, body.len);
    if (request->connection) {
        request->connection->request = NULL;
        timer_start(request->connection->deadline, REPLY_TIMEOUT_MS);
    }
    arena_done(&request->arena);
    free(request);
    evhttp_send_reply(inner, status, NULL, NULL);
}

void http_reply_text(struct http_request *request, int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    http_reply(request, status, HTTP_TYPE_TEXT, slice_of_text(text));
}

void http_reply_metrics(struct http_request *request, struct slice body)
{
    const char *accepted = http_request_header(request, "Accept");
    bool open_metrics = accepted && strstr(accepted, "application/openmetrics-text");
    http_reply(request, 200, open_metrics ? METRICS_TYPE_OPENMETRICS : METRICS_TYPE_PLAIN, body);
}
