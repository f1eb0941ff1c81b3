/* What the frames other than DATA do to a session, and what a peer pays for a breach. receive.c, which cuts the input
 * into frames and streams the data, is the only user. */
#pragma once

#include "hbone/h2/receive.h"

/* Acts on the reader's frame, whose place and length have been checked. */
struct h2_event h2_receive_control(struct h2_session *session, struct slice payload, struct h2_headers *headers);

/* Each returns the event that tells the caller. Losing a stream says nothing to the peer. */
struct h2_event h2_fail(struct h2_session *session, enum h2_code code, const char *reason);
struct h2_event h2_reset_stream(struct h2_session *session, struct h2_stream *stream, enum h2_code code);
struct h2_event h2_lose_stream(struct h2_session *session, struct h2_stream *stream, uint32_t code);

/* Every frame that makes work and moves no data is paid for. A session that has run out ends at its next frame. */
void h2_spend(struct h2_session *session);
/* For a frame that may answer something of ours, which a peer is free to do in many small steps. */
void h2_count_echo(struct h2_session *session);

/* Only clients open streams, so even IDs are idle for ever. */
static inline bool h2_is_idle(const struct h2_session *session, uint32_t stream_id)
{
    return stream_id % 2 == 0 || stream_id > session->highest_id;
}
