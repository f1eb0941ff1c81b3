#include "hbone/saved.h"

#include "hbone/h2/receive.h"

struct error *saved_damaged(const char *what)
{
    return error_new(EINVAL, "a saved %s is damaged", what);
}

Handover__Records *records_save(const struct records *records, struct arena *arena)
{
    Handover__Records *saved = message_new(arena, &handover__records__descriptor);
    saved->sending_secret = message_bytes(record_keys_secret(&records->sending));
    saved->sending_sequence = records->sending.sequence;
    saved->receiving_secret = message_bytes(record_keys_secret(&records->receiving));
    saved->receiving_sequence = records->receiving.sequence;
    saved->update_owed = records->update_owed;
    saved->message_header = message_bytes(slice_of(records->message_header, records->message_header_len));
    saved->message_left = records->message_left;
    return saved;
}

struct error *records_restore(struct records *records, bool is_client, const Handover__Records *saved)
{
    if (!saved || saved->message_header.len > sizeof(records->message_header))
        return saved_damaged("record layer");
    struct slice sending = message_slice(saved->sending_secret), receiving = message_slice(saved->receiving_secret);
    TRY(records_init(records, is_client, is_client ? sending : receiving, is_client ? receiving : sending));
    records->sending.sequence = saved->sending_sequence;
    records->receiving.sequence = saved->receiving_sequence;
    records->update_owed = saved->update_owed;
    for (struct slice header = message_slice(saved->message_header); header.len > 0;)
        slice_take_u8(&header, &records->message_header[records->message_header_len++]);
    records->message_left = saved->message_left;
    return NULL;
}

static Handover__Inflow *save_inflow(const struct h2_inflow *inflow, struct arena *arena)
{
    Handover__Inflow *saved = message_new(arena, &handover__inflow__descriptor);
    saved->window = inflow->window;
    saved->credit = inflow->credit;
    saved->full = inflow->full;
    return saved;
}

static bool restore_inflow(struct h2_inflow *inflow, const Handover__Inflow *saved)
{
    if (!saved || saved->full > H2_MAX_WINDOW || (uint64_t)saved->window + saved->credit > saved->full)
        return false;
    *inflow = (struct h2_inflow){.window = saved->window, .credit = saved->credit, .full = saved->full};
    return true;
}

/* The format holds input, and not the reader's insides, so that those may change from release to release. */
static void add_unfinished(const struct h2_reader *reader, struct buffer *out)
{
    if (reader->block_stream_id != 0)
        h2_add_block(out, reader->block_stream_id, buffer_slice(&reader->block),
                     reader->block_ends_stream ? H2_FLAG_END_STREAM : 0);
    if (reader->phase != H2_READING_PAYLOAD) {
        buffer_add(out, slice_of(reader->phase == H2_READING_PREFACE ? (const uint8_t *)H2_PREFACE : reader->header,
                                 reader->gathered));
        return;
    }
    struct h2_frame frame = reader->frame;
    frame.len = (uint32_t)reader->payload.len + reader->left;
    if (frame.type == H2_DATA && !reader->needs_pad_length)
        frame.flags &= ~H2_FLAG_PADDED;
    h2_frame_add(out, frame);
    buffer_add(out, buffer_slice(&reader->payload));
}

Handover__Session *h2_save(const struct h2_session *session, struct arena *arena)
{
    Handover__Session *saved = message_new(arena, &handover__session__descriptor);
    saved->own_stream_window = session->limits.stream_window;
    saved->own_frame_size = session->limits.frame_size;
    saved->own_streams = session->limits.streams;
    saved->peer_stream_window = session->peer.stream_window;
    saved->peer_frame_size = session->peer.frame_size;
    saved->peer_streams = session->peer.streams;
    saved->greeted = session->greeted;
    saved->inflow = save_inflow(&session->inflow, arena);
    saved->send_window = session->send_window;
    saved->highest_id = session->highest_id;
    saved->last_id = session->last_id;
    saved->warned_of_goaway = session->warned_of_goaway;
    saved->going_away = session->going_away;
    saved->queued_frames = message_bytes(buffer_slice(&session->control));

    AUTO_BUFFER struct buffer table = {0};
    AUTO_BUFFER struct buffer unfinished = {0};
    h2_table_encode(session->reader.table, &table);
    add_unfinished(&session->reader, &unfinished);
    saved->header_table = message_copy_bytes(arena, buffer_slice(&table));
    saved->unfinished = message_copy_bytes(arena, buffer_slice(&unfinished));
    saved->awaits_preface = session->reader.phase == H2_READING_PREFACE;
    saved->padding = session->reader.padding;
    return saved;
}

