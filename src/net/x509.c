#include "net/x509.h"

#include "base/address.h"
#include "base/random.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

enum {
    MIN_SECURITY_BITS = 112, /* RSA 2048 and P-224. */
    MAX_KEY_BITS = 8192,     /* Bounds the time that checking a signature takes. */
    SERIAL_BYTES = 16,
};

DEFINE_AUTO(BIO *, BIO_free)
DEFINE_AUTO(BIGNUM *, BN_free)
DEFINE_AUTO(GENERAL_NAMES *, GENERAL_NAMES_free)
DEFINE_AUTO(X509_STORE_CTX *, X509_STORE_CTX_free)
DEFINE_AUTO(X509_EXTENSION *, X509_EXTENSION_free)

void x509_list_free(x509_list *list)
{
    sk_X509_pop_free(list, X509_free);
}

struct error *error_from_openssl(int code, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason ? error_new(code, "%s: %s", what, reason) : error_new(code, "%s", what);
}

static BIO *reader_of(struct slice pem)
{
    return must_allocate(BIO_new_mem_buf(pem.len ? pem.data : (const uint8_t *)"", (int)min_size(pem.len, INT_MAX)));
}

static void add_written(struct buffer *out, BIO *writer)
{
    char *data;
    long len = BIO_get_mem_data(writer, &data);
    buffer_add(out, slice_of(data, (size_t)len));
}

/* Without this, an encrypted PEM block makes OpenSSL prompt on the terminal. */
static int no_password(char *out UNUSED, int size UNUSED, int writing UNUSED, void *context UNUSED)
{
    return -1;
}

struct error *x509_key_generate(EVP_PKEY **ret)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    if (!key)
        return error_from_openssl(EIO, "generate a key");
    *ret = key;
    return NULL;
}

struct error *x509_key_parse(struct slice pem, EVP_PKEY **ret)
{
    AUTO(BIO_free) BIO *reader = reader_of(pem);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(reader, NULL, no_password, NULL);
    ERR_clear_error();
    if (!key)
        return error_new(EINVAL, "not an unencrypted private key in PEM");
    *ret = key;
    return NULL;
}

struct error *x509_key_add_pem(struct buffer *out, const EVP_PKEY *key)
{
    AUTO(BIO_free) BIO *writer = must_allocate(BIO_new(BIO_s_secmem()));
    if (!PEM_write_bio_PrivateKey(writer, key, NULL, NULL, 0, NULL, NULL))
        return error_from_openssl(EIO, "write a private key");
    add_written(out, writer);
    return NULL;
}

/* Names are built as objects: OpenSSL's text syntax would give a meaning to commas in them. */
static void add_name(GENERAL_NAMES *names, int type, struct slice value)
{
    ASN1_STRING *string =
        must_allocate(ASN1_STRING_type_new(type == GEN_IPADD ? V_ASN1_OCTET_STRING : V_ASN1_IA5STRING));
    GENERAL_NAME *name = must_allocate(GENERAL_NAME_new());
    GENERAL_NAME_set0_value(name, type, string);
    if (!ASN1_STRING_set(string, value.data, (int)value.len) || !sk_GENERAL_NAME_push(names, name))
        abort(); /* Out of memory. */
}

static GENERAL_NAMES *names_new(const char *uri, const struct text_list *hosts)
{
    GENERAL_NAMES *names = must_allocate(GENERAL_NAMES_new());
    if (uri)
        add_name(names, GEN_URI, slice_of_text(uri));
    for (size_t i = 0; hosts && i < hosts->len; i++) {
        struct slice host = slice_of_text(hosts->items[i]);
        struct ip_addr ip;
        if (ip_addr_parse(host, &ip))
            add_name(names, GEN_IPADD, ip_addr_slice(&ip));
        else
            add_name(names, GEN_DNS, host);
    }
    return names;
}

/* Ed25519 and Ed448 name their own digest. */
static const EVP_MD *digest_for(const EVP_PKEY *key)
{
    return EVP_PKEY_is_a(key, "ED25519") || EVP_PKEY_is_a(key, "ED448") ? NULL : EVP_sha256();
}

