/* From a host's name to a TLS connection whose certificate has been checked, perhaps through an HTTP proxy. */
#pragma once

#include "net/http_proxy.h"
#include "net/tls/socket.h"

/* Borrowed until the dial ends. */
struct tls_target {
    const char *host;
    uint16_t port;
    const char *expected_host; /* What the certificate must name, if not `host`. */
    const char *roots_file;    /* With neither this nor `roots_pem`, the system's roots are used. */
    const char *roots_pem;
    bool trusts_anyone;
    bool speaks_http1;
    const char *identity_pem; /* A client certificate and its key, or NULL. */
    struct http_proxy proxy;
    int64_t timeout_ms; /* For the look-up, and for each address. */
};

struct tls_dial;

/* Tries each address of the host, or of the proxy, in turn. */
struct tls_dial *tls_dial_start(struct event_base *loop, const struct tls_target *target, tls_ready_callback *on_ready,
                                void *context) ALLOCATES;
void tls_dial_cancel(struct tls_dial *dial); /* Accepts NULL. */
