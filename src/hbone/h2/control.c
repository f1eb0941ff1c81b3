#include "hbone/h2/control.h"

static const struct h2_event nothing;

struct h2_event h2_fail(struct h2_session *session, enum h2_code code, const char *reason)
{
    session->failed = true;
    h2_queue_last_goaway(session, code);
    return (struct h2_event){.type = H2_EVENT_FAILED, .code = code, .reason = reason};
}

void h2_spend(struct h2_session *session)
{
    if (session->budget > 0)
        session->budget--;
}

void h2_count_echo(struct h2_session *session)
{
    if (++session->echoes > H2_FREE_ECHOES)
        h2_spend(session);
}

struct h2_event h2_lose_stream(struct h2_session *session, struct h2_stream *stream, uint32_t code)
{
    h2_remove_stream(session, stream);
    return (struct h2_event){.type = H2_EVENT_RESET, .stream = stream, .code = code};
}

struct h2_event h2_reset_stream(struct h2_session *session, struct h2_stream *stream, enum h2_code code)
{
    h2_spend(session);
    h2_queue_reset(session, stream->id, code);
    return h2_lose_stream(session, stream, code);
}

static struct h2_event receive_request(struct h2_session *session, uint32_t stream_id, const struct h2_headers *headers)
{
    session->highest_id = stream_id;
    bool valid = h2_headers_are_request(headers);
    if (valid && stream_id <= session->last_id && session->streams.len < session->limits.streams)
        return (struct h2_event){.type = H2_EVENT_REQUEST, .end = session->reader.block_ends_stream};
    h2_spend(session);
    h2_queue_reset(session, stream_id, valid ? H2_REFUSED_STREAM : H2_PROTOCOL_ERROR);
    return nothing;
}

static struct h2_event receive_response(struct h2_session *session, struct h2_stream *stream,
                                        const struct h2_headers *headers)
{
    unsigned status = h2_headers_status(headers);
    bool end = session->reader.block_ends_stream, interim = status < 200;
    /* RFC 9113 section 8.5: a connected stream has no trailers. */
    if (!session->is_client || stream->answered || status == 0 || (interim && end))
        return h2_reset_stream(session, stream, H2_PROTOCOL_ERROR);
    if (interim) {
        h2_spend(session);
        return nothing;
    }
    stream->answered = true;
    stream->received_end = end;
    return (struct h2_event){.type = H2_EVENT_RESPONSE, .stream = stream, .code = status, .end = end};
}

static struct h2_event receive_block(struct h2_session *session, struct slice block, struct h2_headers *headers)
{
    struct h2_reader *reader = &session->reader;
    uint32_t stream_id = reader->block_stream_id;
    reader->block_stream_id = 0;
    /* Even a block that nobody wants changes the peer's table. */
    enum h2_code code = h2_headers_decode(&reader->table, block, headers);
    buffer_done(&reader->block);
    if (code != H2_NO_ERROR)
        return h2_fail(session, code, code == H2_ENHANCE_YOUR_CALM ? "oversized headers" : "undecodable headers");
    if (h2_is_idle(session, stream_id))
        return receive_request(session, stream_id, headers);
    struct h2_stream *stream = h2_find_stream(session, stream_id);
    if (stream)
        return receive_response(session, stream, headers);
    if (!session->is_client) /* A client gets here by cancelling a request. */
        h2_spend(session);
    return nothing;
}

static struct h2_event receive_fragment(struct h2_session *session, struct slice fragment, struct h2_headers *headers)
{
    struct h2_reader *reader = &session->reader;
    bool last = reader->frame.flags & H2_FLAG_END_HEADERS;
    if (last && reader->block.len == 0)
        return receive_block(session, fragment, headers);
    buffer_add(&reader->block, fragment);
    if (last)
        return receive_block(session, buffer_slice(&reader->block), headers);
    if (fragment.len == 0) /* The limit on a block's size bounds the others. */
        h2_spend(session);
    return nothing;
}

static struct h2_event receive_headers(struct h2_session *session, struct slice payload, struct h2_headers *headers)
{
    struct h2_reader *reader = &session->reader;
    uint8_t padding = 0;
    if (((reader->frame.flags & H2_FLAG_PADDED) && !slice_take_u8(&payload, &padding)) ||
        ((reader->frame.flags & H2_FLAG_PRIORITY) && !slice_skip(&payload, H2_PRIORITY_LEN)) || padding > payload.len)
        return h2_fail(session, H2_PROTOCOL_ERROR, "a malformed HEADERS frame");
    reader->block_stream_id = reader->frame.stream_id;
    reader->block_ends_stream = reader->frame.flags & H2_FLAG_END_STREAM;
    return receive_fragment(session, slice_take_at_most(&payload, payload.len - padding), headers);
}

static bool widen(int32_t *window, int64_t change)
{
    int64_t sum = *window + change;
    if (sum > H2_MAX_WINDOW || sum < -(int64_t)H2_MAX_WINDOW)
        return false;
    *window = (int32_t)sum;
    return true;
}

