#include "hbone/revocations.h"

#include "base/hash.h"
#include "base/vector.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

/* A collision could only refuse a sound certificate, so short hashes do. */
struct mark {
    uint64_t serial;
    uint32_t issuer_name;
    uint32_t issuer_key; /* 0 if unknown. It tells apart two generations of a CA that share a name. */
};

struct revocations {
    VECTOR(struct mark) marks; /* By serial. */
};

static uint64_t hash_string(const ASN1_STRING *string)
{
    return hash_stable(slice_of(ASN1_STRING_get0_data(string), (size_t)ASN1_STRING_length(string)));
}

static struct mark mark_of(const ASN1_INTEGER *serial, const X509_NAME *issuer, const ASN1_OCTET_STRING *issuer_key)
{
    return (struct mark){
        .serial = hash_string(serial),
        .issuer_name = (uint32_t)X509_NAME_hash_ex(issuer, NULL, NULL, NULL),
        .issuer_key = issuer_key ? (uint32_t)hash_string(issuer_key) : 0,
    };
}

static void add_list(struct revocations *revocations, X509_CRL *list)
{
    AUTHORITY_KEYID *key = X509_CRL_get_ext_d2i(list, NID_authority_key_identifier, NULL, NULL);
    const STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(list);
    for (int i = 0; i < sk_X509_REVOKED_num(entries); i++) {
        const ASN1_INTEGER *serial = X509_REVOKED_get0_serialNumber(sk_X509_REVOKED_value(entries, i));
        VECTOR_PUSH(&revocations->marks, mark_of(serial, X509_CRL_get_issuer(list), key ? key->keyid : NULL));
    }
    AUTHORITY_KEYID_free(key);
    X509_CRL_free(list);
}

static size_t count_text(struct slice content, const char *text)
{
    size_t count = 0;
    do
        count += slice_starts_with(content, text);
    while (slice_skip(&content, 1));
    return count;
}

static bool add_lists(struct revocations *revocations, struct slice content)
{
    const uint8_t *end = content.data;
    X509_CRL *list = d2i_X509_CRL(NULL, &end, (long)content.len);
    if (list) {
        add_list(revocations, list);
        return end == content.data + content.len;
    }
    ERR_clear_error();
    BIO *pem = must_allocate(BIO_new_mem_buf(content.data, (int)content.len));
    size_t count = 0;
    for (; (list = PEM_read_bio_X509_CRL(pem, NULL, NULL, (void *)"")); count++)
        add_list(revocations, list);
    BIO_free(pem);
    /* OpenSSL takes a list whose first line is damaged for text between two lists. */
    return count > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE &&
           count_text(content, "-----END X509 CRL") == count &&
           count_text(content, "-----BEGIN") == count_text(content, "-----END");
}

static int compare_serials(const void *a, const void *b)
{
    uint64_t first = ((const struct mark *)a)->serial, second = ((const struct mark *)b)->serial;
    return (first > second) - (first < second);
}

struct error *revocations_parse(struct slice content, struct revocations **ret)
{
    struct revocations *revocations = NEW(struct revocations);
    bool ok = slice_trim(content).len == 0 || (content.len <= INT32_MAX && add_lists(revocations, content));
    ERR_clear_error();
    if (!ok) {
        revocations_free(revocations);
        return error_new(EINVAL, "expected certificate revocation lists in PEM, or one in DER");
    }
    VECTOR_SORT(&revocations->marks, compare_serials);
    *ret = revocations;
    return NULL;
}

void revocations_free(struct revocations *revocations)
{
    if (revocations)
        VECTOR_DONE(&revocations->marks);
    free(revocations);
}

size_t revocations_count(const struct revocations *revocations)
{
    return revocations ? revocations->marks.len : 0;
}

void revocations_add_mark(const X509 *certificate, struct buffer *marks)
{
    struct mark mark = mark_of(X509_get0_serialNumber(certificate), X509_get_issuer_name(certificate),
                               X509_get0_authority_key_id((X509 *)certificate));
    buffer_add_be(marks, 8, mark.serial);
    buffer_add_be(marks, 4, mark.issuer_name);
    buffer_add_be(marks, 4, mark.issuer_key);
}

static bool is_revoked(const struct revocations *revocations, const struct mark *mark)
{
    const struct mark *first = revocations->marks.items, *end = first + revocations->marks.len;
    const struct mark *at = bsearch(mark, first, revocations->marks.len, sizeof(*mark), compare_serials);
    while (at && at > first && at[-1].serial == mark->serial)
        at--;
    for (; at && at < end && at->serial == mark->serial; at++) {
        if (at->issuer_name == mark->issuer_name &&
            (at->issuer_key == mark->issuer_key || at->issuer_key == 0 || mark->issuer_key == 0))
            return true;
    }
    return false;
}

bool revocations_cover(const struct revocations *revocations, struct slice marks)
{
    struct mark mark;
    while (revocations_count(revocations) > 0 && slice_take_be(&marks, 8, &mark.serial) &&
           slice_take_be32(&marks, &mark.issuer_name) && slice_take_be32(&marks, &mark.issuer_key)) {
        if (is_revoked(revocations, &mark))
            return true;
    }
    return false;
}
