#include "net/http2/connection.h"

#include "base/text.h"

#include <ctype.h>
#include <strings.h>

static const struct http2_stream_handler no_handler;

struct http2_stream *http2_stream_new(struct http2_connection *connection)
{
    struct http2_stream *stream = NEW(struct http2_stream);
    *stream = (struct http2_stream){.connection = connection, .is_in_session = true, .handler = &no_handler};
    list_append(&connection->streams, &stream->link);
    list_init(&stream->news_link);
    return stream;
}

static void forget_headers(struct http2_stream *stream)
{
    VECTOR_DONE(&stream->headers);
    arena_done(&stream->header_text);
}

static void stream_free(struct http2_stream *stream)
{
    list_remove(&stream->link);
    list_remove(&stream->news_link);
    for (size_t i = stream->output_index; i < stream->output.len; i++)
        blob_unref(stream->output.items[i]);
    VECTOR_DONE(&stream->output);
    forget_headers(stream);
    arena_done(&stream->arena);
    buffer_done(&stream->input);
    error_free(stream->failure);
    free(stream);
}

void http2_stream_use(struct http2_stream *stream)
{
    stream->is_used = true;
    http2_connection_count_user(stream->connection, +1);
}

void http2_stream_mark_news(struct http2_stream *stream)
{
    if (!list_is_linked(&stream->news_link))
        list_append(&stream->connection->streams_with_news, &stream->news_link);
    http2_connection_wake(stream->connection);
}

void http2_stream_leave_session(struct http2_stream *stream, struct error *error)
{
    stream->is_in_session = false;
    if (stream->failure)
        error_free(error);
    else
        stream->failure = error;
    http2_stream_mark_news(stream);
}

static void return_credit(struct http2_stream *stream)
{
    if (stream->is_paused || !stream->is_in_session || stream->uncredited_bytes == 0)
        return;
    nghttp2_session_consume_stream(stream->connection->session, stream->id, stream->uncredited_bytes);
    stream->uncredited_bytes = 0;
    http2_connection_wake(stream->connection);
}

static bool take_flag(bool *flag)
{
    bool was_set = *flag;
    *flag = false;
    return was_set;
}

static void tell_headers(struct http2_stream *stream)
{
    struct http2_connection *connection = stream->connection;
    if (!connection->options->is_server) {
        uint64_t status = 0;
        slice_parse_uint(slice_of_text(http2_stream_header(stream, ":status")), 999, &status);
        if (stream->handler->on_response)
            stream->handler->on_response(stream->context, (int)status);
    } else if (stream->is_in_session && connection->owner) { /* A request that is already reset costs nothing more. */
        http2_stream_use(stream);
        connection->options->on_request(connection->owner, stream);
    }
}

static void tell_data(struct http2_stream *stream)
{
    AUTO_BUFFER struct buffer data = stream->input;
    stream->input = (struct buffer){0};
    stream->uncredited_bytes += data.len;
    return_credit(stream);
    if (stream->handler->on_data)
        stream->handler->on_data(stream->context, buffer_slice(&data));
}

static void give_up(struct http2_stream *stream)
{
    stream->handler = &no_handler;
    if (take_flag(&stream->is_used))
        http2_connection_count_user(stream->connection, -1);
}

void http2_stream_tell(struct http2_stream *stream)
{
    const struct http2_stream_handler *handler = stream->handler;
    if (take_flag(&stream->news.headers)) {
        tell_headers(stream);
    } else if (stream->input.len > 0) {
        tell_data(stream);
    } else if (take_flag(&stream->news.peer_finished)) {
        if (handler->on_peer_finished)
            handler->on_peer_finished(stream->context);
    } else if (!stream->is_in_session) {
        give_up(stream);
        if (handler->on_closed)
            handler->on_closed(stream->context, stream->failure);
        stream_free(stream);
    } else if (take_flag(&stream->news.drained)) {
        if (handler->on_drained && stream->output_bytes == 0)
            handler->on_drained(stream->context);
    } else {
        list_remove(&stream->news_link);
    }
}

void http2_stream_attach(struct http2_stream *stream, const struct http2_stream_handler *handler, void *context)
{
    stream->handler = handler;
    stream->context = context;
}

void http2_stream_release(struct http2_stream *stream)
{
    if (!stream)
        return;
    struct http2_connection *connection = stream->connection;
    give_up(stream);
    forget_headers(stream); /* A peer that does not read could keep refused streams around. */
    http2_connection_wake(connection);
    if (!stream->is_in_session)
        return;
    if (!connection->options->is_server || !stream->finished)
        nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_CANCEL);
    else if (stream->sent_end)
        nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_NO_ERROR);
}

const char *http2_stream_header(const struct http2_stream *stream, const char *name)
{
    VECTOR_FOR_EACH (header, &stream->headers) {
        if (strcasecmp(header->name, name) == 0)
            return header->value;
    }
    return NULL;
}

