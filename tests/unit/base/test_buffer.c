#include "../unit.h"

#include "base/buffer.h"

TEST(test_content_is_always_terminated)
{
    AUTO_BUFFER struct buffer buffer = {0};
    assert_string_equal(buffer_text(&buffer), "");
    for (size_t len = 1; len < 1000; len++) {
        buffer_add_byte(&buffer, 'x');
        assert_int_equal(strlen(buffer_text(&buffer)), len);
    }
}

TEST(test_printf_at_every_length_around_a_growth)
{
    for (int width = 1; width < 200; width++) {
        AUTO_BUFFER struct buffer buffer = {0};
        buffer_add_text(&buffer, "ab");
        buffer_printf(&buffer, "%*d", width, 7);
        AUTO_FREE char *expected = xasprintf("ab%*d", width, 7);
        assert_string_equal(buffer_text(&buffer), expected);
        assert_int_equal(buffer.len, width + 2);
    }
}

TEST(test_numbers)
{
    AUTO_BUFFER struct buffer buffer = {0};
    buffer_add_decimal(&buffer, 0);
    buffer_add_be(&buffer, 2, 0x4142);
    buffer_add_decimal(&buffer, UINT64_MAX);
    assert_string_equal(buffer_text(&buffer), "0AB18446744073709551615");
}

TEST(test_cutting_either_end)
{
    AUTO_BUFFER struct buffer buffer = {0};
    buffer_drop_front(&buffer, 1);
    buffer_add_text(&buffer, "abcdef");
    buffer_drop_front(&buffer, 2);
    buffer_truncate(&buffer, 9);
    buffer_truncate(&buffer, 3);
    assert_string_equal(buffer_text(&buffer), "cde");
    buffer_drop_front(&buffer, 9);
    assert_string_equal(buffer_text(&buffer), "");
}

TEST(test_taking_the_text_leaves_an_empty_buffer)
{
    struct buffer buffer = {0};
    buffer_add_text(&buffer, "abc");
    AUTO_FREE char *first = buffer_take_text(&buffer);
    AUTO_FREE char *second = buffer_take_text(&buffer);
    assert_string_equal(first, "abc");
    assert_string_equal(second, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_content_is_always_terminated),
        cmocka_unit_test(test_printf_at_every_length_around_a_growth),
        cmocka_unit_test(test_numbers),
        cmocka_unit_test(test_cutting_either_end),
        cmocka_unit_test(test_taking_the_text_leaves_an_empty_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
