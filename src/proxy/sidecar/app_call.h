/* One HTTP request to a server of this pod, made as the kubelet makes a probe: no certificate is checked, and
 * redirects are followed while they stay on the host. */
#pragma once

#include "base/address.h"
#include "base/error.h"
#include "net/http2/stream.h"

struct app_call;
struct event_base;

/* It is copied. */
struct app_request {
    struct ip_addr source; /* May be empty. */
    struct ip_port server;
    bool uses_tls, is_post;
    const char *path;
    const char *host; /* NULL for the server's address. */
    struct http2_headers headers;
    size_t max_body_bytes;
    int64_t timeout_ms; /* For it all. */
};

struct app_response {
    int status;
    struct slice body;
    bool is_cut; /* At max_body_bytes. */
};

/* Runs once, from the loop, with one of the two, which it borrows. The handle is gone by then. */
typedef void app_answered_fn(void *context, const struct error *error, const struct app_response *response);

struct app_call *app_call_start(struct event_base *loop, const struct app_request *request, app_answered_fn *done,
                                void *context) ALLOCATES;
void app_call_cancel(struct app_call *call); /* Accepts NULL. */
