#include "base/trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

DEFINE_AUTO(GENERAL_NAMES *, GENERAL_NAMES_free)

char *x509_find_identity(const X509 *certificate, identity_filter *accepts, const void *context)
{
    AUTO(GENERAL_NAMES_free) GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    if (!names)
        ERR_clear_error();
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_URI)
            continue;
        const ASN1_IA5STRING *text = name->d.uniformResourceIdentifier;
        struct slice uri = slice_of(ASN1_STRING_get0_data(text), (size_t)ASN1_STRING_length(text));
        struct spiffe_id identity;
        if (spiffe_parse(uri, &identity) && accepts(context, &identity))
            return slice_dup(uri);
    }
    return NULL;
}

static bool accept_any(const void *context UNUSED, const struct spiffe_id *identity UNUSED)
{
    return true;
}

char *x509_identity(const X509 *certificate)
{
    return x509_find_identity(certificate, accept_any, NULL);
}

static int64_t wall_ms_of(const ASN1_TIME *time)
{
    struct tm parts;
    return time && ASN1_TIME_to_tm(time, &parts) ? (int64_t)timegm(&parts) * 1000 : 0;
}

int64_t x509_not_before_ms(const X509 *certificate)
{
    return wall_ms_of(X509_get0_notBefore(certificate));
}

int64_t x509_not_after_ms(const X509 *certificate)
{
    return wall_ms_of(X509_get0_notAfter(certificate));
}

X509_STORE *x509_store_new(const STACK_OF(X509) *roots)
{
    X509_STORE *store = must_allocate(X509_STORE_new());
    for (int i = 0; i < sk_X509_num(roots); i++)
        X509_STORE_add_cert(store, sk_X509_value(roots, i));
    /* Whatever is listed is an anchor, self-signed or not, as it is for Go and rustls: a CA may hand out an
     * intermediate as its root. */
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    return store;
}
