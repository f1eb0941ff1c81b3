#include "../unit.h"

#include "base/clock.h"
#include "support.h"

#include <openssl/rsa.h>

#define IDENTITY "spiffe://cluster.local/ns/a,DNS:b/sa/c"

TEST(test_a_leaf_has_its_identity_and_dates_and_trusts_only_its_root)
{
    struct test_pki pki = test_pki_new(), other = test_pki_new();
    int64_t now_ms = clock_wall_ms() / 1000 * 1000;
    struct x509_profile profile = {
        .uri = IDENTITY, .not_before_ms = now_ms - HOURS(2), .not_after_ms = now_ms + HOURS(1)};
    AUTO(X509_free) X509 *leaf = NULL;
    AUTO(X509_free) X509 *expired = NULL;
    assert_ok(x509_issue(&profile, pki.key, pki.root, pki.root_key, &leaf));
    AUTO_FREE char *identity = x509_identity(leaf);
    assert_string_equal(identity, IDENTITY);
    assert_null(x509_identity(pki.leaf));
    assert_int_equal(x509_not_before_ms(leaf), profile.not_before_ms);
    assert_int_equal(x509_not_after_ms(leaf), profile.not_after_ms);
    profile.not_after_ms = now_ms - HOURS(1);
    assert_ok(x509_issue(&profile, pki.key, pki.root, pki.root_key, &expired));

    AUTO(x509_list_free) x509_list *roots = NULL;
    assert_ok(x509_list_parse(slice_of_text(other.root_pem), &roots));
    assert_fails(x509_verify(leaf, NULL, roots), "unable to get local issuer");
    assert_ok(x509_list_parse(slice_of_text(pki.root_pem), &roots));
    assert_ok(x509_verify(leaf, NULL, roots));
    assert_fails(x509_verify(expired, NULL, roots), "expired");
    test_pki_done(&pki);
    test_pki_done(&other);
}

TEST(test_a_damaged_list_changes_nothing)
{
    struct test_pki pki = test_pki_new();
    x509_list *list = NULL;
    AUTO_FREE char *cut = xasprintf("%s%.100s", pki.root_pem, pki.root_pem);
    assert_fails(x509_list_parse(slice_of_text(cut), &list), "damaged");
    assert_fails(x509_list_parse((struct slice){0}, &list), "no certificate");
    assert_null(list);
    test_pki_done(&pki);
}

TEST(test_keys_round_trip)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(EVP_PKEY_free) EVP_PKEY *parsed = NULL;
    AUTO_BUFFER struct buffer pem = {0};
    assert_ok(x509_key_generate(&key));
    assert_ok(x509_key_add_pem(&pem, key));
    assert_fails(x509_key_parse(slice_of(pem.data, pem.len / 2), &parsed), "not an unencrypted private key");
    assert_ok(x509_key_parse(buffer_slice(&pem), &parsed));
    assert_int_equal(EVP_PKEY_eq(key, parsed), 1);
}

/* Takes `key`. */
static struct error *request_and_parse(EVP_PKEY *key, bool damage)
{
    AUTO_BUFFER struct buffer pem = {0};
    AUTO(X509_REQ_free) X509_REQ *request = NULL;
    assert_ok(x509_request_add_pem(&pem, key, IDENTITY));
    EVP_PKEY_free(key);
    if (damage) {
        uint8_t *in_signature = &pem.data[pem.len - sizeof("-----END CERTIFICATE REQUEST-----") - 12];
        in_signature -= *in_signature == '\n';
        *in_signature = *in_signature == 'A' ? 'B' : 'A';
    }
    return x509_request_parse(buffer_slice(&pem), &request);
}

TEST(test_signing_requests_need_a_sound_key_and_signature)
{
    assert_ok(request_and_parse(EVP_EC_gen("P-256"), false));
    assert_ok(request_and_parse(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"), false));
    assert_fails(request_and_parse(EVP_EC_gen("P-256"), true), "signature");
    assert_fails(request_and_parse(EVP_EC_gen("P-224"), false), "the key must be");
    assert_fails(request_and_parse(EVP_RSA_gen(1024), false), "the key must be");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_leaf_has_its_identity_and_dates_and_trusts_only_its_root),
        cmocka_unit_test(test_a_damaged_list_changes_nothing),
        cmocka_unit_test(test_keys_round_trip),
        cmocka_unit_test(test_signing_requests_need_a_sound_key_and_signature),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
