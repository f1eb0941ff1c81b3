/* The control path's HTTP/2 in either role, with gRPC calls on it. The script stands in for TLS and the socket. */
#include "fuzz.h"

#include "base/clock.h"
#include "net/grpc/private.h"
#include "net/grpc/server.h"
#include "net/http2/connection.h"

enum { CALLS = 4, MAX_MESSAGE_LEN = 300 };
enum action { RECEIVE, TRANSMIT, WAIT, START, SEND, PAUSE, RESUME, FINISH, CANCEL, RETIRE, ACTION_COUNT };

struct peer {
    struct event_base *loop;
    struct http2_connection *connection; /* NULL once it has ended. */
    struct grpc_call *calls[CALLS];      /* Likewise. */
};

static void on_message(void *context, struct slice message)
{
    struct grpc_call **call = context;
    CHECK(*call && message.len <= MAX_MESSAGE_LEN);
    if (slice_starts_with(message, "e") && !((*call)->stream && (*call)->stream->finished))
        grpc_call_send(*call, message);
    if (slice_starts_with(message, "c"))
        grpc_call_cancel(TAKE_PTR(*call));
}

static void on_news(void *context)
{
    CHECK(*(struct grpc_call **)context);
}

static void on_end(void *context, const struct grpc_status *status)
{
    struct grpc_call **call = context;
    CHECK(TAKE_PTR(*call) && status->code <= GRPC_UNAUTHENTICATED && status->message);
}

static void on_call(void *context, struct grpc_call *call)
{
    static const struct grpc_handler handler = {on_message, on_news, on_news, on_end};
    struct peer *peer = context;
    for (size_t i = 0; i < CALLS; i++) {
        if (!peer->calls[i]) {
            peer->calls[i] = call;
            grpc_call_attach(call, &handler, &peer->calls[i]);
            grpc_call_set_timeout(call, MINUTES(2));
            return;
        }
    }
    grpc_call_finish(call, GRPC_RESOURCE_EXHAUSTED, "no room");
}

static void on_request(void *owner, struct http2_stream *stream)
{
    struct peer *peer = owner;
    grpc_dispatch(peer->loop, &(struct grpc_method){"/a", MAX_MESSAGE_LEN, on_call, peer}, 1, stream);
}

static void on_closed(void *owner)
{
    struct peer *peer = owner;
    CHECK(TAKE_PTR(peer->connection));
}

static void start_call(struct peer *peer)
{
    struct grpc_call *call = grpc_call_new(peer->loop, MAX_MESSAGE_LEN);
    struct http2_stream *stream = call->stream = http2_stream_new(peer->connection);
    http2_stream_use(stream);
    http2_stream_attach(stream, &grpc_stream_handler, call);
    nghttp2_nv headers[2];
    http2_stream_convert_headers(stream, HTTP2_HEADERS({":method", "POST"}, {":path", "/a"}), headers);
    nghttp2_data_provider body = http2_session_body_of(stream);
    stream->id = nghttp2_submit_request(peer->connection->session, NULL, headers, ARRAY_LEN(headers), &body, stream);
    CHECK(stream->id > 0);
    on_call(peer, call);
}

static void act_on_call(struct grpc_call **call, enum action action, struct slice data)
{
    bool has_finished = (*call)->stream && (*call)->stream->finished;
    if (action == SEND && !has_finished)
        grpc_call_send(*call, data);
    else if (action == PAUSE || action == RESUME)
        grpc_call_set_paused(*call, action == PAUSE);
    else if (action == FINISH && (*call)->is_server)
        grpc_call_finish(TAKE_PTR(*call), GRPC_OK, "done\n");
    else if (action == FINISH && !has_finished)
        grpc_call_close_send(*call);
    else if (action == CANCEL)
        grpc_call_cancel(TAKE_PTR(*call));
}

static void perform(struct peer *peer, const struct step *step)
{
    struct http2_connection *connection = peer->connection;
    struct grpc_call **call = &peer->calls[step->action / ACTION_COUNT % CALLS];
    enum action action = step->action % ACTION_COUNT;
    const uint8_t *frame;
    ssize_t result = 0;
    if (action == RECEIVE && step->data.len > 0) {
        AUTO_ERROR struct error *violation = http2_connection_take(connection, step->data);
        result = violation ? -1 : 0;
    } else if (action == TRANSMIT) {
        do
            result = nghttp2_session_mem_send(connection->session, &frame);
        while (result > 0);
    } else if (action == WAIT) {
        skip_to_next_timer(peer->loop);
    } else if (action == START && !connection->options->is_server) {
        start_call(peer);
    } else if (action == RETIRE) {
        http2_connection_retire(connection);
    } else if (*call) {
        act_on_call(call, action, step->data);
    }
    if (result < 0)
        http2_connection_fail(connection, error_new(EPROTO, "%s", nghttp2_strerror((int)result)));
    else if (peer->connection)
        http2_connection_wake(connection);
}

void fuzz(struct slice input)
{
    static struct event_base *loop;
    if (!loop)
        loop = loop_new();
    uint8_t role = 0;
    slice_take_u8(&input, &role);
    const struct http2_connection_options options = {.is_server = role % 2,
                                                     .max_streams = 2 * CALLS,
                                                     .stream_window = KIB,
                                                     .header_timeout_ms = MINUTES(1),
                                                     .idle_timeout_ms = MINUTES(3),
                                                     .on_request = on_request,
                                                     .on_closed = on_closed};
    struct peer peer = {.loop = loop, .connection = http2_connection_new(loop, &options, &peer)};
    AUTO_STEP struct step step = {0};
    while (peer.connection && take_step(&input, &step)) {
        perform(&peer, &step);
        run_loop(loop);
    }
    if (peer.connection)
        http2_connection_close(peer.connection);
    for (size_t i = 0; i < CALLS; i++) {
        if (peer.calls[i]) /* A client that is paused has yet to hear its status. */
            grpc_call_set_paused(peer.calls[i], false);
        run_loop(loop);
        CHECK(!peer.calls[i]);
    }
}
