/* TLS contexts for the control path: version 1.2 or later, AEAD ciphers, HTTP/2, and no resumption.
 * Arguments are borrowed. */
#pragma once

#include "net/x509.h"

#include <openssl/ssl.h>

DEFINE_AUTO(SSL_CTX *, SSL_CTX_free)

/* Servers must chain to `roots`, or to the system's roots if that is NULL. */
struct error *tls_client_context_new(x509_list *roots, SSL_CTX **ret) MUST_USE;
/* Makes the context offer a client certificate. `pem` holds it, then any intermediates, and its key. */
struct error *tls_client_context_set_identity(SSL_CTX *context, struct slice pem) MUST_USE;
/* A connection that accepts only a certificate for `host`, which is a DNS name or an IP address. */
struct error *tls_client_new(SSL_CTX *context, const char *host, SSL **ret) MUST_USE;

/* `intermediates` may be NULL. */
struct error *tls_server_context_new(EVP_PKEY *key, X509 *leaf, x509_list *intermediates, SSL_CTX **ret) MUST_USE;
/* Asks the client for a certificate, and accepts any or none: whoever reads it must verify it. */
void tls_server_invite_certificate(SSL *tls);
void tls_client_offer_http1(SSL *tls); /* In place of HTTP/2. */
/* A connection on such a context that agrees on HTTP/1.1 instead. */
SSL *tls_server_new_for_http1(SSL_CTX *context) ALLOCATES;
