#include "base/clock.h"
#include "mesh/struct_codec.h"
#include "proto/ca.pb-c.h"
#include "proxy/feeds/certificate.h"
#include "tests/unit/unit.h"

#define IDENTITY "spiffe://cluster.local/ns/shop/sa/cart"

struct party {
    EVP_PKEY *key;
    X509 *certificate;
};

static void party_done(struct party *party)
{
    EVP_PKEY_free(party->key);
    X509_free(party->certificate);
}
#define AUTO_PARTY __attribute__((cleanup(party_done)))

/* A name that is not a URI makes an authority. */
static struct party issue(const char *name, const struct party *issuer, int64_t from_hours, int64_t to_hours)
{
    bool is_leaf = strstr(name, "://");
    struct x509_profile profile = {
        .is_authority = !is_leaf,
        .organization = is_leaf ? NULL : name,
        .uri = is_leaf ? name : NULL,
        .not_before_ms = clock_wall_ms() + HOURS(from_hours),
        .not_after_ms = clock_wall_ms() + HOURS(to_hours),
    };
    struct party party = {0};
    assert_ok(x509_key_generate(&party.key));
    assert_ok(x509_issue(&profile, party.key, issuer ? issuer->certificate : NULL, issuer ? issuer->key : party.key,
                         &party.certificate));
    return party;
}

/* Each row is an element of the chain. The rows end with an empty one. */
static struct error *read_chain(const X509 *const rows[][2], const EVP_PKEY *key, struct certificate *certificate)
{
    AUTO_TEXT_LIST struct text_list elements = {0};
    for (; (*rows)[0]; rows++) {
        AUTO_BUFFER struct buffer pem = {0};
        for (size_t i = 0; i < 2 && (*rows)[i]; i++)
            x509_add_pem(&pem, (*rows)[i]);
        text_list_add(&elements, buffer_slice(&pem));
    }
    Ca__Response response = CA__RESPONSE__INIT;
    response.cert_chain = elements.items;
    response.n_cert_chain = elements.len;
    AUTO_FREE uint8_t *bytes = xmalloc(ca__response__get_packed_size(&response));
    certificate_done(certificate);
    return certificate_read_response(slice_of(bytes, ca__response__pack(&response, bytes)), IDENTITY, key, certificate);
}
#define CHAIN(...) ((const X509 *const[][2]){__VA_ARGS__, {0}})

TEST(test_each_request_has_a_new_key_and_names_the_identity)
{
    AUTO_BUFFER struct buffer bytes = {0}, other_bytes = {0};
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL, *other_key = NULL;
    assert_ok(certificate_request(IDENTITY, false, HOURS(2), &bytes, &key));
    assert_ok(certificate_request(IDENTITY, false, HOURS(2), &other_bytes, &other_key));
    assert_int_not_equal(EVP_PKEY_eq(key, other_key), 1);

    Ca__Request *request = ca__request__unpack(NULL, bytes.len, bytes.data);
    AUTO(X509_REQ_free) X509_REQ *csr = NULL;
    AUTO_JSON json_t *metadata = NULL;
    assert_int_equal(request->validity_seconds, 7200);
    assert_ok(x509_request_parse(slice_of_text(request->csr), &csr));
    assert_int_equal(X509_REQ_check_private_key(csr, key), 1);
    assert_ok(struct_decode(slice_of(request->metadata.data, request->metadata.len), &metadata));
    assert_string_equal(JSON_TEXT(metadata, "ImpersonatedIdentity"), IDENTITY);
    ca__request__free_unpacked(request, NULL);
}

TEST(test_intermediates_are_kept_and_every_root_is_trusted)
{
    AUTO_PARTY struct party old_root = issue("old", NULL, -1, 99), root = issue("root", NULL, -1, 99);
    AUTO_PARTY struct party middle = issue("middle", &root, -1, 5), leaf = issue(IDENTITY, &middle, -1, 24);
    AUTO_CERTIFICATE struct certificate got = {0};
    assert_ok(read_chain(CHAIN({leaf.certificate}, {middle.certificate}, {old_root.certificate, root.certificate}),
                         leaf.key, &got));
    assert_int_equal(X509_cmp(got.leaf, leaf.certificate), 0);
    assert_int_equal(sk_X509_num(got.intermediates), 1);
    assert_int_equal(sk_X509_num(got.roots), 2);
    assert_int_equal(got.expires_ms, x509_not_after_ms(middle.certificate));

    assert_ok(read_chain(CHAIN({leaf.certificate, middle.certificate}, {root.certificate}), leaf.key, &got));
    assert_int_equal(sk_X509_num(got.intermediates), 1);
}

