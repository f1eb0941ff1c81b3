#include "proxy/path/tunnel/receiver.h"

#include "hbone/h2/receive.h"
#include "proxy/path/connection/inbound.h"
#include "proxy/path/connection/outbound.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/tunnel/streams.h"

enum {
    SPANS_PER_DELIVERY = 64,
    /* A window that is used up within a few round trips is what limits its stream. The floor allows for scheduling. */
    FAST_LAP_ROUND_TRIPS = 4,
    FAST_LAP_FLOOR_MS = 8,
};

/* Data for one connection, which lies in the worker's input between the frame headers and tags. */
struct delivery {
    struct connection *connection;
    size_t count;
    size_t len;
    struct iovec spans[SPANS_PER_DELIVERY];
};

static struct connection *connection_of(struct h2_stream *stream)
{
    return CONTAINER_OF(stream, struct connection, stream.h2);
}

/* Whatever window a stream has is what it will hold if its reader stalls, so only one that needs more gets more. */
static void tune_window(struct connection *connection, size_t written)
{
    struct stream *stream = &connection->stream;
    const struct datapath_pod *pod = connection->shard->pod;
    uint32_t full = stream->h2.inflow.full;
    int64_t now_ms = connection_reactor(connection)->now_ms;
    if (stream->lap_bytes == 0)
        stream->lap_ms = now_ms;
    stream->lap_bytes += (uint32_t)written;
    if (stream->lap_bytes < full)
        return;
    stream->lap_bytes = 0;
    if (full >= pod->datapath->settings.stream_window || pod->buffered > POD_BUFFER_SOFT_LIMIT)
        return;
    int64_t fast_ms =
        FAST_LAP_FLOOR_MS + FAST_LAP_ROUND_TRIPS * (int64_t)socket_round_trip_us(&stream->tunnel->socket) / 1000;
    /* The kernel's buffer takes megabytes for an application that reads nothing. */
    if (now_ms - stream->lap_ms <= fast_ms && socket_undelivered(&connection->app.socket) < full / 2)
        stream_grow_window(connection, 2 * (size_t)full);
}

static void deliver(struct tunnel *tunnel, struct delivery *delivery)
{
    struct connection *connection = delivery->connection;
    size_t len = delivery->len, count = delivery->count;
    delivery->len = delivery->count = 0;
    if (len == 0)
        return;
    struct side *app = &connection->app;
    size_t taken = 0;
    if (connection->state == CONNECTION_OPEN) {
        connection_count_bytes(connection, &connection->peer, len);
        if (app->backlog.len == 0)
            taken = socket_write(&app->socket, delivery->spans, count, len);
    }
    h2_credit_stream(&tunnel->h2, &connection->stream.h2, taken);
    tune_window(connection, taken);
    size_t withheld = 0;
    if (taken < len && (app->socket.error != 0 || connection->state == CONNECTION_DOOMED)) {
        connection_wake(connection);
    } else if (taken < len) {
        connection_queue_rest(connection, app, delivery->spans, count, taken);
        /* Until the pod holds too much, a stalled stream costs its neighbours in the tunnel nothing. */
        withheld = connection->shard->pod->buffered > POD_BUFFER_SOFT_LIMIT ? len - taken : 0;
    }
    connection->stream.withheld += (uint32_t)withheld;
    h2_credit_session(&tunnel->h2, len - withheld);
}

static void gather(struct tunnel *tunnel, struct delivery *delivery, struct connection *connection, struct slice data)
{
    if (delivery->connection != connection || delivery->count == SPANS_PER_DELIVERY)
        deliver(tunnel, delivery);
    delivery->connection = connection;
    delivery->spans[delivery->count++] = (struct iovec){(void *)data.data, data.len};
    delivery->len += data.len;
}

static void end_receiving(struct connection *connection)
{
    connection->peer.drained = connection->peer.ended = true;
    stream_leave_if_ended(connection);
    connection_wake(connection);
}

/* What the application has yet to read is still delivered. */
static void break_open_stream(struct connection *connection)
{
    stream_leave(connection, H2_CANCEL);
    connection->peer.drained = true;
    connection->peer.socket.error = ECONNRESET;
    connection_wake(connection);
}

