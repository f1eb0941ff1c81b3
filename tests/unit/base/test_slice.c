#include "../unit.h"

#include "base/slice.h"

TEST(test_a_failed_read_consumes_nothing)
{
    struct slice in = SLICE_LITERAL("abc"), taken;
    uint32_t number;
    assert_false(slice_take(&in, 4, &taken));
    assert_false(slice_take(&in, SIZE_MAX, &taken));
    assert_false(slice_take_be32(&in, &number));
    assert_false(slice_take_until(&in, ',', &taken));
    assert_false(slice_take_prefix(&in, "abd"));
    assert_false(slice_take_suffix(&in, "aabc"));
    assert_true(slice_is(in, "abc"));
}

TEST(test_numbers_are_big_endian)
{
    uint8_t wire[10];
    store_be(wire, 3, 0xff0102);
    assert_memory_equal(wire, "\xff\x01\x02", 3);
    store_be(wire + 3, 7, 0x8000fffffffffe);
    struct slice in = slice_of(wire, sizeof(wire));
    uint32_t three = 0, four = 0;
    uint16_t two = 0;
    assert_true(slice_take_be24(&in, &three) && slice_take_be16(&in, &two) && slice_take_be32(&in, &four));
    assert_int_equal(three, 0xff0102);
    assert_int_equal(two, 0x8000);
    assert_int_equal(four, 0xffffffff);
    assert_true(slice_is(slice_take_at_most(&in, 5), "\xfe"));
}

TEST(test_the_null_slice_is_an_ordinary_empty_one)
{
    struct slice in = {0}, taken;
    assert_true(slice_take(&in, 0, &taken) && slice_take_prefix(&in, "") && slice_take_suffix(&in, ""));
    assert_false(slice_take_field(&in, ',', &taken));
    assert_true(slice_is_ignoring_case(slice_trim(in), ""));
    AUTO_FREE char *copy = slice_dup(in);
    assert_string_equal(copy, "");
}

TEST(test_fields)
{
    static const char *const expected[] = {"a", "", "b c", "d"};
    struct slice in = SLICE_LITERAL("a,,\t b c\r\n,d"), field = {0};
    for (size_t i = 0; i < ARRAY_LEN(expected); i++)
        assert_true(slice_take_field(&in, ',', &field) && slice_is(slice_trim(field), expected[i]));
    assert_false(slice_take_field(&in, ',', &field));
}

TEST(test_decimal_numbers)
{
    static const struct {
        const char *text;
        uint64_t max;
        bool ok;
        uint64_t value;
    } cases[] = {
        {"0", 0, true, 0},
        {"0255", 255, true, 255},
        {"18446744073709551615", UINT64_MAX, true, UINT64_MAX},
        {"256", 255, false, 0},
        {"18446744073709551616", UINT64_MAX, false, 0},
        {"184467440737095516150", UINT64_MAX, false, 0},
        {"", 9, false, 0},
        {"-1", UINT64_MAX, false, 0},
        {" 1", 9, false, 0},
        {"1x", 999, false, 0},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        uint64_t value = 0;
        if (slice_parse_uint(slice_of_text(cases[i].text), cases[i].max, &value) != cases[i].ok ||
            value != cases[i].value)
            fail_msg("\"%s\"", cases[i].text);
    }
}

TEST(test_a_nul_never_shortens_text)
{
    char out[4];
    assert_true(slice_copy_text(SLICE_LITERAL("abc"), out, sizeof(out)));
    assert_string_equal(out, "abc");
    assert_false(slice_copy_text(SLICE_LITERAL("abcd"), out, sizeof(out)));
    assert_false(slice_copy_text(SLICE_LITERAL("a\0b"), out, sizeof(out)));
    assert_false(slice_is(SLICE_LITERAL("a\0b"), "a"));
    assert_false(slice_is_ignoring_case(SLICE_LITERAL("a\0b"), "A"));
    assert_true(slice_is_ignoring_case(SLICE_LITERAL("aB"), "Ab"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failed_read_consumes_nothing),
        cmocka_unit_test(test_numbers_are_big_endian),
        cmocka_unit_test(test_the_null_slice_is_an_ordinary_empty_one),
        cmocka_unit_test(test_fields),
        cmocka_unit_test(test_decimal_numbers),
        cmocka_unit_test(test_a_nul_never_shortens_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
