#include "hbone/revocations.h"
#include "net/x509.h"
#include "tests/unit/unit.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

static EVP_PKEY *key;

/* An authority's name, and the identifier of its key or NULL. */
struct issuer {
    const char *name;
    const char *key_id;
};

static X509_NAME *name_of(struct issuer issuer)
{
    X509_NAME *name = X509_NAME_new();
    assert_true(X509_NAME_add_entry_by_txt(name, "O", MBSTRING_UTF8, (const uint8_t *)issuer.name, -1, -1, 0));
    return name;
}

static AUTHORITY_KEYID *key_id_of(struct issuer issuer)
{
    AUTHORITY_KEYID *id = AUTHORITY_KEYID_new();
    id->keyid = ASN1_OCTET_STRING_new();
    assert_true(ASN1_STRING_set(id->keyid, issuer.key_id, -1));
    return id;
}

enum format { DER, PEM };

/* Appends a list, long expired, of the serial numbers from `first` to `last`. */
static void add_list(struct buffer *out, enum format format, struct issuer issuer, long first, long last)
{
    X509_CRL *list = X509_CRL_new();
    X509_NAME *name = name_of(issuer);
    ASN1_TIME *long_ago = ASN1_TIME_set(NULL, 1);
    assert_true(X509_CRL_set_version(list, 1) && X509_CRL_set_issuer_name(list, name) &&
                X509_CRL_set1_lastUpdate(list, long_ago) && X509_CRL_set1_nextUpdate(list, long_ago));
    if (issuer.key_id) {
        AUTHORITY_KEYID *id = key_id_of(issuer);
        assert_true(X509_CRL_add1_ext_i2d(list, NID_authority_key_identifier, id, 0, 0));
        AUTHORITY_KEYID_free(id);
    }
    for (long serial = first; serial <= last; serial++) {
        X509_REVOKED *entry = X509_REVOKED_new();
        ASN1_INTEGER *number = ASN1_INTEGER_new();
        assert_true(ASN1_INTEGER_set(number, serial) && X509_REVOKED_set_serialNumber(entry, number) &&
                    X509_REVOKED_set_revocationDate(entry, long_ago) && X509_CRL_add0_revoked(list, entry));
        ASN1_INTEGER_free(number);
    }
    BIO *bytes = BIO_new(BIO_s_mem());
    assert_true(X509_CRL_sign(list, key, EVP_sha256()));
    assert_true(format == PEM ? PEM_write_bio_X509_CRL(bytes, list) : i2d_X509_CRL_bio(bytes, list));
    char *data;
    long len = BIO_get_mem_data(bytes, &data);
    buffer_add(out, slice_of(data, (size_t)len));
    BIO_free(bytes);
    ASN1_TIME_free(long_ago);
    X509_NAME_free(name);
    X509_CRL_free(list);
}

static void add_mark(struct buffer *marks, struct issuer issuer, long serial)
{
    AUTO(X509_free) X509 *certificate = X509_new();
    X509_NAME *name = name_of(issuer);
    assert_true(X509_set_version(certificate, 2) && X509_set_issuer_name(certificate, name) &&
                ASN1_INTEGER_set(X509_get_serialNumber(certificate), serial) && X509_set_pubkey(certificate, key) &&
                ASN1_TIME_set(X509_getm_notBefore(certificate), 1) &&
                ASN1_TIME_set(X509_getm_notAfter(certificate), 2));
    X509_NAME_free(name);
    if (issuer.key_id) {
        AUTHORITY_KEYID *id = key_id_of(issuer);
        assert_true(X509_add1_ext_i2d(certificate, NID_authority_key_identifier, id, 0, 0));
        AUTHORITY_KEYID_free(id);
    }
    assert_true(X509_sign(certificate, key, EVP_sha256()));
    revocations_add_mark(certificate, marks);
}

static bool covers(const struct revocations *revocations, struct issuer issuer, long serial)
{
    AUTO_BUFFER struct buffer marks = {0};
    add_mark(&marks, issuer, serial);
    return revocations_cover(revocations, buffer_slice(&marks));
}

DEFINE_AUTO(struct revocations *, revocations_free)

