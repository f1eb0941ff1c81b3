#include "rig.h"

#include "base/random.h"

struct rig *rig_new(bool is_client, uint32_t window)
{
    struct rig *rig = NEW(struct rig);
    h2_init(&rig->session, is_client, &(struct h2_limits){window, 4 * window, 1 << 20, RIG_STREAMS});
    return rig;
}

void rig_free(struct rig *rig)
{
    h2_done(&rig->session);
    h2_headers_done(&rig->headers);
    buffer_done(&rig->data);
    buffer_done(&rig->events);
    free(rig);
}

static void accept_request(struct rig *rig, bool ended)
{
    struct h2_stream *stream = rig->streams;
    while (stream->id != 0)
        stream++;
    h2_accept(&rig->session, stream, ended);
    rig->accepted++;
    buffer_add_text(&rig->events, "request ");
}

static void note(struct rig *rig, const struct h2_event *event)
{
    if (event->type == H2_EVENT_REQUEST) {
        accept_request(rig, event->end);
    } else if (event->type == H2_EVENT_DATA) {
        buffer_add(&rig->data, event->data);
        h2_credit_stream(&rig->session, event->stream, rig->hoards ? 0 : event->data.len);
        h2_credit_session(&rig->session, rig->hoards ? 0 : event->data.len);
    } else if (event->type != H2_EVENT_WINDOW) {
        static const char *const names[] = {
            [H2_EVENT_RESPONSE] = "response", [H2_EVENT_RESET] = "reset", [H2_EVENT_FAILED] = "failed"};
        buffer_printf(&rig->events, "%s(%u) ", names[event->type], event->code);
    }
    if (event->end)
        buffer_add_text(&rig->events, "end ");
}

void rig_feed(struct rig *rig, struct slice bytes)
{
    while (bytes.len > 0) {
        struct slice piece = slice_take_at_most(&bytes, 1 + random_below(random_below(2) ? 12 : 20000));
        for (struct h2_event event; (event = h2_receive(&rig->session, &piece, &rig->headers)).type != H2_EVENT_NONE;)
            note(rig, &event);
    }
}

void rig_drain(struct rig *rig, struct slice *data, struct buffer *out)
{
    struct batch *batch = &rig->batch;
    if (h2_write_control(&rig->session, batch) && data) {
        struct h2_room room;
        h2_find_room(&rig->session, &rig->streams[0], batch, H2_MAX_SPANS, &room);
        size_t before = data->len;
        for (size_t i = 0; i < room.count && data->len > 0; i++) {
            struct slice piece = slice_take_at_most(data, room.spans[i].iov_len);
            memcpy(room.spans[i].iov_base, piece.data, piece.len);
        }
        h2_commit_data(&rig->session, &rig->streams[0], batch, before - data->len);
    }
    for (size_t offset = 0; offset < batch->len;) {
        struct iovec span = batch_span(batch, offset, batch->len - offset);
        buffer_add(out, slice_of(span.iov_base, span.iov_len));
        offset += span.iov_len;
    }
    batch->len = 0;
}

void rig_request(struct rig *rig, struct slice baggage)
{
    struct h2_fields fields = {0};
    fields.values[H2_FIELD_METHOD] = SLICE_LITERAL("CONNECT");
    fields.values[H2_FIELD_AUTHORITY] = SLICE_LITERAL("10.0.0.1:80");
    fields.values[H2_FIELD_BAGGAGE] = baggage;
    h2_request(&rig->session, &rig->streams[0], &fields);
}

void rig_respond(struct rig *rig)
{
    struct h2_fields fields = {0};
    fields.values[H2_FIELD_STATUS] = SLICE_LITERAL("200");
    h2_respond(&rig->session, &rig->streams[0], &fields, false);
}
