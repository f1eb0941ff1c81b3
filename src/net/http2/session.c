#include "net/http2/connection.h"

enum {
    HEADER_OVERHEAD_BYTES = 32, /* RFC 9113 section 6.5.2. */
    /* Credit for the connection is returned at once, so only the streams' windows bound memory. */
    CONNECTION_WINDOW = 16 * MIB,
};

static struct http2_stream *stream_of(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static void end_header_block(struct http2_stream *stream)
{
    if (stream->connection->reading_headers != stream)
        return;
    stream->connection->reading_headers = NULL;
    timer_stop(stream->connection->header_deadline);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2_connection *connection = context;
    struct http2_stream *stream = stream_of(session, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        stream = http2_stream_new(connection);
        stream->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(session, stream->id, stream);
    }
    if (stream) {
        connection->reading_headers = stream;
        timer_start(connection->header_deadline, connection->options->header_timeout_ms);
    }
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_len,
                     const uint8_t *value, size_t value_len, uint8_t flags UNUSED, void *context UNUSED)
{
    struct http2_stream *stream = stream_of(session, frame->hd.stream_id);
    if (!stream)
        return 0;
    stream->header_bytes += name_len + value_len + HEADER_OVERHEAD_BYTES;
    if (stream->header_bytes > HTTP2_MAX_HEADER_BYTES) {
        http2_connection_note_violation(stream->connection);
        if (!stream->failure)
            stream->failure = error_new(EMSGSIZE, "the peer sent over %d bytes of headers", HTTP2_MAX_HEADER_BYTES);
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_ENHANCE_YOUR_CALM);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    VECTOR_PUSH(&stream->headers, (struct http2_header){arena_dup(&stream->header_text, slice_of(name, name_len)),
                                                        arena_dup(&stream->header_text, slice_of(value, value_len))});
    return 0;
}

static void receive_headers(struct http2_stream *stream)
{
    end_header_block(stream);
    if (stream->has_headers)
        return;
    const char *status = http2_stream_header(stream, ":status");
    if (status && status[0] == '1') {
        stream->headers.len = 0;
        return;
    }
    stream->has_headers = stream->news.headers = true;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *context UNUSED)
{
    struct http2_stream *stream = stream_of(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS)
        receive_headers(stream);
    else if (frame->hd.length > frame->data.padlen || (frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        http2_budget_note_data_received(&stream->connection->budget);
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        stream->peer_finished = stream->news.peer_finished = true;
    http2_stream_mark_news(stream);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags UNUSED, int32_t id, const uint8_t *data, size_t len,
                   void *context UNUSED)
{
    nghttp2_session_consume_connection(session, len);
    struct http2_stream *stream = stream_of(session, id);
    if (stream) {
        buffer_add(&stream->input, slice_of(data, len));
        http2_stream_mark_news(stream);
    }
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2_connection *connection = context;
    if (frame->hd.type == NGHTTP2_DATA)
        http2_budget_note_data_sent(&connection->budget);
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
        http2_connection_note_violation(connection);
    struct http2_stream *stream = stream_of(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA) ||
        !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    stream->sent_end = true;
    /* RFC 9113 section 8.1: the response is complete, and the rest of the request is not wanted. */
    if (!stream->is_used && !stream->peer_finished)
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *context UNUSED)
{
    struct http2_stream *stream = stream_of(session, id);
    if (!stream)
        return 0;
    end_header_block(stream);
    bool complete = code == NGHTTP2_NO_ERROR && stream->peer_finished &&
                    (stream->sent_end || !stream->connection->options->is_server);
    int cause = code == NGHTTP2_CANCEL ? ECANCELED : ECONNRESET;
    http2_stream_leave_session(
        stream, complete ? NULL : error_new(cause, "the stream was reset with %s", nghttp2_http2_strerror(code)));
    return 0;
}

static ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
                         nghttp2_data_source *source, void *context UNUSED)
{
    struct http2_stream *stream = source->ptr;
    size_t len = http2_stream_take_output(stream, out, room);
    if (stream->output_bytes > 0)
        return (ssize_t)len;
    if (!stream->finished)
        return len > 0 ? (ssize_t)len : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (stream->trailer_count > 0) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(session, id, stream->trailers, stream->trailer_count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)len;
}

nghttp2_data_provider http2_session_body_of(struct http2_stream *stream)
{
    return (nghttp2_data_provider){.source.ptr = stream, .read_callback = read_body};
}

static void submit_settings(nghttp2_session *session, const struct http2_connection_options *options)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, options->max_streams},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, options->stream_window},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP2_MAX_HEADER_BYTES},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}, /* Last, because only a client sends it. */
    };
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, ARRAY_LEN(settings) - options->is_server);
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

nghttp2_session *http2_session_new(struct http2_connection *connection)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(must_allocate(callbacks), on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);

    nghttp2_option *option = NULL;
    nghttp2_option_new(&option);
    nghttp2_option_set_no_auto_window_update(must_allocate(option), true);
    nghttp2_option_set_no_closed_streams(option, true);

    nghttp2_session *session = NULL;
    if (connection->options->is_server)
        nghttp2_session_server_new2(&session, callbacks, connection, option);
    else
        nghttp2_session_client_new2(&session, callbacks, connection, option);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    submit_settings(must_allocate(session), connection->options);
    return session;
}
