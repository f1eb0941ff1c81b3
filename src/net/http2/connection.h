/* What the files of this folder share; nothing else includes it.
 *
 * nghttp2's callbacks (session.c) only record what happened on a stream and mark it as having news. The connection
 * (connection.c) tells the streams' users afterwards (stream.c), one event at a time, so that they may call anything.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/list.h"
#include "base/vector.h"
#include "net/http2/budget.h"
#include "net/http2/stream.h"
#include "net/loop.h"

#include <nghttp2/nghttp2.h>
#include <openssl/ssl.h>

enum { HTTP2_MAX_HEADER_BYTES = 64 * KIB }; /* Headers and trailers together, counted as in RFC 9113 section 6.5.2. */

struct http2_connection_options {
    bool is_server;
    uint32_t max_streams;
    uint32_t stream_window;
    int64_t header_timeout_ms;
    int64_t idle_timeout_ms; /* Zero means none. */
    int64_t ping_after_ms;
    uint64_t *violations; /* May be NULL. Counts the connections that break a rule or a limit of HTTP/2. */
    void (*on_request)(void *owner, struct http2_stream *stream);
    /* May be NULL. Whether no stream has a user; this can come from inside any call. */
    void (*on_idle_changed)(void *owner, bool idle);
    /* The connection ended by itself, and is gone. */
    void (*on_closed)(void *owner);
};

struct http2_connection {
    struct event_base *loop;
    const struct http2_connection_options *options;
    void *owner; /* NULL once it has closed the connection. */
    nghttp2_session *session;

    SSL *tls; /* NULL until started, and in plaintext. */
    struct ip_port peer;
    struct event *readable, *writable;
    struct buffer output;

    struct list streams;
    struct list streams_with_news;
    size_t used_stream_count;
    struct http2_stream *reading_headers; /* Whose header block has begun and not ended. */

    struct timer *wake, *header_deadline, *idle_deadline, *liveness;
    int64_t last_heard_ms;
    struct http2_budget budget; /* Only a server charges it. */
    bool has_violated;
    bool ping_is_unanswered;
    bool is_retired;
    bool has_unread; /* The last pass ended at its limit. */
    bool is_running; /* Its callbacks are on the stack. */
    bool wants_pass; /* It was woken meanwhile. */
    struct error *failure;
};

/* A stream is freed when both its user and the session are done with it. */
struct http2_stream {
    struct http2_connection *connection;
    struct list link, news_link;
    int32_t id;
    bool is_used, is_in_session;
    const struct http2_stream_handler *handler;
    void *context;

    struct arena header_text;
    VECTOR(struct http2_header) headers;
    size_t header_bytes;
    bool has_headers, peer_finished;
    struct buffer input;
    size_t uncredited_bytes;
    bool is_paused;

    VECTOR(struct blob *) output;
    size_t output_index, output_offset, output_bytes;
    struct arena arena; /* For the headers and trailers that are sent. */
    nghttp2_nv *trailers;
    size_t trailer_count;
    bool finished, sent_end;

    struct {
        bool headers, peer_finished, drained;
    } news;
    struct error *failure;
};

/* `options` is borrowed. Requests may be made before the connection is started. */
struct http2_connection *http2_connection_new(struct event_base *loop, const struct http2_connection_options *options,
                                              void *owner) ALLOCATES;
void http2_connection_start(struct http2_connection *connection, SSL *tls); /* Takes `tls`. */
/* The same in plaintext. Takes `fd`, which may still be connecting. */
void http2_connection_start_on(struct http2_connection *connection, int fd);
/* Acts on decrypted bytes. An error is a violation, and must end the connection. */
struct error *http2_connection_take(struct http2_connection *connection, struct slice bytes) MUST_USE;
/* Takes `error`, and ends the connection from the loop. */
void http2_connection_fail(struct http2_connection *connection, struct error *error);
void http2_connection_note_violation(struct http2_connection *connection);
/* Sends what it can without waiting, and frees the connection. The owner is not called again. */
void http2_connection_close(struct http2_connection *connection);
/* The connection ends after its last stream. */
void http2_connection_retire(struct http2_connection *connection);
/* Asks for a pass of sending and telling. */
void http2_connection_wake(struct http2_connection *connection);
void http2_connection_count_user(struct http2_connection *connection, int change);

nghttp2_session *http2_session_new(struct http2_connection *connection) ALLOCATES;
nghttp2_data_provider http2_session_body_of(struct http2_stream *stream);

struct http2_stream *http2_stream_new(struct http2_connection *connection) ALLOCATES;
void http2_stream_use(struct http2_stream *stream);
void http2_stream_mark_news(struct http2_stream *stream);
/* Tells the user one thing, or else takes the stream off the list of those with news. May free the stream. */
void http2_stream_tell(struct http2_stream *stream);
/* Takes `error`, which may be NULL. */
void http2_stream_leave_session(struct http2_stream *stream, struct error *error);
/* Moves queued bytes to `out`, and says how many. */
size_t http2_stream_take_output(struct http2_stream *stream, uint8_t *out, size_t room);
/* Writes `headers` to `out` as nghttp2 wants them. The text lasts as long as the stream. */
void http2_stream_convert_headers(struct http2_stream *stream, struct http2_headers headers, nghttp2_nv *out);
