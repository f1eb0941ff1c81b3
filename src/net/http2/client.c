#include "net/http2/client.h"

#include "base/clock.h"
#include "net/http2/connection.h"
#include "net/socket.h"
#include "net/tls/dial.h"

enum {
    STREAM_WINDOW = 4 * MIB,
    HEADER_TIMEOUT_MS = SECONDS(10),
    DEFAULT_CONNECT_TIMEOUT_MS = SECONDS(5),
    DEFAULT_PING_AFTER_MS = SECONDS(30),
};

struct http2_client {
    struct event_base *loop;
    struct arena arena;
    struct tls_target target;
    struct ip_addr plaintext_from;
    struct buffer identity;
    struct http2_connection_options connection_options;
    char *authority;
    struct list channels;
    struct channel *current; /* The others are retired. */
};

struct channel {
    struct list link;
    struct http2_client *client;
    struct tls_dial *dial;
    struct http2_connection *connection;
};

static void channel_free(void *context)
{
    struct channel *channel = context;
    if (channel->client->current == channel)
        channel->client->current = NULL;
    list_remove(&channel->link);
    tls_dial_cancel(channel->dial);
    free(channel);
}

/* RFC 9113 section 3.2. A server that knows nothing of ALPN completes the handshake all the same. */
static bool agreed_on_http2(const SSL *tls)
{
    const uint8_t *protocol;
    unsigned len;
    SSL_get0_alpn_selected(tls, &protocol, &len);
    return slice_is(slice_of(protocol, len), "h2");
}

static void on_dialled(void *context, const struct error *error, SSL *tls)
{
    struct channel *channel = context;
    channel->dial = NULL;
    if (!tls) {
        http2_connection_fail(channel->connection, error_new(error->code, "%s", error->text));
    } else if (agreed_on_http2(tls)) {
        http2_connection_start(channel->connection, tls);
    } else {
        SSL_free(tls);
        http2_connection_fail(channel->connection,
                              error_new(EPROTO, "%s does not speak HTTP/2", channel->client->authority));
    }
}

static void dial_plaintext(const struct http2_client *client, struct http2_connection *connection)
{
    struct ip_port server;
    int fd = -1;
    struct error *error = ip_port_parse(slice_of_text(client->authority), &server)
                              ? connect_tcp(&client->plaintext_from, &server, &fd)
                              : error_new(EINVAL, "%s is not an address", client->authority);
    if (error)
        http2_connection_fail(connection, error);
    else
        http2_connection_start_on(connection, fd);
}

static struct http2_connection *usable_connection(struct http2_client *client)
{
    if (client->current) {
        struct http2_connection *connection = client->current->connection;
        if (!connection->failure && nghttp2_session_check_request_allowed(connection->session))
            return connection;
        http2_client_retire_connection(client);
    }
    struct channel *channel = NEW(struct channel);
    *channel = (struct channel){
        .client = client,
        .connection = http2_connection_new(client->loop, &client->connection_options, channel),
    };
    if (client->plaintext_from.len > 0)
        dial_plaintext(client, channel->connection);
    else
        channel->dial = tls_dial_start(client->loop, &client->target, on_dialled, channel);
    list_append(&client->channels, &channel->link);
    client->current = channel;
    return channel->connection;
}

static const char *copy_if_set(struct arena *arena, const char *text)
{
    return text_is_empty(text) ? NULL : arena_dup(arena, slice_of_text(text));
}

struct http2_client *http2_client_new(struct event_base *loop, const struct http2_client_options *options)
{
    struct http2_client *client = NEW(struct http2_client);
    struct arena *arena = &client->arena;
    client->loop = loop;
    client->plaintext_from = options->plaintext_from;
    client->target = (struct tls_target){
        .host = arena_dup(arena, slice_of_text(options->host)),
        .port = options->port,
        .expected_host = copy_if_set(arena, options->expected_host),
        .roots_file = copy_if_set(arena, options->roots_file),
        .roots_pem = copy_if_set(arena, options->roots_pem),
        .trusts_anyone = options->trusts_anyone,
        .proxy = {copy_if_set(arena, options->proxy.host), options->proxy.port,
                  copy_if_set(arena, options->proxy.authorization)},
        .timeout_ms = options->connect_timeout_ms ? options->connect_timeout_ms : DEFAULT_CONNECT_TIMEOUT_MS,
    };
    client->connection_options = (struct http2_connection_options){
        .stream_window = STREAM_WINDOW,
        .header_timeout_ms = HEADER_TIMEOUT_MS,
        .ping_after_ms = options->ping_after_ms ? options->ping_after_ms : DEFAULT_PING_AFTER_MS,
        .on_closed = channel_free,
    };
    client->authority = host_port_join(client->target.host, options->port);
    list_init(&client->channels);
    return client;
}

void http2_client_free(struct http2_client *client)
{
    if (!client)
        return;
    LIST_FOR_EACH (struct channel, channel, &client->channels, link) {
        http2_connection_close(channel->connection);
        channel_free(channel);
    }
    buffer_wipe(&client->identity);
    free(client->authority);
    arena_wipe(&client->arena); /* It may hold a proxy's password. */
    free(client);
}

void http2_client_retire_connection(struct http2_client *client)
{
    if (client->current)
        http2_connection_retire(TAKE_PTR(client->current)->connection);
}

void http2_client_set_identity(struct http2_client *client, struct slice pem)
{
    if (slice_equal(pem, buffer_slice(&client->identity)))
        return;
    buffer_wipe(&client->identity);
    buffer_add(&client->identity, pem);
    client->target.identity_pem = text_or(buffer_text(&client->identity), NULL);
    http2_client_retire_connection(client);
}

struct event_base *http2_client_loop(const struct http2_client *client)
{
    return client->loop;
}

struct http2_stream *http2_client_request(struct http2_client *client, const struct http2_request *request,
                                          const struct http2_stream_handler *handler, void *context)
{
    struct http2_connection *connection = usable_connection(client);
    struct http2_stream *stream = http2_stream_new(connection);
    http2_stream_use(stream);
    http2_stream_attach(stream, handler, context);
    stream->finished = !request->has_body;

    struct http2_headers pseudo =
        HTTP2_HEADERS({":method", request->method}, {":scheme", client->plaintext_from.len > 0 ? "http" : "https"},
                      {":authority", client->authority}, {":path", request->path});
    size_t count = pseudo.len + request->headers.len;
    nghttp2_nv *headers = ARENA_NEW(&stream->arena, nghttp2_nv, count);
    http2_stream_convert_headers(stream, pseudo, headers);
    http2_stream_convert_headers(stream, request->headers, &headers[pseudo.len]);
    nghttp2_data_provider body = http2_session_body_of(stream);
    stream->id =
        nghttp2_submit_request(connection->session, NULL, headers, count, request->has_body ? &body : NULL, stream);
    if (stream->id < 0)
        http2_stream_leave_session(stream, error_new(EPROTO, "HTTP/2: %s", nghttp2_strerror(stream->id)));
    http2_connection_wake(connection);
    return stream;
}
