/* TLS on non-blocking TCP sockets. An SSL object from here owns its socket, which SSL_free closes. */
#pragma once

#include "net/tls/context.h"

#include <event2/event.h>

/* Runs once, from the loop, and the handle is gone by then. Either `error` is set, and borrowed, or the callback takes
 * `tls`, whose handshake is complete. */
typedef void tls_ready_callback(void *context, const struct error *error, SSL *tls);

struct tls_handshake;

/* Takes `tls`, which is set to connect or to accept, and `fd`, which may still be connecting. */
struct tls_handshake *tls_handshake_start(struct event_base *loop, SSL *tls, int fd, int64_t timeout_ms,
                                          tls_ready_callback *on_ready, void *context) ALLOCATES;
void tls_handshake_cancel(struct tls_handshake *handshake); /* Accepts NULL. */

/* Call before each SSL_read, SSL_write or handshake step: they report through state that they do not clear. */
void tls_socket_begin(void);
/* Explains a result of zero or less. Without an error, *ret_wait is the event to wait for: EV_READ or EV_WRITE. */
struct error *tls_socket_explain(SSL *tls, int result, short *ret_wait) MUST_USE;
