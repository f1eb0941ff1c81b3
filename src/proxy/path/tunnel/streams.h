/* Where connections meet their tunnel: bytes from application sockets into batches, and from records to sockets.
 * Nothing here frees a connection or a tunnel. */
#pragma once

#include "proxy/path/connection/connection.h"
#include "proxy/path/tunnel/tunnel.h"

void stream_join(struct connection *connection, struct tunnel *tunnel);
/* Resets the stream with `code`, unless both sides have ended it. Harmless if the connection has no tunnel. */
void stream_leave(struct connection *connection, enum h2_code code);
/* Its request or its answer has just been queued. */
void stream_open_window(struct connection *connection);
/* Asks the tunnel to read from the application, if there is something to read. */
void stream_offer(struct connection *connection);
/* That much of the application's backlog has gone. */
void stream_note_delivered(struct connection *connection, size_t len);

/* Consumes whole records from `wire`. ENOBUFS means a flood, and EPROTO any other breach of protocol. */
struct error *streams_receive(struct tunnel *tunnel, struct slice *wire) MUST_USE;
bool streams_can_send(const struct tunnel *tunnel);
/* Fills an empty batch with the tunnel's queued frames and its streams' data, in turns. */
void streams_fill(struct tunnel *tunnel, struct batch *batch);
void streams_wake_all(struct tunnel *tunnel);
void streams_lose_all(struct tunnel *tunnel, enum traffic_flag flag, const struct error *error);