struct error *x509_request_add_pem(struct buffer *out, EVP_PKEY *key, const char *uri)
{
    AUTO(X509_REQ_free) X509_REQ *request = must_allocate(X509_REQ_new());
    AUTO(GENERAL_NAMES_free) GENERAL_NAMES *names = names_new(uri, NULL);
    AUTO(BIO_free) BIO *writer = must_allocate(BIO_new(BIO_s_mem()));
    STACK_OF(X509_EXTENSION) *extensions = NULL;
    bool ok = X509V3_add1_i2d(&extensions, NID_subject_alt_name, names, true, X509V3_ADD_DEFAULT) == 1 &&
              X509_REQ_add_extensions(request, extensions) && X509_REQ_set_pubkey(request, key) &&
              X509_REQ_sign(request, key, digest_for(key)) > 0 && PEM_write_bio_X509_REQ(writer, request);
    sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
    if (!ok)
        return error_from_openssl(EIO, "make a signing request");
    add_written(out, writer);
    return NULL;
}

static bool key_is_sound(const EVP_PKEY *key)
{
    if (EVP_PKEY_is_a(key, "EC")) {
        char curve[32];
        return EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL) &&
               (text_equal(curve, SN_X9_62_prime256v1) || text_equal(curve, SN_secp384r1) ||
                text_equal(curve, SN_secp521r1));
    }
    return (EVP_PKEY_is_a(key, "RSA") || EVP_PKEY_is_a(key, "ED25519")) &&
           EVP_PKEY_get_security_bits(key) >= MIN_SECURITY_BITS && EVP_PKEY_get_bits(key) <= MAX_KEY_BITS;
}

struct error *x509_request_parse(struct slice pem, X509_REQ **ret)
{
    AUTO(BIO_free) BIO *reader = reader_of(pem);
    AUTO(X509_REQ_free) X509_REQ *request = PEM_read_bio_X509_REQ(reader, NULL, no_password, NULL);
    if (!request)
        return error_from_openssl(EINVAL, "not a signing request in PEM");
    EVP_PKEY *key = X509_REQ_get0_pubkey(request);
    if (!key || !key_is_sound(key)) {
        ERR_clear_error();
        return error_new(EINVAL, "the key must be P-256, P-384, P-521, Ed25519, or RSA of 2048 to %d bits",
                         MAX_KEY_BITS);
    }
    if (X509_REQ_verify(request, key) != 1) {
        ERR_clear_error();
        return error_new(EINVAL, "the signature of the signing request is wrong");
    }
    *ret = TAKE_PTR(request);
    return NULL;
}

struct error *x509_list_parse(struct slice pem, x509_list **list)
{
    AUTO(BIO_free) BIO *reader = reader_of(pem);
    AUTO(x509_list_free) x509_list *found = must_allocate(sk_X509_new_null());
    ERR_clear_error();
    for (X509 *certificate; (certificate = PEM_read_bio_X509(reader, NULL, no_password, NULL));) {
        if (!sk_X509_push(found, certificate))
            abort(); /* Out of memory. */
    }
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return error_from_openssl(EINVAL, "a certificate is damaged");
    ERR_clear_error();
    if (sk_X509_num(found) == 0)
        return error_new(EINVAL, "no certificate in PEM");
    if (!*list)
        *list = TAKE_PTR(found);
    else if (!X509_add_certs(*list, found, X509_ADD_FLAG_UP_REF))
        abort(); /* Out of memory. */
    return NULL;
}

void x509_add_pem(struct buffer *out, const X509 *certificate)
{
    AUTO(BIO_free) BIO *writer = must_allocate(BIO_new(BIO_s_mem()));
    PEM_write_bio_X509(writer, certificate);
    add_written(out, writer);
}

struct error *x509_verify(X509 *certificate, x509_list *intermediates, x509_list *roots)
{
    AUTO(X509_STORE_free) X509_STORE *store = x509_store_new(roots);
    AUTO(X509_STORE_CTX_free) X509_STORE_CTX *check = must_allocate(X509_STORE_CTX_new());
    bool is_valid = X509_STORE_CTX_init(check, store, certificate, intermediates) && X509_verify_cert(check) == 1;
    ERR_clear_error();
    return is_valid ? NULL : error_new(EINVAL, "%s", X509_verify_cert_error_string(X509_STORE_CTX_get_error(check)));
}

