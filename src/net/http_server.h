/* A small HTTP/1 server for health, metrics, debugging and webhooks. It limits connections, and the size and duration
 * of each request. An unknown path gets 404, and a known one with another method 405. */
#pragma once

#include "base/address.h"
#include "base/error.h"

#include <event2/event.h>

#define HTTP_TYPE_TEXT "text/plain; charset=utf-8"
#define HTTP_TYPE_JSON "application/json"

struct http_server;
struct http_request;
struct ssl_ctx_st;

enum http_method { HTTP_METHOD_GET = 1 /* And HEAD. */, HTTP_METHOD_POST = 2 };

struct http_route {
    const char *path; /* A "*" at its end matches anything. */
    unsigned methods; /* A set of http_method. */
    /* Must reply exactly once: now, or later but before the server is freed. The request lasts until then, even if
     * its client has gone. */
    void (*handle)(void *context, struct http_request *request);
};

struct http_server_options {
    const struct http_route *routes; /* Borrowed for the server's life. */
    size_t route_count;
    void *context;
    size_t max_body_bytes; /* Zero means 64 KiB. */
    bool only_loopback;    /* Any other peer gets 403. */
};

struct http_server *http_server_new(struct event_base *loop, const struct http_server_options *options) ALLOCATES;
void http_server_free(struct http_server *server); /* Accepts NULL. Not from inside a route. */
/* Either may be called several times. `address` is as for listen_tcp. */
struct error *http_server_listen(struct http_server *server, const char *address) MUST_USE;
/* Takes a listening stream socket, TCP or Unix. */
void http_server_adopt(struct http_server *server, int fd);
/* Connections that are accepted from now on speak TLS. The server takes its own reference. */
void http_server_set_tls(struct http_server *server, struct ssl_ctx_st *tls);

/* What these return is borrowed until the reply. */
const char *http_request_path(const struct http_request *request);
const char *http_request_header(const struct http_request *request, const char *name); /* NULL if absent. */
/* Fails past the last one. */
bool http_request_header_at(const struct http_request *request, size_t index, const char **ret_name,
                            const char **ret_value);
/* The decoded value of a query parameter: "" if it has none, NULL if it is absent. */
const char *http_request_query(struct http_request *request, const char *name);
struct slice http_request_body(const struct http_request *request);
struct ip_port http_request_peer(const struct http_request *request); /* Zero on a Unix socket. */

void http_reply(struct http_request *request, int status, const char *content_type, struct slice body);
void http_reply_text(struct http_request *request, int status, const char *format, ...) PRINTF_LIKE(3, 4);
/* 200, as OpenMetrics if the client accepts that, else as plain text. */
void http_reply_metrics(struct http_request *request, struct slice body);
