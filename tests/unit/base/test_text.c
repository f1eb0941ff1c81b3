#include "../unit.h"

#include "base/json.h"
#include "base/random.h"
#include "base/text.h"

TEST(test_escaping)
{
    static const struct {
        const char *text, *quoted, *printable;
        bool is_utf8;
    } cases[] = {
        {"a\"b\\", "\"a\\\"b\\\\\"", "a\"b\\", true},
        {"a\nb\x1b\x7f", "\"a\\nb\\u001b\\u007f\"", "a\\nb\\u001b\\u007f", true},
        {"\xc2\x9b", "\"\\u009b\"", "\\u009b", true},
        {"\xc3\xa9\xf4\x8f\xbf\xbf", "\"\xc3\xa9\xf4\x8f\xbf\xbf\"", "\xc3\xa9\xf4\x8f\xbf\xbf", true},
        {"\xc0\xaf", "\"\\ufffd\\ufffd\"", "\\ufffd\\ufffd", false},
        {"\xe2\"", "\"\\ufffd\\\"\"", "\\ufffd\"", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer quoted = {0};
        AUTO_BUFFER struct buffer printable = {0};
        text_add_quoted(&quoted, slice_of_text(cases[i].text));
        text_add_printable(&printable, slice_of_text(cases[i].text));
        assert_string_equal(buffer_text(&quoted), cases[i].quoted);
        assert_string_equal(buffer_text(&printable), cases[i].printable);
        assert_int_equal(text_is_utf8(slice_of_text(cases[i].text)), cases[i].is_utf8);
    }
}

TEST(test_jansson_agrees_on_utf8_and_reads_whatever_is_quoted)
{
    static const uint8_t edges[] = "\0\n\"\\a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5";
    random_seed(3);
    for (size_t round = 0; round < 20000; round++) {
        uint8_t bytes[4];
        struct slice text = slice_of(bytes, 1 + random_below(sizeof(bytes)));
        for (size_t i = 0; i < text.len; i++)
            bytes[i] = edges[random_below(sizeof(edges) - 1)];
        AUTO_BUFFER struct buffer quoted = {0};
        text_add_quoted(&quoted, text);
        AUTO_JSON json_t *direct = json_stringn((const char *)bytes, text.len);
        AUTO_JSON json_t *parsed = json_loads(buffer_text(&quoted), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_non_null(parsed);
        assert_int_equal(text_is_utf8(text), direct != NULL);
        assert_true(!direct || json_equal(direct, parsed));
    }
}

TEST(test_hex)
{
    uint8_t bytes[2];
    AUTO_BUFFER struct buffer out = {0};
    assert_true(text_parse_hex(SLICE_LITERAL("0aF9"), bytes, sizeof(bytes)));
    text_add_hex(&out, slice_of(bytes, sizeof(bytes)));
    assert_string_equal(buffer_text(&out), "0af9");
    const struct slice bad[] = {SLICE_LITERAL("0af"), SLICE_LITERAL("0af90"), SLICE_LITERAL("0afg"),
                                SLICE_LITERAL("0af\0")};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(text_parse_hex(bad[i], bytes, sizeof(bytes)));
}

TEST(test_booleans)
{
    bool value = false;
    assert_true(text_parse_bool("True", &value) && value);
    assert_true(!text_parse_bool("yes", &value) && !text_parse_bool(NULL, &value) && value);
    assert_true(text_parse_bool("0", &value) && !value);
}

TEST(test_lists)
{
    AUTO_TEXT_LIST struct text_list list = {0};
    assert_false(text_list_contains(&list, ""));
    text_list_add_fields(&list, SLICE_LITERAL("e, d,,c , ,b,a,"), ',');
    VECTOR_SORT(&list, text_compare_indirect);
    assert_int_equal(list.len, 5);
    assert_string_equal(list.items[0], "a");
    assert_string_equal(list.items[4], "e");
    assert_true(text_list_contains(&list, "c"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_escaping), cmocka_unit_test(test_jansson_agrees_on_utf8_and_reads_whatever_is_quoted),
        cmocka_unit_test(test_hex),      cmocka_unit_test(test_booleans),
        cmocka_unit_test(test_lists),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
