/* Serves HTTP/2 over TLS, with limits on connections, streams, headers and time. */
#pragma once

#include "net/http2/stream.h"

#include <event2/event.h>
#include <openssl/ssl.h>

struct http2_server;

/* Zero gives the default. */
struct http2_server_limits {
    uint32_t max_connections;     /* 20,000. At the limit, the oldest that has no stream makes room. */
    uint32_t max_streams;         /* 256 for each connection. */
    int64_t handshake_timeout_ms; /* 10 s; also for each header block. */
    int64_t idle_timeout_ms;      /* 30 min with no stream. */
    int64_t ping_after_ms;        /* 30 s of silence; the answer may take a third as long. */
};

struct http2_server_options {
    SSL_CTX *tls; /* The server takes its own reference. */
    struct http2_server_limits limits;
    /* A request's headers have come. Must attach to the stream or release it. */
    void (*on_request)(void *context, struct http2_stream *stream);
    void *context;
    bool invites_certificates; /* See tls_server_invite_certificate. */
};

struct http2_server_counters {
    uint64_t open_connections;
    uint64_t shed_connections; /* Refused or closed at the limit. */
    uint64_t failed_handshakes;
    uint64_t violations; /* Connections that broke a rule or a limit of HTTP/2. */
};

/* Takes `listening_fd`. */
struct http2_server *http2_server_new(struct event_base *loop, int listening_fd,
                                      const struct http2_server_options *options) ALLOCATES;
/* Accepts NULL. Streams that are still attached get on_closed from inside this call, which a callback must not make. */
void http2_server_free(struct http2_server *server);
/* For connections that are accepted from now on. The server takes its own reference. */
void http2_server_set_tls(struct http2_server *server, SSL_CTX *tls);
struct http2_server_counters http2_server_counters(const struct http2_server *server);
