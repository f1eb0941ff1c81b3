/* Keys, signing requests and certificates, as OpenSSL's own objects. Safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "base/trust.h"

typedef STACK_OF(X509) x509_list;

void x509_list_free(x509_list *list); /* Frees the certificates too. Accepts NULL. */

DEFINE_AUTO(EVP_PKEY *, EVP_PKEY_free)
DEFINE_AUTO(X509 *, X509_free)
DEFINE_AUTO(X509_REQ *, X509_REQ_free)
DEFINE_AUTO(x509_list *, x509_list_free)

/* An error that ends in the reason for this thread's latest OpenSSL failure, whose queue it empties. */
struct error *error_from_openssl(int code, const char *what) ALLOCATES;

struct error *x509_key_generate(EVP_PKEY **ret) MUST_USE; /* P-256. */
/* PKCS #8, PKCS #1 or SEC 1, without a password. */
struct error *x509_key_parse(struct slice pem, EVP_PKEY **ret) MUST_USE;
struct error *x509_key_add_pem(struct buffer *out, const EVP_PKEY *key) MUST_USE;

/* Appends a request in PEM with an empty subject and one URI name. */
struct error *x509_request_add_pem(struct buffer *out, EVP_PKEY *key, const char *uri) MUST_USE;
/* Checks the request's signature, and that its key is of a sound type and size. */
struct error *x509_request_parse(struct slice pem, X509_REQ **ret) MUST_USE;

/* Appends every certificate in `pem` to *list, which is created if it is NULL. Fails, and changes nothing, if there is
 * none or one is damaged. */
struct error *x509_list_parse(struct slice pem, x509_list **list) MUST_USE;
void x509_add_pem(struct buffer *out, const X509 *certificate);
/* Checks the path and its dates. `intermediates` may be NULL. */
struct error *x509_verify(X509 *certificate, x509_list *intermediates, x509_list *roots) MUST_USE;

struct x509_profile {
    bool is_authority;        /* Otherwise a leaf, for TLS clients and servers. */
    const char *organization; /* May be NULL, as may the next three. */
    const char *common_name;  /* At most 64 bytes. */
    const char *uri;
    const struct text_list *hosts; /* DNS names and IP addresses. */
    int64_t not_before_ms;
    int64_t not_after_ms;
};

/* Certifies the public half of `key`. With no `issuer`, the certificate is self-signed and `issuer_key` is `key`. */
struct error *x509_issue(const struct x509_profile *profile, EVP_PKEY *key, X509 *issuer, EVP_PKEY *issuer_key,
                         X509 **ret) MUST_USE;
/* The same self-signed certificate with new dates and a new serial number. */
struct error *x509_reissue_root(const X509 *root, EVP_PKEY *key, int64_t not_before_ms, int64_t not_after_ms,
                                X509 **ret) MUST_USE;
