/* Turns the bytes that a session receives into events. Frames may be cut anywhere, and data is never copied. */
#pragma once

#include "hbone/h2/session.h"

enum h2_event_type {
    H2_EVENT_NONE,     /* The input is used up. */
    H2_EVENT_REQUEST,  /* Call h2_accept now. */
    H2_EVENT_RESPONSE, /* The final one. */
    H2_EVENT_DATA,     /* May be empty, if it ends the stream. */
    H2_EVENT_RESET,    /* The stream has left the session. H2_REFUSED_STREAM means that the peer did nothing for it. */
    H2_EVENT_WINDOW,   /* A stream that could not send now can; with no stream, any may. */
    H2_EVENT_FAILED,   /* The session is over, and its GOAWAY is queued. */
};

struct h2_event {
    enum h2_event_type type;
    struct h2_stream *stream;
    struct slice data;
    bool end;           /* With a request, a response or data: the peer has ended the stream. */
    uint32_t code;      /* The status of a response, or the code of a reset or a failure. */
    const char *reason; /* Of a failure. */
};

/* Consumes from `in` up to the next event. The fields of a request or a response are left in `headers`. */
struct h2_event h2_receive(struct h2_session *session, struct slice *in, struct h2_headers *headers);
