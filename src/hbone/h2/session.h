/* One HTTP/2 connection that carries CONNECT streams, in either role: its state, and all that it sends.
 * It does no I/O and reads no clock. receive.h is the other half. */
#pragma once

#include "base/vector.h"
#include "hbone/h2/headers.h"
#include "hbone/tls/batch.h"

/* Until the server has said how many it takes; RFC 9113 section 6.5.2 recommends no less. */
enum { H2_ASSUMED_PEER_STREAMS = 100 };

/* What the peer is told. */
struct h2_limits {
    uint32_t stream_window; /* The windows are at least H2_DEFAULT_WINDOW. */
    uint32_t session_window;
    uint32_t frame_size;
    uint32_t streams; /* Open at once. A client keeps to it too. */
};

/* How much the peer may send. */
struct h2_inflow {
    uint32_t window;
    uint32_t credit; /* Earned back, and not yet announced. */
    uint32_t full;   /* The window when nothing is owed. */
};

/* The caller provides the storage, zeroed, and keeps it until the stream has left its session. */
struct h2_stream {
    uint32_t id; /* 0 while it is in no session. */
    int32_t send_window;
    struct h2_inflow inflow;
    bool answered;
    bool sent_end;
    bool received_end;
};

enum h2_phase { H2_READING_PREFACE, H2_READING_HEADER, H2_READING_PAYLOAD };

struct h2_reader {
    enum h2_phase phase;
    struct h2_frame frame;
    uint32_t left;    /* Of the payload. */
    uint8_t gathered; /* Of the preface or the header. */
    uint8_t header[H2_FRAME_HEADER_LEN];
    bool needs_pad_length;
    uint8_t padding;
    struct buffer payload; /* Of a frame other than DATA, if it arrives in pieces. */

    uint32_t block_stream_id; /* Not 0 while a header block is incomplete. */
    bool block_ends_stream;
    struct buffer block;
    nghttp2_hd_inflater *table;
};

struct h2_session {
    struct h2_limits limits;
    VECTOR(struct h2_stream *) streams; /* By rising ID. */
    struct buffer control;              /* Frames to send before any more data. */
    struct h2_reader reader;
    struct h2_inflow inflow;
    int32_t send_window;
    uint32_t highest_id; /* Of any stream so far. */
    uint32_t last_id;    /* Streams above this are not served; a GOAWAY from the server lowers it. */
    uint32_t budget;     /* How many more frames that achieve nothing are tolerated. */
    uint32_t echoes; /* Window updates, and ends of streams that have gone, since a tick, a new stream or our data. */
    struct {
        uint32_t stream_window;
        uint32_t frame_size;
        uint32_t streams;
    } peer;
    uint8_t silent_ticks;
    bool is_client;
    bool greeted; /* The peer's first SETTINGS has arrived. */
    bool failed;
    bool warned_of_goaway;
    bool going_away; /* No more streams will open. */
};

/* Queues the preface. */
void h2_init(struct h2_session *session, bool is_client, const struct h2_limits *limits);
void h2_done(struct h2_session *session);

/* How many streams a client may have open at once; 0 if it may open no more. */
uint32_t h2_stream_capacity(const struct h2_session *session);
void h2_request(struct h2_session *session, struct h2_stream *stream, const struct h2_fields *fields);
/* A server calls this for a request event, before it receives anything else. */
void h2_accept(struct h2_session *session, struct h2_stream *stream, bool ended);
/* With `last`, the stream ends and leaves the session. */
void h2_respond(struct h2_session *session, struct h2_stream *stream, const struct h2_fields *fields, bool last);
/* The stream leaves the session, and is reset with `code` unless both sides have ended it. Harmless if it has left. */
void h2_close_stream(struct h2_session *session, struct h2_stream *stream, enum h2_code code);

/* Every byte of a data event must be given back to both windows in the end. The two are apart so that a stalled stream
 * need not hold up its session. */
void h2_credit_stream(struct h2_session *session, struct h2_stream *stream, size_t len);
void h2_credit_session(struct h2_session *session, size_t len);
/* A window never shrinks. */
void h2_grow_window(struct h2_session *session, struct h2_stream *stream, uint32_t full);

/* Moves queued frames into the batch, and says whether all did fit. Data may follow only then. */
bool h2_write_control(struct h2_session *session, struct batch *batch);

/* Enough for a full batch in the smallest frames, each split by a gap. */
enum { H2_MAX_SPANS = 2 * BATCH_RECORDS + 2 };

struct h2_room {
    struct iovec spans[H2_MAX_SPANS];
    size_t count;
    size_t len;
};

/* How much the flow-control windows let the stream send. */
size_t h2_send_window(const struct h2_session *session, const struct h2_stream *stream);
/* Finds where in the batch the stream's next bytes go, in at most `max_spans` pieces. There may be no room. */
void h2_find_room(const struct h2_session *session, const struct h2_stream *stream, struct batch *batch,
                  size_t max_spans, struct h2_room *ret);
/* Frames the first `len` bytes of the room that was just found. */
void h2_commit_data(struct h2_session *session, struct h2_stream *stream, struct batch *batch, size_t len);
void h2_end_stream(struct h2_session *session, struct h2_stream *stream);

/* Lets open streams finish. A server also serves the requests that are already on their way. */
void h2_go_away(struct h2_session *session);
/* With no warning: no later request is served. */
void h2_queue_last_goaway(struct h2_session *session, enum h2_code code);

enum { H2_TICK_MS = 10000 };
/* Call it every H2_TICK_MS. It pings a silent peer, and returns false once that has gone unanswered for two ticks. */
bool h2_tick(struct h2_session *session);

/* The rest is for src/hbone alone. */
enum { H2_FULL_BUDGET = 2000, H2_FREE_ECHOES = 10000 };
struct h2_stream *h2_find_stream(const struct h2_session *session, uint32_t id);
void h2_insert_stream(struct h2_session *session, struct h2_stream *stream);
void h2_remove_stream(struct h2_session *session, struct h2_stream *stream);
void h2_queue_frame(struct h2_session *session, struct h2_frame frame, struct slice payload);
/* As HEADERS and as many CONTINUATION frames as it takes. `flags` may have END_STREAM and END_HEADERS. */
void h2_add_block(struct buffer *out, uint32_t stream_id, struct slice block, uint8_t flags);
void h2_queue_reset(struct h2_session *session, uint32_t stream_id, enum h2_code code);
#define H2_GOAWAY_PING "goingawy"