static bool set_serial(X509 *certificate)
{
    uint8_t bytes[SERIAL_BYTES];
    random_secret(bytes, sizeof(bytes));
    AUTO(BN_free) BIGNUM *number = must_allocate(BN_bin2bn(bytes, sizeof(bytes), NULL));
    return BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate)) != NULL;
}

static bool set_dates(X509 *certificate, int64_t not_before_ms, int64_t not_after_ms)
{
    return ASN1_TIME_set(X509_getm_notBefore(certificate), not_before_ms / 1000) &&
           ASN1_TIME_set(X509_getm_notAfter(certificate), not_after_ms / 1000);
}

static bool add_to_subject(X509 *certificate, int nid, const char *value)
{
    return !value || X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_UTF8,
                                                (const uint8_t *)value, -1, -1, 0);
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *constant)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    AUTO(X509_EXTENSION_free) X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, constant);
    return extension && X509_add_ext(certificate, extension, -1);
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct x509_profile *profile)
{
    AUTO(GENERAL_NAMES_free) GENERAL_NAMES *names = names_new(profile->uri, profile->hosts);
    /* RFC 5280 section 4.2.1.6: with an empty subject, the names are critical. */
    bool critical = !profile->organization && !profile->common_name;
    if (sk_GENERAL_NAME_num(names) > 0 &&
        X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, critical, X509V3_ADD_DEFAULT) != 1)
        return false;
    if (issuer && X509_get0_subject_key_id(issuer) &&
        !add_extension(certificate, issuer, NID_authority_key_identifier, "keyid"))
        return false;
    if (profile->is_authority) {
        return add_extension(certificate, issuer, NID_basic_constraints, "critical,CA:TRUE") &&
               add_extension(certificate, issuer, NID_key_usage, "critical,keyCertSign,cRLSign") &&
               add_extension(certificate, issuer, NID_subject_key_identifier, "hash");
    }
    return add_extension(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
           add_extension(certificate, issuer, NID_key_usage, "critical,digitalSignature,keyEncipherment") &&
           add_extension(certificate, issuer, NID_ext_key_usage, "serverAuth,clientAuth");
}

struct error *x509_issue(const struct x509_profile *profile, EVP_PKEY *key, X509 *issuer, EVP_PKEY *issuer_key,
                         X509 **ret)
{
    AUTO(X509_free) X509 *certificate = must_allocate(X509_new());
    if (!X509_set_version(certificate, X509_VERSION_3) || !set_serial(certificate) ||
        !add_to_subject(certificate, NID_organizationName, profile->organization) ||
        !add_to_subject(certificate, NID_commonName, profile->common_name) ||
        !X509_set_issuer_name(certificate, X509_get_subject_name(issuer ? issuer : certificate)) ||
        !set_dates(certificate, profile->not_before_ms, profile->not_after_ms) || !X509_set_pubkey(certificate, key) ||
        !add_extensions(certificate, issuer, profile) ||
        X509_sign(certificate, issuer_key, digest_for(issuer_key)) <= 0)
        return error_from_openssl(EIO, "issue a certificate");
    *ret = TAKE_PTR(certificate);
    return NULL;
}

struct error *x509_reissue_root(const X509 *root, EVP_PKEY *key, int64_t not_before_ms, int64_t not_after_ms,
                                X509 **ret)
{
    AUTO(X509_free) X509 *copy = must_allocate(X509_dup(root));
    /* It may name the old serial number. */
    X509_EXTENSION_free(X509_delete_ext(copy, X509_get_ext_by_NID(copy, NID_authority_key_identifier, -1)));
    if (!set_serial(copy) || !set_dates(copy, not_before_ms, not_after_ms) ||
        X509_sign(copy, key, digest_for(key)) <= 0)
        return error_from_openssl(EIO, "renew the root certificate");
    *ret = TAKE_PTR(copy);
    return NULL;
}
