#include "hbone/h2/receive.h"

enum {
    MAX_SETTINGS_LEN = 64 * H2_SETTING_LEN,
    GOAWAY_FIXED_LEN = 8,
    /* Replies that a peer has caused and does not read. A burst of 1,000 requests queues 400 KiB. */
    MAX_QUEUED_CONTROL = 2 * MIB,
};

static const struct h2_event nothing;

static struct h2_event fail(struct h2_session *session, enum h2_code code, const char *reason)
{
    session->failed = true;
    h2_queue_last_goaway(session, code);
    return (struct h2_event){.type = H2_EVENT_FAILED, .code = code, .reason = reason};
}

/* Every frame that makes work and moves no data is paid for. check_budgets ends a session that has run out. */
static void spend(struct h2_session *session)
{
    if (session->budget > 0)
        session->budget--;
}

/* For a frame that may answer something of ours, which a peer is free to do in many small steps. */
static void count_echo(struct h2_session *session)
{
    if (++session->echoes > H2_FREE_ECHOES)
        spend(session);
}

static void earn(struct h2_session *session)
{
    if (session->budget < H2_FULL_BUDGET)
        session->budget++;
}

static struct h2_event check_budgets(struct h2_session *session)
{
    if (session->budget == 0)
        return fail(session, H2_ENHANCE_YOUR_CALM, "a flood of frames that carry no data");
    if (session->control.len > MAX_QUEUED_CONTROL)
        return fail(session, H2_ENHANCE_YOUR_CALM, "frames whose replies it does not read");
    return nothing;
}

static struct h2_event lose_stream(struct h2_session *session, struct h2_stream *stream, uint32_t code)
{
    h2_remove_stream(session, stream);
    return (struct h2_event){.type = H2_EVENT_RESET, .stream = stream, .code = code};
}

static struct h2_event reset_stream(struct h2_session *session, struct h2_stream *stream, enum h2_code code)
{
    spend(session);
    h2_queue_reset(session, stream->id, code);
    return lose_stream(session, stream, code);
}

/* Only clients open streams, so even IDs are idle for ever. */
static bool is_idle(const struct h2_session *session, uint32_t stream_id)
{
    return stream_id % 2 == 0 || stream_id > session->highest_id;
}

static struct h2_event receive_request(struct h2_session *session, uint32_t stream_id, const struct h2_headers *headers)
{
    session->highest_id = stream_id;
    bool valid = h2_headers_are_request(headers);
    if (valid && stream_id <= session->last_id && session->streams.len < session->limits.streams)
        return (struct h2_event){.type = H2_EVENT_REQUEST, .end = session->reader.block_ends_stream};
    spend(session);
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
        return reset_stream(session, stream, H2_PROTOCOL_ERROR);
    if (interim) {
        spend(session);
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
        return fail(session, code, code == H2_ENHANCE_YOUR_CALM ? "oversized headers" : "undecodable headers");
    if (is_idle(session, stream_id))
        return receive_request(session, stream_id, headers);
    struct h2_stream *stream = h2_find_stream(session, stream_id);
    if (stream)
        return receive_response(session, stream, headers);
    if (!session->is_client) /* A client gets here by cancelling a request. */
        spend(session);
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
        spend(session);
    return nothing;
}

static struct h2_event receive_headers(struct h2_session *session, struct slice payload, struct h2_headers *headers)
{
    struct h2_reader *reader = &session->reader;
    uint8_t padding = 0;
    if (((reader->frame.flags & H2_FLAG_PADDED) && !slice_take_u8(&payload, &padding)) ||
        ((reader->frame.flags & H2_FLAG_PRIORITY) && !slice_skip(&payload, H2_PRIORITY_LEN)) || padding > payload.len)
        return fail(session, H2_PROTOCOL_ERROR, "a malformed HEADERS frame");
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
    spend(session);
    if (session->reader.frame.flags & H2_FLAG_ACK)
        return nothing;
    if (!session->greeted)
        session->peer.streams = UINT32_MAX;
    session->greeted = true;
    uint16_t name;
    for (uint32_t value; slice_take_be16(&payload, &name) && slice_take_be32(&payload, &value);) {
        if (name == H2_SETTING_ENABLE_PUSH && value > (session->is_client ? 0 : 1))
            return fail(session, H2_PROTOCOL_ERROR, "a bad SETTINGS_ENABLE_PUSH");
        if (name == H2_SETTING_INITIAL_WINDOW_SIZE && !set_initial_window(session, value))
            return fail(session, H2_FLOW_CONTROL_ERROR, "a bad SETTINGS_INITIAL_WINDOW_SIZE");
        if (name == H2_SETTING_MAX_FRAME_SIZE && (value < H2_DEFAULT_FRAME_SIZE || value > H2_MAX_FRAME_SIZE))
            return fail(session, H2_PROTOCOL_ERROR, "a bad SETTINGS_MAX_FRAME_SIZE");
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
    count_echo(session);
    struct h2_stream *stream = h2_find_stream(session, stream_id);
    if (stream_id != 0 && !stream)
        return nothing;
    int32_t *window = stream ? &stream->send_window : &session->send_window;
    bool was_shut = *window <= 0;
    if (increment == 0 || !widen(window, increment)) {
        enum h2_code code = increment == 0 ? H2_PROTOCOL_ERROR : H2_FLOW_CONTROL_ERROR;
        return stream ? reset_stream(session, stream, code) : fail(session, code, "a bad WINDOW_UPDATE");
    }
    return was_shut && *window > 0 ? (struct h2_event){.type = H2_EVENT_WINDOW, .stream = stream} : nothing;
}

static struct h2_event receive_reset(struct h2_session *session, struct slice payload)
{
    uint32_t code = 0;
    slice_take_be32(&payload, &code);
    struct h2_stream *stream = h2_find_stream(session, session->reader.frame.stream_id);
    if (!stream) {
        count_echo(session);
        return nothing;
    }
    /* Applications may reset connections as often as they like, but a request that is taken back is wasted work. */
    if (!session->is_client && !stream->answered)
        spend(session);
    return lose_stream(session, stream, code);
}

static struct h2_event receive_ping(struct h2_session *session, struct slice payload)
{
    spend(session);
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
    spend(session);
    session->going_away = true;
    if (session->is_client && last_id < session->last_id)
        session->last_id = last_id;
    return nothing;
}

static struct h2_event receive_control(struct h2_session *session, struct slice payload, struct h2_headers *headers)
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
        spend(session);
        return nothing;
    }
}

