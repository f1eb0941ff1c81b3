/* An HTTP/2 session whose peer is the test. */
#pragma once

#include "hbone/h2/receive.h"

enum { RIG_STREAMS = 4 };

struct rig {
    struct h2_session session;
    struct h2_headers headers;
    struct h2_stream streams[RIG_STREAMS];
    size_t accepted;
    struct buffer data;   /* All that has arrived, on any stream. */
    struct buffer events; /* One word for each but data and windows: "request end reset(8) ". */
    bool hoards;          /* It gives no credit. */
    struct batch batch;
};

struct rig *rig_new(bool is_client, uint32_t window) ALLOCATES;
void rig_free(struct rig *rig);
DEFINE_AUTO(struct rig *, rig_free)

/* Feeds the bytes in pieces of random lengths, and accepts each request. */
void rig_feed(struct rig *rig, struct slice bytes);
/* Appends the queued frames and then as much of `data` on the first stream as the windows allow. */
void rig_drain(struct rig *rig, struct slice *data, struct buffer *out);
/* On the first stream. */
void rig_request(struct rig *rig, struct slice baggage);
void rig_respond(struct rig *rig);
