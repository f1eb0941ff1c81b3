#include "hbone/h2/session.h"

enum {
    TICKS_TO_PING = 2, /* The first tick only begins a whole interval of silence. */
    TICKS_TO_GIVE_UP = TICKS_TO_PING + 2,
};

void h2_queue_frame(struct h2_session *session, struct h2_frame frame, struct slice payload)
{
    frame.len = (uint32_t)payload.len;
    h2_frame_add(&session->control, frame);
    buffer_add(&session->control, payload);
}

static void queue_number(struct h2_session *session, enum h2_frame_type type, uint32_t stream_id, uint32_t number)
{
    h2_frame_add(&session->control, (struct h2_frame){.len = 4, .type = type, .stream_id = stream_id});
    buffer_add_be(&session->control, 4, number);
}

void h2_queue_reset(struct h2_session *session, uint32_t stream_id, enum h2_code code)
{
    queue_number(session, H2_RST_STREAM, stream_id, code);
}

static void queue_goaway(struct h2_session *session, uint32_t last_id, enum h2_code code)
{
    h2_frame_add(&session->control, (struct h2_frame){.len = 8, .type = H2_GOAWAY});
    buffer_add_be(&session->control, 4, last_id);
    buffer_add_be(&session->control, 4, code);
}

void h2_queue_last_goaway(struct h2_session *session, enum h2_code code)
{
    session->going_away = true;
    if (!session->is_client && session->highest_id < session->last_id)
        session->last_id = session->highest_id;
    queue_goaway(session, session->is_client ? 0 : session->last_id, code);
}

static void add_setting(struct buffer *out, enum h2_setting name, uint32_t value)
{
    buffer_add_be(out, 2, name);
    buffer_add_be(out, 4, value);
}

void h2_init(struct h2_session *session, bool is_client, const struct h2_limits *limits)
{
    *session = (struct h2_session){
        .limits = *limits,
        .reader.phase = is_client ? H2_READING_HEADER : H2_READING_PREFACE,
        .inflow = {.window = limits->session_window, .full = limits->session_window},
        .send_window = H2_DEFAULT_WINDOW,
        .last_id = H2_MAX_STREAM_ID,
        .budget = H2_FULL_BUDGET,
        .peer = {H2_DEFAULT_WINDOW, H2_DEFAULT_FRAME_SIZE, H2_ASSUMED_PEER_STREAMS},
        .is_client = is_client,
    };
    AUTO_BUFFER struct buffer settings = {0};
    if (is_client) {
        buffer_add_text(&session->control, H2_PREFACE);
        add_setting(&settings, H2_SETTING_ENABLE_PUSH, 0);
    } else {
        add_setting(&settings, H2_SETTING_MAX_CONCURRENT_STREAMS, limits->streams);
    }
    add_setting(&settings, H2_SETTING_INITIAL_WINDOW_SIZE, limits->stream_window);
    add_setting(&settings, H2_SETTING_MAX_FRAME_SIZE, limits->frame_size);
    add_setting(&settings, H2_SETTING_MAX_HEADER_LIST_SIZE, H2_MAX_HEADER_BYTES);
    h2_queue_frame(session, (struct h2_frame){.type = H2_SETTINGS}, buffer_slice(&settings));
    if (limits->session_window > H2_DEFAULT_WINDOW)
        queue_number(session, H2_WINDOW_UPDATE, 0, limits->session_window - H2_DEFAULT_WINDOW);
}

void h2_done(struct h2_session *session)
{
    VECTOR_FOR_EACH (stream, &session->streams)
        (*stream)->id = 0;
    VECTOR_DONE(&session->streams);
    buffer_done(&session->control);
    buffer_done(&session->reader.payload);
    buffer_done(&session->reader.block);
    if (session->reader.table)
        nghttp2_hd_inflate_del(TAKE_PTR(session->reader.table));
}

