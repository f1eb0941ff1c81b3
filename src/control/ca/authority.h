/* A signing key with its certificates, and their form in Istio's Secret. No I/O. */
#pragma once

#include "base/json.h"
#include "net/x509.h"

#define AUTHORITY_ROOTS_KEY "root-cert.pem"

struct authority {
    EVP_PKEY *key;
    X509 *signer;
    x509_list *chain; /* What goes between a leaf and the roots. Empty if the signer is a root. */
    x509_list *roots;
    /* The same two, as they are sent. */
    struct text_list chain_pems;
    char *roots_pem;
};

struct error *authority_generate(const char *trust_domain, int64_t now_ms, struct authority **ret) MUST_USE;
/* Reads the `data` of a Secret, in Istio's layout or in that of kubernetes.io/tls, which cert-manager writes. */
struct error *authority_read(const json_t *data, struct authority **ret) MUST_USE;
/* Sets its keys in `data`, in Istio's layout, and leaves the others. */
struct error *authority_write(const struct authority *authority, json_t *data) MUST_USE;
void authority_free(struct authority *authority); /* Accepts NULL. */
DEFINE_AUTO(struct authority *, authority_free)

int64_t authority_roots_end_ms(const struct authority *authority); /* When the first of them expires. */
bool authority_equal(const struct authority *a, const struct authority *b);
/* Goes by keys, so that it holds for a root that has expired or been issued again. */
bool authority_shares_root_key(const struct authority *authority, const x509_list *roots);
/* Whether `next` works, and can follow `current` (which may be NULL) while proxies hold certificates and roots of both.
 * Dates are checked against the clock. */
struct error *authority_check_successor(const struct authority *current, const struct authority *next, int64_t now_ms)
    MUST_USE;

/* Whether the signer is self-signed, and in the last fifth of its life or past it. */
bool authority_needs_renewal(const struct authority *authority, int64_t now_ms);
/* Keeps the key and the name, so that certificates from before and after trust one another. */
struct error *authority_renew(const struct authority *authority, int64_t now_ms, struct authority **ret) MUST_USE;

/* Certifies `key` for the names in `profile`, for `lifetime_ms` or until the signer expires. */
struct error *authority_issue(const struct authority *authority, struct x509_profile profile, EVP_PKEY *key,
                              int64_t now_ms, int64_t lifetime_ms, X509 **ret) MUST_USE;