/* How much of the payload matters. The rest, which may be a megabyte, is skipped as it arrives. */
static size_t bytes_to_keep(const struct h2_frame *frame)
{
    return frame->type == H2_GOAWAY ? GOAWAY_FIXED_LEN : frame->type > H2_CONTINUATION ? 0 : frame->len;
}

static struct h2_event read_control(struct h2_session *session, struct slice *in, struct h2_headers *headers)
{
    struct h2_reader *reader = &session->reader;
    struct slice payload = slice_take_at_most(in, reader->left);
    reader->left -= (uint32_t)payload.len;
    if (payload.len < reader->frame.len) {
        buffer_add(&reader->payload, slice_take_at_most(&payload, bytes_to_keep(&reader->frame) - reader->payload.len));
        payload = buffer_slice(&reader->payload);
    }
    if (reader->left > 0)
        return nothing;
    reader->phase = H2_READING_HEADER;
    struct h2_event event = receive_control(session, payload, headers);
    buffer_done(&reader->payload);
    /* An unfinished header block is no sign of life, which puts a time limit on it. */
    if (reader->block_stream_id == 0)
        session->silent_ticks = 0;
    return event;
}

static struct h2_event read_data(struct h2_session *session, struct slice *in)
{
    struct h2_reader *reader = &session->reader;
    size_t before = in->len;
    if (reader->needs_pad_length) {
        if (!slice_take_u8(in, &reader->padding))
            return nothing;
        reader->needs_pad_length = false;
        if (reader->padding > --reader->left)
            return fail(session, H2_PROTOCOL_ERROR, "more padding than fits its frame");
    }
    struct slice data = slice_take_at_most(in, reader->left - min_size(reader->padding, reader->left));
    reader->left -= (uint32_t)data.len;
    if (reader->left <= reader->padding)
        reader->left -= (uint32_t)slice_take_at_most(in, reader->left).len;
    if (reader->left == 0)
        reader->phase = H2_READING_HEADER;
    session->silent_ticks = 0;

    /* Windows shrink as bytes arrive, so credit can be earned within one large frame. */
    size_t used = before - in->len;
    session->inflow.window -= (uint32_t)used;
    struct h2_stream *stream = h2_find_stream(session, reader->frame.stream_id);
    if (!stream) {
        h2_credit_session(session, used);
        return nothing;
    }
    stream->inflow.window -= (uint32_t)used;
    if (used > data.len) {
        h2_credit_session(session, used - data.len);
        h2_credit_stream(session, stream, used - data.len);
    }
    stream->received_end = reader->left == 0 && (reader->frame.flags & H2_FLAG_END_STREAM);
    if (data.len == 0 && !stream->received_end)
        return nothing;
    return (struct h2_event){.type = H2_EVENT_DATA, .stream = stream, .data = data, .end = stream->received_end};
}

static struct h2_event begin_data(struct h2_session *session)
{
    struct h2_reader *reader = &session->reader;
    reader->needs_pad_length = reader->frame.flags & H2_FLAG_PADDED;
    reader->padding = 0;
    if (reader->frame.len > session->inflow.window)
        return fail(session, H2_FLOW_CONTROL_ERROR, "more data than the connection's window");
    struct h2_stream *stream = h2_find_stream(session, reader->frame.stream_id);
    if (reader->frame.len > reader->needs_pad_length)
        earn(session);
    else if (!(reader->frame.flags & H2_FLAG_END_STREAM))
        spend(session);
    else if (!stream)
        count_echo(session);

