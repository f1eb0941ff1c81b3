/* gRPC's message framing, cut anywhere, with pauses and cancellation from inside a callback. */
#include "fuzz.h"

#include "net/grpc/private.h"

enum { MAX_MESSAGE_LEN = 300 };
enum action { RECEIVE, PAUSE, RESUME, FINISH, ACTION_COUNT };

struct listener {
    struct grpc_call *call; /* NULL once it is over. */
    struct buffer sent;
    size_t heard;
};

static void on_message(void *context, struct slice message)
{
    struct listener *listener = context;
    struct slice rest = buffer_slice(&listener->sent), expected;
    uint64_t prefix;
    CHECK(listener->call && !listener->call->is_paused && slice_skip(&rest, listener->heard));
    CHECK(slice_take_be(&rest, 5, &prefix) && prefix <= MAX_MESSAGE_LEN && slice_take(&rest, prefix, &expected));
    CHECK(slice_equal(message, expected));
    listener->heard = listener->sent.len - rest.len;
    if (slice_starts_with(message, "p"))
        grpc_call_set_paused(listener->call, true);
    if (slice_starts_with(message, "c"))
        grpc_call_cancel(TAKE_PTR(listener->call));
}

static void on_client_finished(void *context)
{
    struct listener *listener = context;
    CHECK(listener->call && listener->heard == listener->sent.len);
}

static void on_end(void *context, const struct grpc_status *status)
{
    struct listener *listener = context;
    CHECK(TAKE_PTR(listener->call) && status->code != GRPC_OK);
}

void fuzz(struct slice input)
{
    static const struct grpc_handler handler = {
        .on_message = on_message, .on_client_finished = on_client_finished, .on_end = on_end};
    static struct event_base *loop;
    if (!loop)
        loop = loop_new();
    struct listener listener = {.call = grpc_call_new(loop, MAX_MESSAGE_LEN)};
    listener.call->is_server = true;
    grpc_call_attach(listener.call, &handler, &listener);
    bool finished = false;
    AUTO_STEP struct step step = {0};
    while (listener.call && take_step(&input, &step)) {
        enum action action = step.action % ACTION_COUNT;
        if (action == RECEIVE && !finished) {
            buffer_add(&listener.sent, step.data);
            grpc_stream_handler.on_data(listener.call, step.data);
        } else if (action == FINISH && !finished) {
            finished = true;
            grpc_stream_handler.on_peer_finished(listener.call);
        } else {
            grpc_call_set_paused(listener.call, action == PAUSE);
            run_loop(loop);
        }
    }
    grpc_call_cancel(listener.call);
    buffer_done(&listener.sent);
}
