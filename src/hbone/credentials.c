#include "hbone/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdatomic.h>

struct hbone_credentials {
    atomic_uint references;
    char *identity;
    EVP_PKEY *key;
    X509 *leaf;
    STACK_OF(X509) *intermediates;
    X509_STORE *roots;
};

struct error *hbone_credentials_new(EVP_PKEY *key, X509 *leaf, STACK_OF(X509) *intermediates, X509_STORE *roots,
                                    struct hbone_credentials **ret)
{
    if (!X509_check_private_key(leaf, key)) {
        ERR_clear_error();
        return error_new(EINVAL, "the certificate is for another key");
    }
    AUTO_FREE char *identity = x509_identity(leaf);
    if (!identity)
        return error_new(EINVAL, "the certificate holds no SPIFFE identity");

    struct hbone_credentials *credentials = NEW(struct hbone_credentials);
    credentials->references = 1;
    credentials->identity = TAKE_PTR(identity);
    credentials->key = key;
    EVP_PKEY_up_ref(key);
    credentials->leaf = leaf;
    X509_up_ref(leaf);
    credentials->intermediates = intermediates ? must_allocate(X509_chain_up_ref(intermediates)) : NULL;
    credentials->roots = roots;
    X509_STORE_up_ref(roots);
    *ret = credentials;
    return NULL;
}

struct hbone_credentials *hbone_credentials_ref(struct hbone_credentials *credentials)
{
    credentials->references++;
    return credentials;
}

void hbone_credentials_unref(struct hbone_credentials *credentials)
{
    if (!credentials || --credentials->references > 0)
        return;
    X509_STORE_free(credentials->roots);
    sk_X509_pop_free(credentials->intermediates, X509_free);
    X509_free(credentials->leaf);
    EVP_PKEY_free(credentials->key);
    free(credentials->identity);
    free(credentials);
}

const char *hbone_credentials_identity(const struct hbone_credentials *credentials)
{
    return credentials->identity;
}

bool hbone_credentials_apply(const struct hbone_credentials *credentials, SSL *ssl)
{
    return SSL_use_cert_and_key(ssl, credentials->leaf, credentials->key, credentials->intermediates, 1) &&
           SSL_set1_verify_cert_store(ssl, credentials->roots);
}
