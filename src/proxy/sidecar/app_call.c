#include "proxy/sidecar/app_call.h"

#include "base/arena.h"
#include "base/text.h"
#include "net/http_response.h"
#include "net/loop.h"
#include "net/tls/context.h"

#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/http.h>

enum { MAX_REQUESTS = 10, MAX_CHUNK_BYTES = 64 * MIB, STATUS_SWITCHING_PROTOCOLS = 101 };

/* evhttp's callbacks only take note: a connection cannot be freed from inside them. */
struct app_call {
    struct event_base *loop;
    struct arena arena;
    struct app_request request;
    unsigned request_count;
    struct evhttp_connection *connection;
    struct timer *step, *deadline;
    struct app_response response;
    const char *location;
    struct buffer body;
    bool is_whole;
    app_answered_fn *done;
    void *context;
};

DEFINE_AUTO(struct evhttp_uri *, evhttp_uri_free)

static void hang_up(struct app_call *call)
{
    if (call->connection)
        evhttp_connection_free(TAKE_PTR(call->connection));
}

void app_call_cancel(struct app_call *call)
{
    if (!call)
        return;
    hang_up(call);
    timer_free(call->step);
    timer_free(call->deadline);
    buffer_done(&call->body);
    arena_done(&call->arena);
    free(call);
}

static void end(struct app_call *call, const char *failure)
{
    AUTO_ERROR struct error *error =
        failure ? error_new(EIO, "%s: %s", ip_port_to_text(&call->request.server).text, failure) : NULL;
    hang_up(call);
    call->response.body = buffer_slice(&call->body);
    call->done(call->context, error, error ? NULL : &call->response);
    app_call_cancel(call);
}

static int on_head(struct evhttp_request *inner, void *context)
{
    struct app_call *call = context;
    const char *location = evhttp_find_header(evhttp_request_get_input_headers(inner), "Location");
    call->response.status = evhttp_request_get_response_code(inner);
    call->location = location ? arena_dup(&call->arena, slice_of_text(location)) : NULL;
    return 0;
}

static void on_body(struct evhttp_request *inner, void *context)
{
    struct app_call *call = context;
    struct evbuffer *input = evhttp_request_get_input_buffer(inner);
    struct slice bytes = slice_of(evbuffer_pullup(input, -1), evbuffer_get_length(input));
    buffer_add(&call->body, slice_take_at_most(&bytes, call->request.max_body_bytes - call->body.len));
    if (bytes.len > 0) {
        call->response.is_cut = true;
        timer_start(call->step, 0);
    }
}

static void on_end(struct evhttp_request *inner, void *context)
{
    struct app_call *call = context;
    call->is_whole = inner && evhttp_request_get_response_code(inner) != 0;
    timer_start(call->step, 0);
}

static void drop_interim_responses(struct evbuffer *input, const struct evbuffer_cb_info *change, void *stream)
{
    if (change->n_added == 0)
        return;
    for (;;) {
        struct slice bytes = slice_of(evbuffer_pullup(input, -1), evbuffer_get_length(input));
        struct http_response head;
        AUTO_ERROR struct error *error = http_response_parse(bytes, &head); /* evhttp will find the fault too. */
        if (error || head.status >= 200 || head.status == STATUS_SWITCHING_PROTOCOLS)
            break;
        if (head.status == 0)
            return;
        evbuffer_drain(input, (size_t)(head.body.data - bytes.data));
    }
    evbuffer_remove_cb(input, drop_interim_responses, stream);
    bufferevent_setwatermark(stream, EV_READ, 0, 0);
}

/* Any number of 1xx responses may precede the final one (RFC 9110 section 15.2), and evhttp takes all but 100 for it.
 */
static void hide_input_until_final_response(struct bufferevent *stream)
{
    bufferevent_setwatermark(stream, EV_READ, SIZE_MAX, 0);
    evbuffer_add_cb(bufferevent_get_input(stream), drop_interim_responses, stream);
}

