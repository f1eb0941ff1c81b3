/* evhttp parses and writes, and http_connections.c keeps the limits. */
#include "net/http_server.h"

#include "base/arena.h"
#include "base/metrics.h"
#include "base/text.h"
#include "net/http_connections.h"
#include "net/listener.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>

#define DEFAULT_MAX_BODY_BYTES (64 * KIB)

struct http_server {
    struct event_base *loop;
    struct evhttp *http;
    struct http_server_options options;
    struct http_connections *connections;
};

struct http_request {
    struct evhttp_request *inner;
    struct http_claim claim;
    struct arena arena;
};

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
    struct http_request *request = NEW(struct http_request);
    request->inner = inner;
    http_claim_begin(&request->claim, server->connections, inner);
    const char *path = http_request_path(request);
    if (server->options.only_loopback && !ip_addr_is_loopback(&request->claim.peer.ip)) {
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
    size_t max_body_bytes = options->max_body_bytes ? options->max_body_bytes : DEFAULT_MAX_BODY_BYTES;
    server->connections = http_connections_new(loop, server->http, max_body_bytes);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                                                 EVHTTP_REQ_DELETE | EVHTTP_REQ_PATCH | EVHTTP_REQ_OPTIONS);
    evhttp_set_gencb(server->http, on_request, server);
    return server;
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;
    evhttp_free(server->http);
    http_connections_free(server->connections);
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

void http_server_set_tls(struct http_server *server, struct ssl_ctx_st *tls)
{
    http_connections_set_tls(server->connections, tls);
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
    return request->claim.peer;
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
    http_claim_end(&request->claim);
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
