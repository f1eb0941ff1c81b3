#include "../unit.h"

#include "base/spiffe.h"

TEST(test_an_identity_splits_into_its_parts)
{
    AUTO_FREE char *uri = spiffe_format("cluster.local", "shop", "cart");
    assert_string_equal(uri, "spiffe://cluster.local/ns/shop/sa/cart");
    struct spiffe_id id = {0};
    assert_true(spiffe_parse(slice_of_text(uri), &id));
    assert_true(slice_is(id.trust_domain, "cluster.local"));
    assert_true(slice_is(id.namespace, "shop"));
    assert_true(slice_is(id.service_account, "cart"));
}

TEST(test_other_uris_are_refused)
{
    static const char *const cases[] = {"",
                                        "https://d/ns/a/sa/b",
                                        "spiffe:///ns/a/sa/b",
                                        "spiffe://d/ns//sa/b",
                                        "spiffe://d/ns/a/sa/",
                                        "spiffe://d/ns/a/sa/b/c",
                                        "spiffe://d/sa/b/ns/a",
                                        "spiffe://d/ns/a b/sa/b",
                                        "spiffe://d/ns/a/sa/\xc3\xa9"};
    struct spiffe_id id;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        if (spiffe_parse(slice_of_text(cases[i]), &id))
            fail_msg("accepted \"%s\"", cases[i]);
    }
    assert_false(spiffe_parse(SLICE_LITERAL("spiffe://d/ns/a/sa/b\0c"), &id));
}

TEST(test_the_longest_real_identity_fits)
{
    struct spiffe_id id;
    AUTO_FREE char *longest = xasprintf("spiffe://%0255d/ns/%063d/sa/%0255d", 0, 0, 0);
    AUTO_FREE char *too_long = xasprintf("spiffe://d/ns/a/sa/%0*d", SPIFFE_MAX_LEN, 0);
    assert_true(spiffe_parse(slice_of_text(longest), &id));
    assert_false(spiffe_parse(slice_of_text(too_long), &id));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_identity_splits_into_its_parts),
        cmocka_unit_test(test_other_uris_are_refused),
        cmocka_unit_test(test_the_longest_real_identity_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
