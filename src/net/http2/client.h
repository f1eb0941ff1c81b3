/* Requests to one server, over HTTP/2 and TLS. The client connects when a request needs it, shares that connection
 * among requests, and leaves it when it fails or the server sends GOAWAY. It pings a silent server.
 * Retrying a request is the caller's business. */
#pragma once

#include "net/http2/stream.h"
#include "net/http_proxy.h"

#include <event2/event.h>

struct http2_client;

struct http2_client_options {
    const char *host; /* A DNS name or an IP address. */
    uint16_t port;
    const char *expected_host;  /* What the certificate must name, if not `host`. */
    const char *roots_file;     /* Read at each connect. */
    const char *roots_pem;      /* With neither, the system's roots are used. */
    int64_t connect_timeout_ms; /* For the look-up, and for each address up to the end of its handshake. Zero: 5 s. */
    int64_t ping_after_ms;      /* Of silence. The answer may take a third as long. Zero: 30 s. */
    bool trusts_anyone;         /* Skips every check of the server's certificate. */
    struct http_proxy proxy;
    struct ip_addr plaintext_from; /* If set, there is no TLS, `host` is an address, and this is the client's. */
};

/* Copies the options. */
struct http2_client *http2_client_new(struct event_base *loop, const struct http2_client_options *options) ALLOCATES;
/* Accepts NULL. Its streams must have closed or been released. */
void http2_client_free(struct http2_client *client);
/* Later requests use a new connection; the present one closes after its last stream. */
void http2_client_retire_connection(struct http2_client *client);
/* Sets the client certificate and its key, or none if `pem` is empty. A change retires the connection. */
void http2_client_set_identity(struct http2_client *client, struct slice pem);
struct event_base *http2_client_loop(const struct http2_client *client);

struct http2_request {
    const char *method;
    const char *path;
    struct http2_headers headers;
    bool has_body; /* If so, it is sent with http2_stream_send and ended with http2_stream_finish. */
};

/* Every failure, that of connecting too, arrives through on_closed. */
struct http2_stream *http2_client_request(struct http2_client *client, const struct http2_request *request,
                                          const struct http2_stream_handler *handler, void *context) ALLOCATES;