static struct bufferevent *tls_stream_new(struct event_base *loop)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = must_allocate(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    struct bufferevent *stream = must_allocate(bufferevent_openssl_socket_new(
        loop, -1, must_allocate(SSL_new(context)), BUFFEREVENT_SSL_CONNECTING, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_openssl_set_allow_dirty_shutdown(stream, true);
    return stream;
}

static void add_target(struct buffer *out, struct slice path)
{
    if (!slice_starts_with(path, "/"))
        buffer_add_byte(out, '/');
    for (uint8_t byte; slice_take_u8(&path, &byte) && byte != '#';) {
        if (byte <= ' ' || byte >= 0x7f)
            buffer_printf(out, "%%%02X", byte);
        else
            buffer_add_byte(out, byte);
    }
}

static void send_request(struct app_call *call)
{
    const struct app_request *request = &call->request;
    call->request_count++;
    call->response = (struct app_response){0};
    call->is_whole = false;
    buffer_truncate(&call->body, 0);
    call->connection = must_allocate(
        evhttp_connection_base_bufferevent_new(call->loop, NULL, request->uses_tls ? tls_stream_new(call->loop) : NULL,
                                               ip_addr_to_text(&request->server.ip).text, request->server.port));
    hide_input_until_final_response(evhttp_connection_get_bufferevent(call->connection));
    if (request->source.len > 0)
        evhttp_connection_set_local_address(call->connection, ip_addr_to_text(&request->source).text);
    evhttp_connection_set_timeout(call->connection, (int)(request->timeout_ms / 1000 + 1));
    evhttp_connection_set_max_headers_size(call->connection, HTTP_RESPONSE_MAX_HEAD_BYTES);
    evhttp_connection_set_max_body_size(call->connection, MAX_CHUNK_BYTES);

    struct evhttp_request *inner = must_allocate(evhttp_request_new(on_end, call));
    evhttp_request_set_header_cb(inner, on_head);
    evhttp_request_set_chunked_cb(inner, on_body);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(inner);
    evhttp_add_header(headers, "Host", text_or(request->host, ip_port_to_text(&request->server).text));
    evhttp_add_header(headers, "Connection", "close");
    for (size_t i = 0; i < request->headers.len; i++)
        evhttp_add_header(headers, request->headers.items[i].name, request->headers.items[i].value);
    AUTO_BUFFER struct buffer target = {0};
    add_target(&target, slice_of_text(request->path));
    enum evhttp_cmd_type method = request->is_post ? EVHTTP_REQ_POST : EVHTTP_REQ_GET;
    if (evhttp_make_request(call->connection, inner, method, buffer_text(&target)) != 0) {
        evhttp_request_free(inner); /* Despite its manual, evhttp leaves it to us when it cannot connect. */
        timer_start(call->step, 0);
    }
}

static void add_without_dots(struct buffer *out, struct slice path)
{
    bool ends_in_slash = slice_ends_with(path, "/") || slice_ends_with(path, "/.") || slice_ends_with(path, "/..");
    slice_take_prefix(&path, "/");
    for (struct slice segment; slice_take_field(&path, '/', &segment);) {
        const char *last = strrchr(buffer_text(out), '/');
        if (slice_is(segment, ".."))
            buffer_truncate(out, last ? (size_t)(last - buffer_text(out)) : 0);
        else if (!slice_is(segment, "."))
            buffer_printf(out, "/%.*s", SLICE_ARGS(segment));
    }
    if (ends_in_slash)
        buffer_add_byte(out, '/');
}

/* RFC 3986 section 5.2. */
static const char *resolve_path(struct app_call *call, const struct evhttp_uri *uri)
{
    const char *path = text_or(evhttp_uri_get_path(uri), ""), *query = evhttp_uri_get_query(uri);
    const char *base = call->request.path;
    size_t kept = path[0] == '/' || evhttp_uri_get_host(uri) ? 0 : strcspn(base, "?");
    while (*path && kept > 0 && base[kept - 1] != '/')
        kept--;
    AUTO_FREE char *merged = xasprintf("%.*s%s", (int)kept, base, path);
    AUTO_BUFFER struct buffer resolved = {0};
    add_without_dots(&resolved, slice_of_text(merged));
    return arena_printf(&call->arena, "%s%s%s", buffer_text(&resolved), query ? "?" : "", text_or(query, ""));
}

/* Points the request at where the response sends it, unless that is another host. */
static bool take_redirect(struct app_call *call)
{
    int status = call->response.status;
    if (!call->location || (status != 301 && status != 302 && status != 303 && status != 307 && status != 308))
        return false;
    AUTO(evhttp_uri_free)
    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(call->location, EVHTTP_URI_NONCONFORMANT);
    if (!uri)
        return false;
    struct app_request *request = &call->request;
    if (evhttp_uri_get_host(uri)) {
        struct slice host = slice_of_text(evhttp_uri_get_host(uri)), scheme = slice_of_text(evhttp_uri_get_scheme(uri));
        struct ip_addr ip;
        if (slice_take_prefix(&host, "["))
            slice_take_suffix(&host, "]");
        if (!ip_addr_parse(host, &ip) || !ip_addr_equal(&ip, &request->server.ip))
            return false;
        request->uses_tls = scheme.len > 0 ? slice_is_ignoring_case(scheme, "https") : request->uses_tls;
        int port = evhttp_uri_get_port(uri);
        request->server.port = port > 0 ? (uint16_t)port : request->uses_tls ? 443 : 80;
        request->host = NULL;
    }
    request->path = resolve_path(call, uri);
    return true;
}

static void on_step(void *context)
{
    struct app_call *call = context;
    hang_up(call);
    if (!call->is_whole && !call->response.is_cut)
        end(call, call->response.status ? "the answer was cut short" : "the connection failed, or gave no HTTP answer");
    else if (call->response.status == STATUS_SWITCHING_PROTOCOLS)
        end(call, "it answered 101, though no upgrade was asked for");
    else if (!take_redirect(call))
        end(call, NULL);
    else if (call->request_count == MAX_REQUESTS)
        end(call, "stopped after 10 redirects");
    else
        send_request(call);
}

static void on_deadline(void *context)
{
    end(context, "no answer came in time");
}

struct app_call *app_call_start(struct event_base *loop, const struct app_request *request, app_answered_fn *done,
                                void *context)
{
    struct app_call *call = NEW(struct app_call);
    *call = (struct app_call){
        .loop = loop,
        .request = *request,
        .step = timer_new(loop, on_step, call),
        .deadline = timer_new(loop, on_deadline, call),
        .done = done,
        .context = context,
    };
    struct arena *arena = &call->arena;
    struct http2_header *headers = ARENA_NEW(arena, struct http2_header, request->headers.len);
    for (size_t i = 0; i < request->headers.len; i++)
        headers[i] = (struct http2_header){arena_dup(arena, slice_of_text(request->headers.items[i].name)),
                                           arena_dup(arena, slice_of_text(request->headers.items[i].value))};
    call->request.headers.items = headers;
    call->request.path = arena_dup(arena, slice_of_text(request->path));
    call->request.host = arena_dup(arena, slice_of_text(request->host));
    timer_start(call->deadline, request->timeout_ms);
    send_request(call);
    return call;
}