static void receive_reset(struct connection *connection, uint32_t code)
{
    bool ordinary = code == H2_NO_ERROR || code == H2_CANCEL || code == H2_CONNECT_ERROR;
    if (connection->state == CONNECTION_OPEN) {
        if (!ordinary)
            connection_note_failure(connection, FLAG_CONNECT,
                                    error_new(EPROTO, "the stream was reset: %s", nghttp2_http2_strerror(code)));
        break_open_stream(connection);
        return;
    }
    stream_leave(connection, H2_CANCEL);
    connection_fail(connection, connection->traffic.inbound ? FLAG_CONNECT : FLAG_H2_HANDSHAKE_FAILURE,
                    error_new(ECONNRESET, "the request was reset: %s", nghttp2_http2_strerror(code)),
                    code == H2_REFUSED_STREAM ? REMEDY_TRY_AGAIN : REMEDY_OTHER_ENDPOINT);
}

void receiver_lose_streams(struct tunnel *tunnel, enum traffic_flag flag, const struct error *error)
{
    LIST_FOR_EACH (struct connection, connection, &tunnel->connections, stream.link) {
        struct error *copy = error_new(error->code, "%s", error->text);
        if (connection->state == CONNECTION_OPEN && flag != FLAG_CERT_REVOKED) {
            connection_note_failure(connection, FLAG_CONNECT, copy);
            break_open_stream(connection);
            continue;
        }
        stream_leave(connection, H2_CANCEL);
        /* No other endpoint will make up for a certificate that this pod lacks. */
        bool hopeless = tunnel->inbound || flag == FLAG_IDENTITY_ERROR || !connection->attempts;
        connection_fail(connection, flag, copy,
                        hopeless ? REMEDY_NONE : attempts_remedy_for_lost_tunnel(connection->attempts));
    }
}

static void handle_stream_event(const struct h2_event *event, const struct h2_headers *headers)
{
    struct connection *connection = connection_of(event->stream);
    if (event->type == H2_EVENT_RESET)
        receive_reset(connection, event->code);
    else if (event->type == H2_EVENT_WINDOW)
        stream_offer(connection);
    else if (event->type == H2_EVENT_RESPONSE && connection->state == CONNECTION_REQUESTED)
        outbound_answered(connection, event->code, headers);
    if (event->end && connection->stream.tunnel)
        end_receiving(connection);
}

static void offer_all_streams(struct tunnel *tunnel)
{
    LIST_FOR_EACH (struct connection, connection, &tunnel->connections, stream.link)
        stream_offer(connection);
}

static struct error *receive_frames(struct tunnel *tunnel, struct slice frames, struct delivery *delivery)
{
    struct h2_headers *headers = &tunnel->shard->worker->headers;
    for (struct h2_event event; (event = h2_receive(&tunnel->h2, &frames, headers)).type != H2_EVENT_NONE;) {
        if (event.type == H2_EVENT_DATA)
            gather(tunnel, delivery, connection_of(event.stream), event.data);
        if (event.type == H2_EVENT_DATA && !event.end)
            continue;
        deliver(tunnel, delivery);
        if (event.type == H2_EVENT_FAILED)
            return error_new(event.code == H2_ENHANCE_YOUR_CALM ? ENOBUFS : EPROTO, "the peer sent %s", event.reason);
        if (event.type == H2_EVENT_REQUEST)
            inbound_start_stream(tunnel, headers, event.end);
        else if (event.stream)
            handle_stream_event(&event, headers);
        else /* A window has opened, and any stream may gain by it. */
            offer_all_streams(tunnel);
    }
    return NULL;
}

struct error *receiver_take_records(struct tunnel *tunnel, struct slice *wire)
{
    static __thread struct delivery delivery; /* Empty between calls, so that none has to clear it. */
    struct error *error = NULL;
    for (struct slice frames; !error;) {
        error = records_open(&tunnel->records, tunnel->shard->worker->aead, wire, &frames);
        if (frames.len == 0)
            break;
        error = receive_frames(tunnel, frames, &delivery);
    }
    deliver(tunnel, &delivery);
    return error;
}
