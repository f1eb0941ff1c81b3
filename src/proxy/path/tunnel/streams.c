#include "proxy/path/tunnel/streams.h"

#include "hbone/h2/receive.h"
#include "proxy/path/connection/inbound.h"
#include "proxy/path/connection/outbound.h"
#include "proxy/path/loop/socket.h"

enum {
    SPANS_PER_DELIVERY = 64,
    /* A pod with few connections can afford them the largest window from the start. */
    QUIET_POD_SOCKETS = 32,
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

void stream_join(struct connection *connection, struct tunnel *tunnel)
{
    connection->stream.tunnel = tunnel;
    list_append(&tunnel->connections, &connection->stream.link);
    tunnel->connection_count++;
}

void stream_leave(struct connection *connection, enum h2_code code)
{
    struct stream *stream = &connection->stream;
    struct tunnel *tunnel = TAKE_PTR(stream->tunnel);
    if (!tunnel)
        return;
    h2_close_stream(&tunnel->h2, &stream->h2, code);
    if (stream->withheld > 0)
        h2_credit_session(&tunnel->h2, stream->withheld);
    stream->withheld = 0;
    list_remove(&stream->link);
    list_remove(&stream->sender_link);
    tunnel->connection_count--;
    tunnel_send_soon(tunnel);
}

/* The peer counts the stream as closed from now on, even if the application has yet to read it all. */
static void leave_if_ended(struct connection *connection)
{
    if (connection->stream.h2.sent_end && connection->stream.h2.received_end)
        stream_leave(connection, H2_NO_ERROR);
}

static void grow_window(struct connection *connection, size_t full)
{
    size_t most = connection->shard->pod->datapath->settings.stream_window;
    h2_grow_window(&connection->stream.tunnel->h2, &connection->stream.h2, (uint32_t)min_size(full, most));
}

void stream_open_window(struct connection *connection)
{
    /* The way to another network is long, and an inner tunnel's socket cannot tell how long. */
    if (connection->shard->pod->sockets <= QUIET_POD_SOCKETS || connection->layer == LAYER_INNER)
        grow_window(connection, H2_MAX_WINDOW);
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
        grow_window(connection, 2 * (size_t)full);
}

void stream_offer(struct connection *connection)
{
    struct stream *stream = &connection->stream;
    if (!stream->tunnel || connection->state != CONNECTION_OPEN || !connection->app.socket.readable ||
        connection->app.drained)
        return;
    if (!list_is_linked(&stream->sender_link))
        list_append(&stream->tunnel->senders, &stream->sender_link);
    tunnel_send_soon(stream->tunnel);
}

void stream_note_delivered(struct connection *connection, size_t len)
{
    struct stream *stream = &connection->stream;
    if (!stream->tunnel || len == 0)
        return;
    struct h2_session *session = &stream->tunnel->h2;
    size_t released = min_size(len, stream->withheld);
    stream->withheld -= (uint32_t)released;
    h2_credit_stream(session, &stream->h2, len);
    h2_credit_session(session, released);
    if (session->control.len > 0)
        tunnel_send_soon(stream->tunnel);
}

void streams_wake_all(struct tunnel *tunnel)
{
    LIST_FOR_EACH (struct connection, connection, &tunnel->connections, stream.link)
        connection_wake(connection);
}

static void end_sending(struct connection *connection)
{
    list_remove(&connection->stream.sender_link);
    side_note_drained(&connection->app);
    if (connection->app.ended) {
        h2_end_stream(&connection->stream.tunnel->h2, &connection->stream.h2);
        connection->peer.shut = true;
        leave_if_ended(connection);
    }
    connection_wake(connection);
}

/* Sends it to the back of the line. Returns false if the batch is full. */
static bool read_application(struct connection *connection, struct batch *batch)
{
    struct h2_session *session = &connection->stream.tunnel->h2;
    struct h2_stream *stream = &connection->stream.h2;
    struct side *app = &connection->app;
    struct h2_room room;
    /* Reading into one span is the cheaper call, and most messages fit. */
    h2_find_room(session, stream, batch, app->bulk ? H2_MAX_SPANS : 1, &room);
    if (room.len == 0)
        return false;
    list_remove(&connection->stream.sender_link);
    ssize_t got = socket_read(&app->socket, room.spans, room.count, room.len);
    if (got == 0) {
        end_sending(connection);
    } else if (got > 0) {
        h2_commit_data(session, stream, batch, (size_t)got);
        connection_count(connection, app, (size_t)got);
        app->bulk = (size_t)got >= min_size(room.len, BULK_READ_LEN);
        stream_offer(connection);
    }
    return true;
}

bool streams_can_send(const struct tunnel *tunnel)
{
    return !list_is_empty(&tunnel->senders) && tunnel->h2.send_window > 0;
}

void streams_fill(struct tunnel *tunnel, struct batch *batch)
{
    if (!h2_write_control(&tunnel->h2, batch))
        return;
    /* Those that wait only for the tunnel's window keep their place in the line. */
    for (struct list *kept = &tunnel->senders; kept->next != &tunnel->senders;) {
        struct connection *connection = CONTAINER_OF(kept->next, struct connection, stream.sender_link);
        bool open = connection->state == CONNECTION_OPEN;
        if (open && h2_send_window(&tunnel->h2, &connection->stream.h2) > 0) {
            if (!read_application(connection, batch))
                break;
        } else if (open && socket_is_at_end(&connection->app.socket)) {
            end_sending(connection); /* That needs no window. */
        } else if (open && connection->stream.h2.send_window > 0) {
            kept = kept->next;
        } else {
            list_remove(&connection->stream.sender_link);
        }
    }
    h2_write_control(&tunnel->h2, batch);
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
        connection_count(connection, &connection->peer, len);
        if (app->backlog.len == 0)
            taken = socket_write(&app->socket, delivery->spans, count, len);
    }
    h2_credit_stream(&tunnel->h2, &connection->stream.h2, taken);
    tune_window(connection, taken);
    size_t withheld = 0;
    if (taken < len && (app->socket.error != 0 || connection->state == CONNECTION_DOOMED)) {
        connection_wake(connection);
    } else if (taken < len) {
        connection_hold(connection, app, delivery->spans, count, taken);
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
    leave_if_ended(connection);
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

void streams_lose_all(struct tunnel *tunnel, enum traffic_flag flag, const struct error *error)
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
        else
            LIST_FOR_EACH (struct connection, connection, &tunnel->connections, stream.link)
                stream_offer(connection);
    }
    return NULL;
}

struct error *streams_receive(struct tunnel *tunnel, struct slice *wire)
{
    static __thread struct delivery delivery;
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
