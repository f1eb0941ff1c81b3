/* HTTP/2 in either role, between the caller's own actions. A model of each stream checks the order of the events. */
#include "fuzz.h"

#include "hbone/h2/receive.h"
#include "hbone/saved.h"

enum action { RECEIVE, OPEN, CLOSE, SEND, END, GROW, GO_AWAY, TICK, HAND_OVER, ACTION_COUNT };
enum { STREAMS = 4, WINDOW = H2_DEFAULT_WINDOW };

struct model {
    struct h2_stream stream;
    bool open, answered, peer_ended;
};

struct rig {
    struct h2_session session;
    struct h2_headers headers;
    struct model models[STREAMS];
    uint32_t last_request;
    bool failed;
};

static struct batch batch;

static void accept_request(struct rig *rig, bool ended)
{
    struct model *model = rig->models;
    while (model < rig->models + STREAMS && model->open)
        model++;
    CHECK(!rig->session.is_client && model < rig->models + STREAMS && h2_headers_are_request(&rig->headers));
    *model = (struct model){.open = true, .peer_ended = ended};
    h2_accept(&rig->session, &model->stream, ended);
    CHECK(model->stream.id % 2 == 1 && model->stream.id > rig->last_request);
    rig->last_request = model->stream.id;
}

static void follow_stream(struct rig *rig, struct model *model, const struct h2_event *event)
{
    CHECK(model->open);
    if (event->type == H2_EVENT_RESPONSE) {
        CHECK(rig->session.is_client && !model->answered && event->code >= 200);
        model->answered = true;
        model->peer_ended = event->end;
    } else if (event->type == H2_EVENT_DATA) {
        CHECK(!model->peer_ended && (model->answered || !rig->session.is_client) &&
              (event->data.len > 0 || event->end));
        model->peer_ended = event->end;
        h2_credit_stream(&rig->session, &model->stream, event->data.len);
        h2_credit_session(&rig->session, event->data.len);
        CHECK((uint64_t)model->stream.inflow.window + model->stream.inflow.credit <= model->stream.inflow.full);
    } else if (event->type == H2_EVENT_RESET) {
        CHECK(model->stream.id == 0);
        model->open = false;
    }
}

static void receive(struct rig *rig, struct slice in)
{
    for (struct h2_event event; (event = h2_receive(&rig->session, &in, &rig->headers)).type != H2_EVENT_NONE;) {
        CHECK(!rig->failed);
        if (event.type == H2_EVENT_FAILED)
            rig->failed = true;
        else if (event.type == H2_EVENT_REQUEST)
            accept_request(rig, event.end);
        else if (event.stream)
            follow_stream(rig, CONTAINER_OF(event.stream, struct model, stream), &event);
        else
            CHECK(event.type == H2_EVENT_WINDOW);
    }
    /* No byte of the window is lost or made up, whatever became of its stream. */
    const struct h2_inflow *inflow = &rig->session.inflow;
    CHECK(rig->failed || (in.len == 0 && (uint64_t)inflow->window + inflow->credit == inflow->full));
}

static void open_stream(struct rig *rig, struct model *model)
{
    struct h2_fields fields = {0};
    if (rig->session.is_client && !model->open && rig->session.streams.len < h2_stream_capacity(&rig->session)) {
        fields.values[H2_FIELD_METHOD] = SLICE_LITERAL("CONNECT");
        *model = (struct model){.open = true};
        h2_request(&rig->session, &model->stream, &fields);
    } else if (!rig->session.is_client && model->open && !model->answered) {
        fields.values[H2_FIELD_STATUS] = SLICE_LITERAL("200");
        model->answered = true;
        h2_respond(&rig->session, &model->stream, &fields, false);
    }
}

static void close_stream(struct rig *rig, struct model *model)
{
    h2_close_stream(&rig->session, &model->stream, H2_CANCEL);
    model->open = false;
}

static void send_data(struct rig *rig, struct h2_stream *stream)
{
    struct h2_room room;
    batch.len = 0;
    if (!h2_write_control(&rig->session, &batch))
        return;
    h2_find_room(&rig->session, stream, &batch, H2_MAX_SPANS, &room);
    if (room.len == 0)
        return;
    h2_commit_data(&rig->session, stream, &batch, room.len);
    CHECK(stream->send_window >= 0 && rig->session.send_window >= 0 && batch.len <= BATCH_CAPACITY);
}

/* A session can be saved between any two bytes. */
static void hand_over(struct rig *rig)
{
    AUTO_ARENA struct arena arena = {0};
    struct h2_session restored;
    CHECK_OK(h2_restore(&restored, rig->session.is_client, h2_save(&rig->session, &arena)));
    CHECK(restored.reader.phase == rig->session.reader.phase && restored.reader.left == rig->session.reader.left);
    const Handover__Stream *saved[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        saved[i] = h2_save_stream(&rig->models[i].stream, &arena);
    h2_done(&rig->session);
    rig->session = restored;
    for (size_t i = 0; i < STREAMS; i++) {
        if (rig->models[i].open)
            CHECK_OK(h2_restore_stream(&rig->session, &rig->models[i].stream, saved[i]));
    }
}

static void perform(struct rig *rig, const struct step *step)
{
    struct model *model = &rig->models[step->action / ACTION_COUNT % STREAMS];
    enum action action = step->action % ACTION_COUNT;
    bool may_send = model->open && model->answered && !model->stream.sent_end;
    if (action == RECEIVE)
        receive(rig, step->data);
    else if (action == OPEN)
        open_stream(rig, model);
    else if (action == SEND && may_send)
        send_data(rig, &model->stream);
    else if (action == END && may_send)
        h2_end_stream(&rig->session, &model->stream);
    else if (action == GROW && model->open)
        h2_grow_window(&rig->session, &model->stream, 2 * WINDOW);
    else if (action == GO_AWAY)
        h2_go_away(&rig->session);
    else if (action == TICK)
        rig->failed = !h2_tick(&rig->session);
    else if (action == HAND_OVER)
        hand_over(rig);
    else if (action == CLOSE)
        close_stream(rig, model);
}

void fuzz(struct slice input)
{
    uint8_t flags = 0;
    slice_take_u8(&input, &flags);
    struct rig rig = {0};
    h2_init(&rig.session, flags & 1,
            &(struct h2_limits){WINDOW, 2 * WINDOW, flags & 2 ? MIB : H2_DEFAULT_FRAME_SIZE, STREAMS});
    AUTO_STEP struct step step = {0};
    while (!rig.failed && take_step(&input, &step))
        perform(&rig, &step);
    h2_headers_done(&rig.headers);
    h2_done(&rig.session);
}
