/* Opens a tunnel through an HTTP proxy with CONNECT (RFC 9110 section 9.3.6), for a protocol in which the client
 * speaks first. */
#pragma once

#include "base/error.h"

#include <event2/event.h>
#include <stdint.h>

struct http_proxy {
    const char *host; /* NULL for no proxy. */
    uint16_t port;
    const char *authorization; /* The value of Proxy-Authorization, or NULL. */
};

struct http_proxy_tunnel;

/* Runs once, from the loop, and the handle is gone by then. Either `error` is set, and borrowed, or the callback takes
 * `fd`. */
typedef void http_proxy_callback(void *context, const struct error *error, int fd);

struct http_proxy_request {
    const char *host;
    uint16_t port;
    const char *authorization;
    int64_t timeout_ms;
};

/* Takes `fd`, a non-blocking socket that may still be connecting to the proxy. */
struct http_proxy_tunnel *http_proxy_tunnel_start(struct event_base *loop, int fd,
                                                  const struct http_proxy_request *request,
                                                  http_proxy_callback *on_done, void *context) ALLOCATES;
void http_proxy_tunnel_cancel(struct http_proxy_tunnel *tunnel); /* Accepts NULL. */
