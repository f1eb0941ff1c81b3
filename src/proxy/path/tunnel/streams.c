#include "proxy/path/tunnel/streams.h"

#include "proxy/path/loop/socket.h"

enum {
    /* A pod with few connections can afford them the largest window from the start. */
    QUIET_POD_SOCKETS = 32,
};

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

void stream_leave_if_ended(struct connection *connection)
{
    if (connection->stream.h2.sent_end && connection->stream.h2.received_end)
        stream_leave(connection, H2_NO_ERROR);
}

void stream_grow_window(struct connection *connection, size_t full)
{
    size_t most = connection->shard->pod->datapath->settings.stream_window;
    h2_grow_window(&connection->stream.tunnel->h2, &connection->stream.h2, (uint32_t)min_size(full, most));
}

void stream_open_window(struct connection *connection)
{
    /* The way to another network is long, and an inner tunnel's socket cannot tell how long. */
    if (connection->shard->pod->sockets <= QUIET_POD_SOCKETS || connection->layer == LAYER_INNER)
        stream_grow_window(connection, H2_MAX_WINDOW);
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
        stream_leave_if_ended(connection);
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
        connection_count_bytes(connection, app, (size_t)got);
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
