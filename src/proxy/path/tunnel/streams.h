/* A connection's place in its tunnel: joining and leaving, its window, and its turn to have its application's bytes
 * read into a batch. receiver.h has the other direction. Nothing here frees a connection or a tunnel. */
#pragma once

#include "proxy/path/connection/connection.h"
#include "proxy/path/tunnel/tunnel.h"

void stream_join(struct connection *connection, struct tunnel *tunnel);
/* Resets the stream with `code`, unless both sides have ended it. Harmless if the connection has no tunnel. */
void stream_leave(struct connection *connection, enum h2_code code);
/* Once both sides have ended it, the peer counts it as closed, even if the application has yet to read it all. */
void stream_leave_if_ended(struct connection *connection);
/* Its request or its answer has just been queued. */
void stream_open_window(struct connection *connection);
/* To `full` bytes, or as many as the settings allow. */
void stream_grow_window(struct connection *connection, size_t full);
/* Asks the tunnel to read from the application, if there is something to read. */
void stream_offer(struct connection *connection);
/* That much of the application's backlog has gone. */
void stream_note_delivered(struct connection *connection, size_t len);

bool streams_can_send(const struct tunnel *tunnel);
/* Fills an empty batch with the tunnel's queued frames and its streams' data, in turns. */
void streams_fill(struct tunnel *tunnel, struct batch *batch);
void streams_wake_all(struct tunnel *tunnel);