TEST(test_a_wrong_answer_is_refused)
{
    AUTO_PARTY struct party root = issue("root", NULL, -9, 99), foreign = issue("foreign", NULL, -9, 99);
    AUTO_PARTY struct party good = issue(IDENTITY, &root, -1, 1), other = issue(IDENTITY "2", &root, -1, 1);
    AUTO_PARTY struct party expired = issue(IDENTITY, &root, -2, -1), early = issue(IDENTITY, &root, 1, 2);
    AUTO_CERTIFICATE struct certificate got = {0};
    assert_fails(certificate_read_response(SLICE_LITERAL("\x0a\x7f"), IDENTITY, good.key, &got), "cannot be decoded");
    assert_fails(certificate_read_response(SLICE_LITERAL("\x0a\x01x\x0a\x01y"), IDENTITY, good.key, &got), "element 0");
    assert_fails(read_chain(CHAIN({good.certificate}), good.key, &got), "lacks a leaf or a root");
    assert_fails(read_chain(CHAIN({other.certificate}, {root.certificate}), other.key, &got), "is for " IDENTITY "2");
    assert_fails(read_chain(CHAIN({good.certificate}, {root.certificate}), other.key, &got), "another key");
    assert_fails(read_chain(CHAIN({good.certificate}, {foreign.certificate}), good.key, &got), "issuer");
    assert_fails(read_chain(CHAIN({expired.certificate}, {root.certificate}), expired.key, &got), "expired");
    assert_fails(read_chain(CHAIN({early.certificate}, {root.certificate}), early.key, &got), "not yet valid");
}

TEST(test_a_moment_comes_when_either_clock_says_so)
{
    struct moment start = {.wall_ms = HOURS(1000), .monotonic_ms = HOURS(1)}, due = moment_after(start, HOURS(12));
    assert_int_equal(moment_remaining_ms(due, moment_after(start, HOURS(2))), HOURS(10));
    struct moment after_suspend = {start.wall_ms + HOURS(13), start.monotonic_ms + 1};
    assert_int_equal(moment_remaining_ms(due, after_suspend), 0);
    struct moment after_step_back = {start.wall_ms - HOURS(100), start.monotonic_ms + HOURS(12)};
    assert_int_equal(moment_remaining_ms(due, after_step_back), 0);
}

TEST(test_renewal_comes_by_half_time_and_never_in_a_loop)
{
    for (int i = 0; i < 100; i++)
        assert_in_range(certificate_renewal_delay_ms(HOURS(20)), HOURS(9), HOURS(10));
    assert_int_equal(certificate_renewal_delay_ms(10), SECONDS(1));
    assert_int_equal(certificate_renewal_delay_ms(-HOURS(1)), SECONDS(1));
}

TEST(test_only_equal_authorities_are_shared)
{
    AUTO_PARTY struct party root = issue("root", NULL, -1, 1), old = issue("old", NULL, -1, 1),
                            fresh = issue("fresh", NULL, -1, 1), leaf = issue(IDENTITY, &root, -1, 1);
    AUTO_CERTIFICATE struct certificate first = {0}, second = {0};
    assert_ok(read_chain(CHAIN({leaf.certificate}, {root.certificate, old.certificate}), leaf.key, &first));
    assert_ok(read_chain(CHAIN({leaf.certificate}, {root.certificate, fresh.certificate}), leaf.key, &second));
    certificate_share_authorities(&second, &first);
    assert_ptr_equal(sk_X509_value(second.roots, 0), sk_X509_value(first.roots, 0));
    assert_int_equal(X509_cmp(sk_X509_value(second.roots, 1), fresh.certificate), 0);
    assert_ptr_not_equal(second.trust, first.trust);

    AUTO_CERTIFICATE struct certificate fewer = {0}, same = {0};
    assert_ok(read_chain(CHAIN({leaf.certificate}, {root.certificate}), leaf.key, &fewer));
    assert_ok(read_chain(CHAIN({leaf.certificate}, {root.certificate, old.certificate}), leaf.key, &same));
    certificate_share_authorities(&fewer, &first);
    assert_ptr_not_equal(fewer.trust, first.trust);
    certificate_share_authorities(&first, &fewer);
    assert_ptr_not_equal(first.trust, fewer.trust);
    certificate_share_authorities(&same, &first);
    assert_ptr_equal(same.trust, first.trust);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_equal_authorities_are_shared),
        cmocka_unit_test(test_each_request_has_a_new_key_and_names_the_identity),
        cmocka_unit_test(test_intermediates_are_kept_and_every_root_is_trusted),
        cmocka_unit_test(test_a_wrong_answer_is_refused),
        cmocka_unit_test(test_a_moment_comes_when_either_clock_says_so),
        cmocka_unit_test(test_renewal_comes_by_half_time_and_never_in_a_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