/* RFC 9113 section 6.9.2: the change applies to open streams too, and can leave a window negative. */
static bool set_initial_window(struct h2_session *session, uint32_t value)
{
    if (value > H2_MAX_WINDOW)
        return false;
    VECTOR_FOR_EACH (stream, &session->streams) {
        if (!widen(&(*stream)->send_window, (int64_t)value - session->peer.stream_window))
            return false;
    }
    session->peer.stream_window = value;
    return true;
}

static struct h2_event receive_settings(struct h2_session *session, struct slice payload)
{
    h2_spend(session);
    if (session->reader.frame.flags & H2_FLAG_ACK)
        return nothing;
    if (!session->greeted)
        session->peer.streams = UINT32_MAX;
    session->greeted = true;
    uint16_t name;
    for (uint32_t value; slice_take_be16(&payload, &name) && slice_take_be32(&payload, &value);) {
        if (name == H2_SETTING_ENABLE_PUSH && value > (session->is_client ? 0 : 1))
            return h2_fail(session, H2_PROTOCOL_ERROR, "a bad SETTINGS_ENABLE_PUSH");
        if (name == H2_SETTING_INITIAL_WINDOW_SIZE && !set_initial_window(session, value))
            return h2_fail(session, H2_FLOW_CONTROL_ERROR, "a bad SETTINGS_INITIAL_WINDOW_SIZE");
        if (name == H2_SETTING_MAX_FRAME_SIZE && (value < H2_DEFAULT_FRAME_SIZE || value > H2_MAX_FRAME_SIZE))
            return h2_fail(session, H2_PROTOCOL_ERROR, "a bad SETTINGS_MAX_FRAME_SIZE");
        if (name == H2_SETTING_MAX_FRAME_SIZE)
            session->peer.frame_size = value;
        if (name == H2_SETTING_MAX_CONCURRENT_STREAMS)
            session->peer.streams = value;
    }
    h2_queue_frame(session, (struct h2_frame){.type = H2_SETTINGS, .flags = H2_FLAG_ACK}, (struct slice){0});
    return (struct h2_event){.type = H2_EVENT_WINDOW};
}

static struct h2_event receive_window_update(struct h2_session *session, struct slice payload)
{
    uint32_t stream_id = session->reader.frame.stream_id, increment = 0;
    h2_take_u31(&payload, &increment);
    h2_count_echo(session);
    struct h2_stream *stream = h2_find_stream(session, stream_id);
    if (stream_id != 0 && !stream)
        return nothing;
    int32_t *window = stream ? &stream->send_window : &session->send_window;
    bool was_shut = *window <= 0;
    if (increment == 0 || !widen(window, increment)) {
        enum h2_code code = increment == 0 ? H2_PROTOCOL_ERROR : H2_FLOW_CONTROL_ERROR;
        return stream ? h2_reset_stream(session, stream, code) : h2_fail(session, code, "a bad WINDOW_UPDATE");
    }
    return was_shut && *window > 0 ? (struct h2_event){.type = H2_EVENT_WINDOW, .stream = stream} : nothing;
}

static struct h2_event receive_reset(struct h2_session *session, struct slice payload)
{
    uint32_t code = 0;
    slice_take_be32(&payload, &code);
    struct h2_stream *stream = h2_find_stream(session, session->reader.frame.stream_id);
    if (!stream) {
        h2_count_echo(session);
        return nothing;
    }
    /* Applications may reset connections as often as they like, but a request that is taken back is wasted work. */
    if (!session->is_client && !stream->answered)
        h2_spend(session);
    return h2_lose_stream(session, stream, code);
}

static struct h2_event receive_ping(struct h2_session *session, struct slice payload)
{
    h2_spend(session);
    if (!(session->reader.frame.flags & H2_FLAG_ACK))
        h2_queue_frame(session, (struct h2_frame){.type = H2_PING, .flags = H2_FLAG_ACK}, payload);
    else if (session->warned_of_goaway && !session->going_away && slice_is(payload, H2_GOAWAY_PING))
        h2_queue_last_goaway(session, H2_NO_ERROR);
    return nothing;
}

static struct h2_event receive_goaway(struct h2_session *session, struct slice payload)
{
    uint32_t last_id = 0;
    h2_take_u31(&payload, &last_id);
    h2_spend(session);
    session->going_away = true;
    if (session->is_client && last_id < session->last_id)
        session->last_id = last_id;
    return nothing;
}

struct h2_event h2_receive_control(struct h2_session *session, struct slice payload, struct h2_headers *headers)
{
    switch (session->reader.frame.type) {
    case H2_HEADERS:
        return receive_headers(session, payload, headers);
    case H2_CONTINUATION:
        return receive_fragment(session, payload, headers);
    case H2_SETTINGS:
        return receive_settings(session, payload);
    case H2_WINDOW_UPDATE:
        return receive_window_update(session, payload);
    case H2_RST_STREAM:
        return receive_reset(session, payload);
    case H2_PING:
        return receive_ping(session, payload);
    case H2_GOAWAY:
        return receive_goaway(session, payload);
    default: /* PRIORITY and extensions. */
        h2_spend(session);
        return nothing;
    }
}
