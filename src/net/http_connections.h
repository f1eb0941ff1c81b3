/* The connections of an evhttp server, for http_server.c. evhttp has no limit on their number and none on a request's
 * whole duration, so those are kept here. A connection carries one request. */
#pragma once

#include "base/address.h"
#include "base/memory.h"

#include <event2/http.h>

struct http_connection;
struct http_connections;
struct ssl_ctx_st;

/* Takes charge of whatever `http` accepts, and sets its limits on size. */
struct http_connections *http_connections_new(struct event_base *loop, struct evhttp *http, size_t max_body_bytes)
    ALLOCATES;
void http_connections_free(struct http_connections *all); /* After evhttp_free. */
/* For those that are accepted from now on. Takes its own reference. */
void http_connections_set_tls(struct http_connections *all, struct ssl_ctx_st *tls);

/* While a route works on a request, its connection has no deadline and is never closed to make room. A claim starts
 * zeroed, and must not move until it ends. */
struct http_claim {
    struct http_connection *connection; /* NULL if the client has gone. */
    struct ip_port peer;
};

void http_claim_begin(struct http_claim *claim, struct http_connections *all, struct evhttp_request *request);
void http_claim_end(struct http_claim *claim); /* Starts the client's time to read the reply. */
