#include "../unit.h"

#include "base/base64.h"
#include "base/clock.h"
#include "control/ca/authority.h"

#define YEARS(count) HOURS(24 * 365 * (count))

static struct authority *generate(int64_t now_ms)
{
    struct authority *authority = NULL;
    assert_ok(authority_generate("cluster.local", now_ms, &authority));
    return authority;
}

static X509 *issue(const struct authority *authority, bool is_authority, EVP_PKEY *key, int64_t now_ms,
                   int64_t lifetime_ms)
{
    X509 *certificate = NULL;
    const struct x509_profile profile = {is_authority, .common_name = "issued"};
    assert_ok(authority_issue(authority, profile, key, now_ms, lifetime_ms, &certificate));
    return certificate;
}

static json_t *data_of(const struct authority *authority)
{
    json_t *data = json_object();
    assert_ok(authority_write(authority, data));
    return data;
}

static void set_certificate(json_t *data, const char *name, const X509 *certificate)
{
    AUTO_BUFFER struct buffer pem = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    x509_add_pem(&pem, certificate);
    base64_encode(&encoded, buffer_slice(&pem));
    json_object_set_new(data, name, json_string(buffer_text(&encoded)));
}

TEST(test_a_renewed_root_and_the_old_one_trust_each_others_leaves)
{
    int64_t now_ms = clock_wall_ms();
    AUTO(authority_free) struct authority *old = generate(now_ms - YEARS(9));
    assert_false(authority_needs_renewal(old, now_ms - YEARS(2)));
    assert_true(authority_needs_renewal(old, now_ms));
    AUTO(authority_free) struct authority *renewed = NULL;
    AUTO(authority_free) struct authority *stored = NULL;
    assert_ok(authority_renew(old, now_ms, &renewed));
    AUTO_JSON json_t *data = data_of(renewed);
    assert_ok(authority_read(data, &stored));
    assert_false(authority_needs_renewal(stored, now_ms + YEARS(7)));
    assert_int_equal(sk_X509_num(stored->roots), 1);

    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    assert_ok(x509_key_generate(&key));
    AUTO(X509_free) X509 *old_leaf = issue(old, false, key, now_ms, HOURS(1));
    AUTO(X509_free) X509 *new_leaf = issue(stored, false, key, now_ms, HOURS(1));
    assert_ok(x509_verify(old_leaf, NULL, stored->roots));
    assert_ok(x509_verify(new_leaf, NULL, old->roots));
}

TEST(test_no_leaf_outlives_its_signer)
{
    AUTO(authority_free) struct authority *authority = generate(0);
    AUTO(X509_free) X509 *leaf = issue(authority, false, authority->key, YEARS(9), INT64_MAX);
    assert_int_equal(x509_not_after_ms(leaf), x509_not_after_ms(authority->signer));
    assert_fails(authority_issue(authority, (struct x509_profile){0}, authority->key, YEARS(10), 1, &leaf),
                 "expired at 1979");
}

TEST(test_an_intermediate_signer_must_be_a_ca_under_the_roots)
{
    int64_t now_ms = clock_wall_ms();
    AUTO(authority_free) struct authority *root = generate(now_ms);
    AUTO(authority_free) struct authority *other = generate(now_ms);
    AUTO(authority_free) struct authority *read = NULL;
    AUTO(X509_free) X509 *leaf = issue(root, false, other->key, now_ms, HOURS(1));
    AUTO(X509_free) X509 *intermediate = issue(root, true, other->key, now_ms, HOURS(1));
    AUTO_JSON json_t *data = data_of(other);
    set_certificate(data, "ca-cert.pem", leaf);
    assert_fails(authority_read(data, &read), "ca-cert.pem is not the certificate of a CA");
    set_certificate(data, "ca-cert.pem", intermediate);
    assert_fails(authority_read(data, &read), "does not chain to root-cert.pem");
    set_certificate(data, "root-cert.pem", root->signer);
    assert_ok(authority_read(data, &read));
    assert_int_equal(read->chain_pems.len, 1);
    assert_string_equal(read->roots_pem, root->roots_pem);
    assert_false(authority_needs_renewal(read, now_ms + HOURS(1)));
}

TEST(test_a_damaged_secret_is_refused_by_key)
{
    static const char *const cases[][3] = {
        {"ca-cert.pem", "", "ca-cert.pem is missing"},
        {"ca-cert.pem", "!", "ca-cert.pem: not base64"},
        {"ca-key.pem", "", "ca-key.pem: not an unencrypted private key"},
        {"root-cert.pem", "Zm9v", "root-cert.pem: no certificate"},
    };
    AUTO(authority_free) struct authority *good = generate(0);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *data = data_of(good);
        struct authority *read = NULL;
        json_object_set_new(data, cases[i][0], json_string(cases[i][1]));
        assert_fails(authority_read(data, &read), cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_renewed_root_and_the_old_one_trust_each_others_leaves),
        cmocka_unit_test(test_no_leaf_outlives_its_signer),
        cmocka_unit_test(test_an_intermediate_signer_must_be_a_ca_under_the_roots),
        cmocka_unit_test(test_a_damaged_secret_is_refused_by_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