/* The position of the first stream whose ID is not below `id`. */
static size_t position_of(const struct h2_session *session, uint32_t id)
{
    size_t low = 0, high = session->streams.len;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (session->streams.items[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct h2_stream *h2_find_stream(const struct h2_session *session, uint32_t id)
{
    size_t at = position_of(session, id);
    return at < session->streams.len && session->streams.items[at]->id == id ? session->streams.items[at] : NULL;
}

void h2_insert_stream(struct h2_session *session, struct h2_stream *stream)
{
    VECTOR_PUSH(&session->streams, stream);
    struct h2_stream **slot = &session->streams.items[session->streams.len - 1];
    for (; slot > session->streams.items && slot[-1]->id > stream->id; slot--)
        slot[0] = slot[-1];
    *slot = stream;
}

static void add_newest_stream(struct h2_session *session, struct h2_stream *stream)
{
    *stream = (struct h2_stream){
        .id = session->highest_id,
        .send_window = (int32_t)session->peer.stream_window,
        .inflow = {.window = session->limits.stream_window, .full = session->limits.stream_window},
    };
    h2_insert_stream(session, stream);
    session->echoes = 0;
}

void h2_remove_stream(struct h2_session *session, struct h2_stream *stream)
{
    size_t at = position_of(session, stream->id);
    struct h2_stream **slot = &session->streams.items[at];
    memmove((void *)slot, (void *)(slot + 1), (--session->streams.len - at) * sizeof(*slot));
    stream->id = 0;
}

uint32_t h2_stream_capacity(const struct h2_session *session)
{
    /* The margin lets every stream that was promised a place get an ID. */
    if (session->going_away || session->highest_id + 2ULL * session->limits.streams >= H2_MAX_STREAM_ID)
        return 0;
    return (uint32_t)min_size(session->limits.streams, session->peer.streams);
}

void h2_add_block(struct buffer *out, uint32_t stream_id, struct slice block, uint8_t flags)
{
    struct h2_frame frame = {.type = H2_HEADERS, .flags = flags & H2_FLAG_END_STREAM, .stream_id = stream_id};
    do {
        struct slice fragment = slice_take_at_most(&block, H2_DEFAULT_FRAME_SIZE);
        frame.len = (uint32_t)fragment.len;
        frame.flags |= block.len == 0 ? flags & H2_FLAG_END_HEADERS : 0;
        h2_frame_add(out, frame);
        buffer_add(out, fragment);
        frame = (struct h2_frame){.type = H2_CONTINUATION, .stream_id = stream_id};
    } while (block.len > 0);
}

static void queue_headers(struct h2_session *session, uint32_t stream_id, const struct h2_fields *fields, bool last)
{
    AUTO_BUFFER struct buffer block = {0};
    h2_fields_encode(fields, &block);
    h2_add_block(&session->control, stream_id, buffer_slice(&block),
                 H2_FLAG_END_HEADERS | (last ? H2_FLAG_END_STREAM : 0));
}

void h2_request(struct h2_session *session, struct h2_stream *stream, const struct h2_fields *fields)
{
    session->highest_id += session->highest_id == 0 ? 1 : 2;
    add_newest_stream(session, stream);
    queue_headers(session, stream->id, fields, false);
}

void h2_accept(struct h2_session *session, struct h2_stream *stream, bool ended)
{
    add_newest_stream(session, stream);
    stream->received_end = ended;
}

void h2_respond(struct h2_session *session, struct h2_stream *stream, const struct h2_fields *fields, bool last)
{
    queue_headers(session, stream->id, fields, last);
    stream->answered = true;
    stream->sent_end = last;
    if (last)
        h2_close_stream(session, stream, H2_NO_ERROR);
}

void h2_close_stream(struct h2_session *session, struct h2_stream *stream, enum h2_code code)
{
    if (stream->id == 0)
        return;
    if (!stream->sent_end || !stream->received_end)
        h2_queue_reset(session, stream->id, code);
    h2_remove_stream(session, stream);
}

/* Credit is announced in large steps, and in smaller ones only when the peer is running out. */
static void add_credit(struct h2_session *session, uint32_t stream_id, struct h2_inflow *inflow, size_t len)
{
    inflow->credit += (uint32_t)len;
    if (inflow->credit == 0 || inflow->credit < min_size(inflow->full / 4, inflow->window))
        return;
    queue_number(session, H2_WINDOW_UPDATE, stream_id, inflow->credit);
    inflow->window += inflow->credit;
    inflow->credit = 0;
}

void h2_credit_stream(struct h2_session *session, struct h2_stream *stream, size_t len)
{
    if (stream->id != 0 && !stream->received_end)
        add_credit(session, stream->id, &stream->inflow, len);
}

void h2_credit_session(struct h2_session *session, size_t len)
{
    add_credit(session, 0, &session->inflow, len);
}

void h2_grow_window(struct h2_session *session, struct h2_stream *stream, uint32_t full)
{
    if (full <= stream->inflow.full)
        return;
    uint32_t growth = full - stream->inflow.full;
    stream->inflow.full = full;
    h2_credit_stream(session, stream, growth);
}

bool h2_write_control(struct h2_session *session, struct batch *batch)
{
    if (session->control.len == 0)
        return true;
    struct slice rest = buffer_slice(&session->control);
    batch_add(batch, &rest);
    if (rest.len == 0)
        buffer_done(&session->control);
    else
        buffer_drop_front(&session->control, session->control.len - rest.len);
    return rest.len == 0;
}

size_t h2_send_window(const struct h2_session *session, const struct h2_stream *stream)
{
    int32_t window = stream->send_window < session->send_window ? stream->send_window : session->send_window;
    return window > 0 ? (size_t)window : 0;
}

void h2_find_room(const struct h2_session *session, const struct h2_stream *stream, struct batch *batch,
                  size_t max_spans, struct h2_room *ret)
{
    ret->count = ret->len = 0;
    size_t window = h2_send_window(session, stream), offset = batch->len, frame_left = 0;
    while (ret->len < window && ret->count < max_spans) {
        if (frame_left == 0) {
            offset += H2_FRAME_HEADER_LEN;
            frame_left = session->peer.frame_size;
        }
        if (offset >= BATCH_CAPACITY)
            return;
        struct iovec span = batch_span(batch, offset, min_size(frame_left, window - ret->len));
        ret->spans[ret->count++] = span;
        ret->len += span.iov_len;
        offset += span.iov_len;
        frame_left -= span.iov_len;
    }
}

void h2_commit_data(struct h2_session *session, struct h2_stream *stream, struct batch *batch, size_t len)
{
    session->send_window -= (int32_t)len;
    stream->send_window -= (int32_t)len;
    session->echoes = 0;
    for (size_t frame_len; (frame_len = min_size(len, session->peer.frame_size)) > 0; len -= frame_len) {
        uint8_t header[H2_FRAME_HEADER_LEN];
        h2_frame_store(header, (struct h2_frame){.len = (uint32_t)frame_len, .type = H2_DATA, .stream_id = stream->id});
        batch_add(batch, &(struct slice){header, sizeof(header)});
        batch->len += frame_len;
    }
}

void h2_end_stream(struct h2_session *session, struct h2_stream *stream)
{
    h2_frame_add(&session->control,
                 (struct h2_frame){.type = H2_DATA, .flags = H2_FLAG_END_STREAM, .stream_id = stream->id});
    stream->sent_end = true;
}

/* RFC 9113 section 6.8: once the ping is answered, no request that crossed the warning is still on its way. */
void h2_go_away(struct h2_session *session)
{
    if (session->going_away || session->warned_of_goaway)
        return;
    if (session->is_client) {
        session->going_away = true;
        return;
    }
    session->warned_of_goaway = true;
    queue_goaway(session, H2_MAX_STREAM_ID, H2_NO_ERROR);
    h2_queue_frame(session, (struct h2_frame){.type = H2_PING}, SLICE_LITERAL(H2_GOAWAY_PING));
}

bool h2_tick(struct h2_session *session)
{
    session->budget = H2_FULL_BUDGET;
    session->echoes = 0;
    if (++session->silent_ticks == TICKS_TO_PING)
        h2_queue_frame(session, (struct h2_frame){.type = H2_PING}, SLICE_LITERAL("anybody?"));
    return session->silent_ticks < TICKS_TO_GIVE_UP;
}
