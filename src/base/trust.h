/* Whom a certificate names, for how long, and what anchors it. Tunnels and the control path must agree on these.
 * Safe on any thread. */
#pragma once

#include "base/memory.h"
#include "base/spiffe.h"

#include <openssl/x509.h>

typedef bool identity_filter(const void *context, const struct spiffe_id *identity);

/* The first URI name that is a SPIFFE identity, which the caller frees, or NULL. */
char *x509_identity(const X509 *certificate) MUST_USE;
/* The same among those that `accepts` does. */
char *x509_find_identity(const X509 *certificate, identity_filter *accepts, const void *context) MUST_USE;

/* Wall-clock times; zero if unreadable. */
int64_t x509_not_before_ms(const X509 *certificate);
int64_t x509_not_after_ms(const X509 *certificate);

/* A store that trusts `roots`, which the caller frees. */
X509_STORE *x509_store_new(const STACK_OF(X509) *roots) ALLOCATES;
DEFINE_AUTO(X509_STORE *, X509_STORE_free)
