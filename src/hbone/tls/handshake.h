/* A mutual TLS 1.3 handshake, done by OpenSSL, on bytes and not on a socket. Its result is the record layer's state
 * and the peer's identity; nothing of OpenSSL's outlives it. */
#pragma once

#include "base/buffer.h"
#include "hbone/credentials.h"
#include "hbone/tls/records.h"

struct handshake;

/* A client goes on only with a server that `accepts` does; `context` must outlive the handshake. */
struct error *handshake_new_client(struct hbone_credentials *credentials, identity_filter *accepts, const void *context,
                                   struct handshake **ret) MUST_USE;
/* A server goes on with any client of its own trust domain. */
struct error *handshake_new_server(struct hbone_credentials *credentials, struct handshake **ret) MUST_USE;
void handshake_free(struct handshake *handshake); /* Accepts NULL. */

/* Consumes from `in` and appends to `out`, which holds an alert after a failure. Once the handshake is done, what is
 * left in `in` belongs to the record layer. A sound certificate with the wrong identity gives EACCES. */
struct error *handshake_advance(struct handshake *handshake, struct slice *in, struct buffer *out) MUST_USE;
bool handshake_is_done(const struct handshake *handshake);

struct handshake_peer {
    const char *identity; /* A SPIFFE URI, as a sealed text. */
    struct buffer chain;  /* The marks of its certificates; see revocations.h. */
    int64_t expires_ms;   /* When the first of them expires, by the wall clock. */
};

/* Call it once, when the handshake is done. */
struct error *handshake_take_result(struct handshake *handshake, struct records *ret, struct handshake_peer *ret_peer)
    MUST_USE;
void handshake_peer_done(struct handshake_peer *peer);