static bool restore_reader(struct h2_session *session, const Handover__Session *saved)
{
    struct h2_headers ignored = {0};
    struct slice unfinished = message_slice(saved->unfinished);
    session->reader.phase = saved->awaits_preface ? H2_READING_PREFACE : H2_READING_HEADER;
    bool ok = h2_headers_decode(&session->reader.table, message_slice(saved->header_table), &ignored) == H2_NO_ERROR &&
              h2_receive(session, &unfinished, &ignored).type == H2_EVENT_NONE;
    h2_headers_done(&ignored);
    session->reader.padding = (uint8_t)saved->padding;
    return ok;
}

static bool is_frame_size(uint32_t size)
{
    return size >= H2_DEFAULT_FRAME_SIZE && size <= H2_MAX_FRAME_SIZE;
}

struct error *h2_restore(struct h2_session *session, bool is_client, const Handover__Session *saved)
{
    if (!saved || !is_frame_size(saved->own_frame_size) || !is_frame_size(saved->peer_frame_size) ||
        saved->own_stream_window > H2_MAX_WINDOW || saved->peer_stream_window > H2_MAX_WINDOW ||
        saved->highest_id > H2_MAX_STREAM_ID)
        return saved_damaged("HTTP/2 session");
    *session = (struct h2_session){
        .limits = {.stream_window = saved->own_stream_window,
                   .frame_size = saved->own_frame_size,
                   .streams = saved->own_streams},
        .peer = {saved->peer_stream_window, saved->peer_frame_size, saved->peer_streams},
        .greeted = saved->greeted,
        .send_window = saved->send_window,
        .highest_id = saved->highest_id,
        .last_id = saved->last_id,
        .warned_of_goaway = saved->warned_of_goaway,
        .going_away = saved->going_away,
        .budget = H2_FULL_BUDGET,
        .is_client = is_client,
    };
    if (!restore_inflow(&session->inflow, saved->inflow) || !restore_reader(session, saved))
        return saved_damaged("HTTP/2 session");
    /* Only now: the reader would take a long queue for a flood, and one peer could fail the whole hand-over. */
    buffer_add(&session->control, message_slice(saved->queued_frames));
    session->limits.session_window = session->inflow.full;
    return NULL;
}

Handover__Stream *h2_save_stream(const struct h2_stream *stream, struct arena *arena)
{
    Handover__Stream *saved = message_new(arena, &handover__stream__descriptor);
    saved->id = stream->id;
    saved->send_window = stream->send_window;
    saved->inflow = save_inflow(&stream->inflow, arena);
    saved->answered = stream->answered;
    saved->sent_end = stream->sent_end;
    saved->received_end = stream->received_end;
    return saved;
}

struct error *h2_restore_stream(struct h2_session *session, struct h2_stream *stream, const Handover__Stream *saved)
{
    struct h2_inflow inflow;
    if (saved->id % 2 == 0 || saved->id > session->highest_id || h2_find_stream(session, saved->id) ||
        !restore_inflow(&inflow, saved->inflow))
        return saved_damaged("HTTP/2 stream");
    *stream = (struct h2_stream){
        .id = saved->id,
        .send_window = saved->send_window,
        .inflow = inflow,
        .answered = saved->answered,
        .sent_end = saved->sent_end,
        .received_end = saved->received_end,
    };
    h2_insert_stream(session, stream);
    return NULL;
}
