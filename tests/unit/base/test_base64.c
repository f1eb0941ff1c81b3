#include "../unit.h"

#include "base/base64.h"

TEST(test_vectors_of_rfc_4648)
{
    static const char *const cases[][2] = {
        {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foo", "Zm9v"}, {"foobar", "Zm9vYmFy"}, {"\xfb\xff\xfe", "+//+"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer encoded = {0};
        AUTO_BUFFER struct buffer decoded = {0};
        base64_encode(&encoded, slice_of_text(cases[i][0]));
        assert_string_equal(buffer_text(&encoded), cases[i][1]);
        assert_true(base64_decode(buffer_slice(&encoded), &decoded));
        assert_string_equal(buffer_text(&decoded), cases[i][0]);
    }
}

TEST(test_line_breaks_are_skipped_and_all_else_is_refused)
{
    AUTO_BUFFER struct buffer out = {0};
    assert_true(base64_decode(SLICE_LITERAL("Zm\r\n9vYg==\n"), &out));
    assert_string_equal(buffer_text(&out), "foob");
    static const char *const bad[] = {"Z", "Zg", "Zg=", "Z===", "====", "Zg=a", "Zg==Zg==", "Zm 9v", "Zm-_"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        if (base64_decode(slice_of_text(bad[i]), &out))
            fail_msg("%s was accepted", bad[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_vectors_of_rfc_4648),
        cmocka_unit_test(test_line_breaks_are_skipped_and_all_else_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
