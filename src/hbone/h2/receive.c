#include "hbone/h2/receive.h"

#include "hbone/h2/control.h"

enum {
    MAX_SETTINGS_LEN = 64 * H2_SETTING_LEN,
    GOAWAY_FIXED_LEN = 8,
    /* Replies that a peer has caused and does not read. A burst of 1,000 requests queues 400 KiB. */
    MAX_QUEUED_CONTROL = 2 * MIB,
};

static const struct h2_event nothing;

static void earn(struct h2_session *session)
{
    if (session->budget < H2_FULL_BUDGET)
        session->budget++;
}

static struct h2_event check_budgets(struct h2_session *session)
{
    if (session->budget == 0)
        return h2_fail(session, H2_ENHANCE_YOUR_CALM, "a flood of frames that carry no data");
    if (session->control.len > MAX_QUEUED_CONTROL)
        return h2_fail(session, H2_ENHANCE_YOUR_CALM, "frames whose replies it does not read");
    return nothing;
}

/* How much of the payload matters. The rest, which may be a megabyte, is skipped as it arrives. */
static size_t bytes_to_keep(const struct h2_frame *frame)
{
    if (frame->type == H2_GOAWAY)
        return GOAWAY_FIXED_LEN;
    return frame->type > H2_CONTINUATION ? 0 : frame->len;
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
    struct h2_event event = h2_receive_control(session, payload, headers);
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
            return h2_fail(session, H2_PROTOCOL_ERROR, "more padding than fits its frame");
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
        return h2_fail(session, H2_FLOW_CONTROL_ERROR, "more data than the connection's window");
    struct h2_stream *stream = h2_find_stream(session, reader->frame.stream_id);
    if (reader->frame.len > reader->needs_pad_length)
        earn(session);
    else if (!(reader->frame.flags & H2_FLAG_END_STREAM))
        h2_spend(session);
    else if (!stream)
        h2_count_echo(session);

    if (stream && stream->received_end)
        return h2_reset_stream(session, stream, H2_STREAM_CLOSED);
    if (stream && session->is_client && !stream->answered)
        return h2_reset_stream(session, stream, H2_PROTOCOL_ERROR);
    if (stream && reader->frame.len > stream->inflow.window)
        return h2_reset_stream(session, stream, H2_FLOW_CONTROL_ERROR);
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
        return !h2_is_idle(session, frame->stream_id);
    case H2_WINDOW_UPDATE:
        return frame->stream_id == 0 || !h2_is_idle(session, frame->stream_id);
    case H2_HEADERS:
        return session->is_client ? !h2_is_idle(session, frame->stream_id) : frame->stream_id % 2 == 1;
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
        return h2_fail(session, H2_PROTOCOL_ERROR, "a frame that is out of place");
    if (frame->len > session->limits.frame_size || !has_valid_length(frame))
        return h2_fail(session, H2_FRAME_SIZE_ERROR, "a frame of the wrong size");
    if ((frame->type == H2_HEADERS || frame->type == H2_CONTINUATION) &&
        reader->block.len + frame->len > H2_MAX_HEADER_BYTES)
        return h2_fail(session, H2_ENHANCE_YOUR_CALM, "oversized headers");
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
        return h2_fail(session, H2_PROTOCOL_ERROR, "something other than HTTP/2");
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
            return h2_lose_stream(session, newest, H2_REFUSED_STREAM);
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