const SSL *http2_stream_tls(const struct http2_stream *stream)
{
    return stream->connection->tls;
}

struct ip_port http2_stream_peer(const struct http2_stream *stream)
{
    return stream->connection->peer;
}

void http2_stream_convert_headers(struct http2_stream *stream, struct http2_headers headers, nghttp2_nv *out)
{
    for (size_t i = 0; i < headers.len; i++) {
        struct slice name = slice_of_text(headers.items[i].name), value = slice_of_text(headers.items[i].value);
        /* nghttp2 puts names in lower case, and keeps credentials out of its compression table. */
        out[i] = (nghttp2_nv){(uint8_t *)arena_dup(&stream->arena, name), (uint8_t *)arena_dup(&stream->arena, value),
                              name.len, value.len, NGHTTP2_NV_FLAG_NONE};
    }
}

void http2_stream_respond(struct http2_stream *stream, struct http2_headers headers, bool finish)
{
    stream->finished = finish;
    if (!stream->is_in_session)
        return;
    nghttp2_nv *converted = ARENA_NEW(&stream->arena, nghttp2_nv, headers.len);
    http2_stream_convert_headers(stream, headers, converted);
    nghttp2_data_provider body = http2_session_body_of(stream);
    nghttp2_session *session = stream->connection->session;
    if (nghttp2_submit_response(session, stream->id, converted, headers.len, finish ? NULL : &body) != 0)
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_INTERNAL_ERROR);
    http2_connection_wake(stream->connection);
}

static void resume_output(struct http2_stream *stream)
{
    if (!stream->is_in_session)
        return;
    nghttp2_session_resume_data(stream->connection->session, stream->id); /* Fails harmlessly if it was not waiting. */
    http2_connection_wake(stream->connection);
}

void http2_stream_send(struct http2_stream *stream, struct blob *data)
{
    size_t len = blob_slice(data).len;
    if (len == 0)
        return;
    if (stream->output_bytes == 0)
        resume_output(stream);
    VECTOR_PUSH(&stream->output, blob_ref(data));
    stream->output_bytes += len;
}

size_t http2_stream_take_output(struct http2_stream *stream, uint8_t *out, size_t room)
{
    size_t taken = 0;
    while (taken < room && stream->output_index < stream->output.len) {
        struct blob *first = stream->output.items[stream->output_index];
        struct slice rest = blob_slice(first);
        slice_skip(&rest, stream->output_offset);
        struct slice piece = slice_take_at_most(&rest, room - taken);
        memcpy(out + taken, piece.data, piece.len);
        taken += piece.len;
        stream->output_offset += piece.len;
        if (rest.len == 0) {
            blob_unref(first);
            stream->output_index++;
            stream->output_offset = 0;
        }
    }
    stream->output_bytes -= taken;

    size_t left = stream->output.len - stream->output_index;
    if (taken > 0 && left == 0) {
        VECTOR_DONE(&stream->output);
        stream->output_index = 0;
        stream->news.drained = true;
        http2_stream_mark_news(stream);
    } else if (stream->output_index > left) {
        memmove((void *)stream->output.items, (void *)&stream->output.items[stream->output_index],
                left * sizeof(struct blob *));
        stream->output.len = left;
        stream->output_index = 0;
    }
    return taken;
}

size_t http2_stream_queued_bytes(const struct http2_stream *stream)
{
    return stream->output_bytes;
}

void http2_stream_finish(struct http2_stream *stream, struct http2_headers trailers)
{
    if (trailers.len > 0) {
        stream->trailers = ARENA_NEW(&stream->arena, nghttp2_nv, trailers.len);
        stream->trailer_count = trailers.len;
        http2_stream_convert_headers(stream, trailers, stream->trailers);
    }
    stream->finished = true;
    resume_output(stream);
}

void http2_stream_set_paused(struct http2_stream *stream, bool paused)
{
    stream->is_paused = paused;
    return_credit(stream);
}

struct error *http2_header_check(const struct http2_header *header)
{
    AUTO_FREE char *name = xstrdup(header->name);
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (name[0] == ':' || !nghttp2_check_header_name((const uint8_t *)name, strlen(name)))
        return error_new(EINVAL, "\"%s\" is not a header name", header->name);
    struct slice value = slice_of_text(header->value);
    if (value.len > HTTP2_MAX_HEADER_BYTES / 2)
        return error_new(EINVAL, "the value of header %s is longer than %d bytes", name, HTTP2_MAX_HEADER_BYTES / 2);
    if (!nghttp2_check_header_value(value.data, value.len) || slice_trim(value).len != value.len)
        return error_new(EINVAL, "the value of header %s has a control character, or white space at one end", name);
    return NULL;
}
