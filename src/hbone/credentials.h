/* One workload's key, certificate chain and trusted roots, ready for handshakes in either direction.
 * Immutable, and shared between threads by reference count. */
#pragma once

#include "base/error.h"
#include "base/trust.h"

struct hbone_credentials;

/* The arguments are borrowed. `leaf` must match `key` and hold a SPIFFE identity; `intermediates` may be NULL. */
struct error *hbone_credentials_new(EVP_PKEY *key, X509 *leaf, STACK_OF(X509) *intermediates, X509_STORE *roots,
                                    struct hbone_credentials **ret) MUST_USE;
struct hbone_credentials *hbone_credentials_ref(struct hbone_credentials *credentials);
void hbone_credentials_unref(struct hbone_credentials *credentials); /* Accepts NULL. */
DEFINE_AUTO(struct hbone_credentials *, hbone_credentials_unref)

/* The leaf's SPIFFE identity. */
const char *hbone_credentials_identity(const struct hbone_credentials *credentials);
/* Makes `ssl` present the chain and trust the roots. */
bool hbone_credentials_apply(const struct hbone_credentials *credentials, SSL *ssl) MUST_USE;
