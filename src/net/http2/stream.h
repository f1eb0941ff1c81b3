/* One HTTP/2 request and its response, from either end.
 *
 * Callbacks come only from the loop, never from inside a call made here, and may call anything, including what frees
 * the stream or its client. */
#pragma once

#include "base/address.h"
#include "base/error.h"
#include "net/blob.h"

struct http2_stream;
struct ssl_st;

struct http2_header {
    const char *name; /* Sent in lower case. */
    const char *value;
};

struct http2_headers {
    const struct http2_header *items;
    size_t len;
};

/* For a block that is written in place: HTTP2_HEADERS({":status", "200"}, {"a", "b"}). */
#define HTTP2_HEADERS(...)                                                                                             \
    ((struct http2_headers){(const struct http2_header[]){__VA_ARGS__},                                                \
                            ARRAY_LEN(((const struct http2_header[]){__VA_ARGS__}))})

/* Only on_closed is required. */
struct http2_stream_handler {
    /* The response's final headers have come. Clients only. */
    void (*on_response)(void *context, int status);
    void (*on_data)(void *context, struct slice data);
    /* The peer has sent everything, trailers included. */
    void (*on_peer_finished)(void *context);
    /* All that was queued has gone to the connection. */
    void (*on_drained)(void *context);
    /* The last callback, after which the stream is gone. `error` is NULL if both sides finished. Its code is
     * ECANCELED if the peer cancelled this stream alone. */
    void (*on_closed)(void *context, const struct error *error);
};

/* `handler` is borrowed. */
void http2_stream_attach(struct http2_stream *stream, const struct http2_stream_handler *handler, void *context);
/* Gives the stream up, with no more callbacks. If this side has finished, a server still delivers what it queued;
 * in every other case the stream is reset. Accepts NULL. */
void http2_stream_release(struct http2_stream *stream);

/* The first such header or trailer that has come, or NULL. Borrowed until the stream is closed or released. */
const char *http2_stream_header(const struct http2_stream *stream, const char *name);
struct ip_port http2_stream_peer(const struct http2_stream *stream);
const struct ssl_st *http2_stream_tls(const struct http2_stream *stream);

/* Servers only, and before any data. With `finish`, the response has no body. */
void http2_stream_respond(struct http2_stream *stream, struct http2_headers headers, bool finish);
/* Queues a reference to `data`. The queue has no limit of its own: a sender that can outrun its peer waits for
 * on_drained. */
void http2_stream_send(struct http2_stream *stream, struct blob *data);
size_t http2_stream_queued_bytes(const struct http2_stream *stream);
/* Ends this side after what is queued. `trailers` may be empty. */
void http2_stream_finish(struct http2_stream *stream, struct http2_headers trailers);
/* While paused, the peer gets no new flow-control credit, so on_data brings at most one more window. */
void http2_stream_set_paused(struct http2_stream *stream, bool paused);

/* Whether a header from configuration can be sent. The error does not repeat the value, which may be a secret. */
struct error *http2_header_check(const struct http2_header *header) MUST_USE;