TEST(test_a_certificate_is_known_by_its_issuer_and_serial_number)
{
    AUTO_BUFFER struct buffer file = {0};
    buffer_add_text(&file, "Text between the lists is ignored.\n");
    add_list(&file, PEM, (struct issuer){"east", "old"}, 100, 399);
    add_list(&file, PEM, (struct issuer){"west", NULL}, 300, 499);
    add_list(&file, PEM, (struct issuer){"north", "key"}, 300, 300);
    add_list(&file, PEM, (struct issuer){"south", "key"}, 1, 0);
    AUTO(revocations_free) struct revocations *revocations = NULL;
    assert_ok(revocations_parse(buffer_slice(&file), &revocations));
    assert_int_equal(revocations_count(revocations), 501);
    static const struct {
        struct issuer issuer;
        long serial;
        bool revoked;
    } cases[] = {
        {{"east", "old"}, 99, false},   {{"east", "old"}, 100, true},  {{"east", "old"}, 399, true},
        {{"east", "old"}, 400, false},  {{"east", "new"}, 100, false}, {{"east", NULL}, 100, true},
        {{"EAST", "old"}, 100, true},   {{"west", "any"}, 499, true},  {{"west", "any"}, 100, false},
        {{"east", "old"}, 300, true},   {{"west", NULL}, 300, true},   {{"north", "key"}, 300, true},
        {{"south", "key"}, 300, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        if (covers(revocations, cases[i].issuer, cases[i].serial) != cases[i].revoked)
            fail_msg("case %zu: %s, %ld", i, cases[i].issuer.name, cases[i].serial);
    }
}

TEST(test_any_certificate_of_a_chain_revokes_it)
{
    const struct issuer root = {"root", "key"};
    AUTO_BUFFER struct buffer file = {0}, chain = {0};
    add_list(&file, DER, root, 7, 7);
    AUTO(revocations_free) struct revocations *revocations = NULL;
    assert_ok(revocations_parse(buffer_slice(&file), &revocations));
    add_mark(&chain, (struct issuer){"intermediate", "other"}, 7);
    assert_false(revocations_cover(revocations, buffer_slice(&chain)));
    add_mark(&chain, root, 7);
    assert_true(revocations_cover(revocations, buffer_slice(&chain)));
    assert_false(revocations_cover(NULL, buffer_slice(&chain)));
}

TEST(test_an_empty_file_revokes_nothing)
{
    const struct slice files[] = {{0}, SLICE_LITERAL(" \r\n")};
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        AUTO(revocations_free) struct revocations *revocations = NULL;
        assert_ok(revocations_parse(files[i], &revocations));
        assert_false(covers(revocations, (struct issuer){"root", NULL}, 1));
    }
}

static void assert_refused(struct slice content)
{
    struct revocations *revocations = NULL;
    assert_fails(revocations_parse(content, &revocations), "expected certificate revocation lists");
    assert_null(revocations);
}

TEST(test_a_file_that_is_cut_short_or_has_more_is_refused_whole)
{
    const struct issuer root = {"root", NULL};
    AUTO_BUFFER struct buffer der = {0}, pem = {0};
    add_list(&der, DER, root, 1, 2);
    for (size_t len = 1; len < der.len; len++)
        assert_refused(slice_of(der.data, len));
    add_list(&der, DER, root, 3, 4);
    assert_refused(buffer_slice(&der));

    add_list(&pem, PEM, root, 1, 2);
    size_t first_len = pem.len;
    add_list(&pem, PEM, root, 3, 4);
    for (size_t len = first_len + strlen("-----BEGIN"); len < pem.len - 1; len++)
        assert_refused(slice_of(pem.data, len));
    pem.data[first_len + strlen("-----BEGIN")] = '?';
    assert_refused(buffer_slice(&pem));
    assert_refused(SLICE_LITERAL("not a list\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_certificate_is_known_by_its_issuer_and_serial_number),
        cmocka_unit_test(test_any_certificate_of_a_chain_revokes_it),
        cmocka_unit_test(test_an_empty_file_revokes_nothing),
        cmocka_unit_test(test_a_file_that_is_cut_short_or_has_more_is_refused_whole),
    };
    key = EVP_EC_gen("P-256");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    EVP_PKEY_free(key);
    return failures;
}