    if (stream && stream->received_end)
        return reset_stream(session, stream, H2_STREAM_CLOSED);
    if (stream && session->is_client && !stream->answered)
        return reset_stream(session, stream, H2_PROTOCOL_ERROR);
    if (stream && reader->frame.len > stream->inflow.window)
        return reset_stream(session, stream, H2_FLOW_CONTROL_ERROR);
    return nothing;
}

static bool has_valid_length(const struct h2_frame *frame)
{
    switch (frame->type) {
    case H2_DATA:
        return frame->len > 0 || !(frame->flags & H2_FLAG_PADDED);
    case H2_PRIORITY:
        return frame->len == H2_PRIORITY_LEN;
    case H2_RST_STREAM:
    case H2_WINDOW_UPDATE:
        return frame->len == 4;
    case H2_SETTINGS:
        return frame->len % H2_SETTING_LEN == 0 && frame->len <= (frame->flags & H2_FLAG_ACK ? 0 : MAX_SETTINGS_LEN);
    case H2_PING:
        return frame->len == H2_PING_LEN;
    case H2_GOAWAY:
        return frame->len >= GOAWAY_FIXED_LEN;
    default:
        return true;
    }
}

static bool is_in_place(const struct h2_session *session, const struct h2_frame *frame)
{
    if (!session->greeted && (frame->type != H2_SETTINGS || (frame->flags & H2_FLAG_ACK)))
        return false;
    if (session->reader.block_stream_id != 0)
        return frame->type == H2_CONTINUATION && frame->stream_id == session->reader.block_stream_id;
    switch (frame->type) {
    case H2_DATA:
    case H2_RST_STREAM:
        return !is_idle(session, frame->stream_id);
    case H2_WINDOW_UPDATE:
        return frame->stream_id == 0 || !is_idle(session, frame->stream_id);
    case H2_HEADERS:
        return session->is_client ? !is_idle(session, frame->stream_id) : frame->stream_id % 2 == 1;
    case H2_PRIORITY:
        return frame->stream_id != 0;
    case H2_SETTINGS:
    case H2_PING:
    case H2_GOAWAY:
        return frame->stream_id == 0;
    case H2_PUSH_PROMISE:
    case H2_CONTINUATION:
        return false;
    default:
        return true;
    }
}

static struct h2_event read_header(struct h2_session *session, struct slice *in)
{
    struct h2_reader *reader = &session->reader;
    struct slice piece = slice_take_at_most(in, H2_FRAME_HEADER_LEN - reader->gathered);
    memcpy(reader->header + reader->gathered, piece.data, piece.len);
    reader->gathered += piece.len;
    struct h2_frame *frame = &reader->frame;
    if (!h2_frame_parse(slice_of(reader->header, reader->gathered), frame))
        return nothing;
    reader->gathered = 0;
    reader->left = frame->len;
    reader->phase = H2_READING_PAYLOAD;

    if (!is_in_place(session, frame))
        return fail(session, H2_PROTOCOL_ERROR, "a frame that is out of place");
    if (frame->len > session->limits.frame_size || !has_valid_length(frame))
        return fail(session, H2_FRAME_SIZE_ERROR, "a frame of the wrong size");
    if ((frame->type == H2_HEADERS || frame->type == H2_CONTINUATION) &&
        reader->block.len + frame->len > H2_MAX_HEADER_BYTES)
        return fail(session, H2_ENHANCE_YOUR_CALM, "oversized headers");
    struct h2_event event = check_budgets(session);
    return event.type == H2_EVENT_NONE && frame->type == H2_DATA ? begin_data(session) : event;
}

static struct h2_event read_preface(struct h2_session *session, struct slice *in)
{
    struct h2_reader *reader = &session->reader;
    struct slice expected = SLICE_LITERAL(H2_PREFACE);
    slice_skip(&expected, reader->gathered);
    struct slice piece = slice_take_at_most(in, expected.len);
    if (!slice_equal(piece, slice_take_at_most(&expected, piece.len)))
        return fail(session, H2_PROTOCOL_ERROR, "something other than HTTP/2");
    reader->gathered = expected.len == 0 ? 0 : reader->gathered + piece.len;
    if (expected.len == 0)
        reader->phase = H2_READING_HEADER;
    return nothing;
}

struct h2_event h2_receive(struct h2_session *session, struct slice *in, struct h2_headers *headers)
{
    struct h2_reader *reader = &session->reader;
    struct h2_event event = nothing;
    while (event.type == H2_EVENT_NONE && !session->failed) {
        struct h2_stream *newest = session->streams.len > 0 ? session->streams.items[session->streams.len - 1] : NULL;
        if (session->going_away && newest && newest->id > session->last_id)
            return lose_stream(session, newest, H2_REFUSED_STREAM);
        if (in->len == 0 && (reader->phase != H2_READING_PAYLOAD || reader->left > 0))
            break;
        if (reader->phase == H2_READING_PREFACE)
            event = read_preface(session, in);
        else if (reader->phase == H2_READING_HEADER)
            event = read_header(session, in);
        else
            event = reader->frame.type == H2_DATA ? read_data(session, in) : read_control(session, in, headers);
    }
    return event;
}
