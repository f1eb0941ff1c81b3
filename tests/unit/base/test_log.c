#include "../unit.h"

#include "base/json.h"
#include "base/log.h"

static void assert_filter(const char *expected)
{
    AUTO_BUFFER struct buffer out = {0};
    log_filter_describe(&out);
    assert_string_equal(buffer_text(&out), expected);
}

TEST(test_filters_stack_in_either_spelling)
{
    assert_ok(log_filter_change("", true));
    assert_true(log_enabled(LOG_LEVEL_INFO, "xds") && !log_enabled(LOG_LEVEL_DEBUG, "xds"));
    assert_ok(log_filter_change("WARN, xds=trace,access=debug", false));
    assert_ok(log_filter_change("default:error,access:none", false));
    assert_filter("xds=trace,access=off,error");
    assert_true(log_enabled(LOG_LEVEL_TRACE, "xds"));
    assert_false(log_enabled(LOG_LEVEL_ERROR, "access"));
    assert_true(log_enabled(LOG_LEVEL_ERROR, "dns") && !log_enabled(LOG_LEVEL_WARN, "dns"));
}

TEST(test_a_bad_filter_changes_nothing)
{
    assert_ok(log_filter_change("", true));
    assert_fails(log_filter_change("debug,xds=loud", false), "\"loud\" is not a log level");
    AUTO_BUFFER struct buffer many = {0};
    for (int i = 0; i < 1000; i++)
        buffer_printf(&many, "scope%d=off,", i);
    assert_fails(log_filter_change(buffer_text(&many), false), "at most");
    assert_filter("info");
}

static void write_line(struct buffer *out, enum log_style style)
{
    log_set_style(style);
    struct log_line line = log_line_begin(out, LOG_LEVEL_WARN, "access", "two\nlines");
    log_line_add_address(&line, "addr", "10.0.0.1:80");
    log_line_add_address(&line, "host", "a forged=1");
    log_line_add_text(&line, "absent", "");
    log_line_add_text(&line, "pod", "a\"\tb");
    log_line_add_number(&line, "bytes", 12);
    log_line_end(&line);
}

TEST(test_a_text_line_cannot_be_forged)
{
    AUTO_BUFFER struct buffer out = {0};
    write_line(&out, LOG_STYLE_TEXT);
    assert_string_equal(
        strchr(buffer_text(&out), '\t'),
        "\twarn\taccess\ttwo\\nlines\taddr=10.0.0.1:80 host=\"a forged=1\" pod=\"a\\\"\\u0009b\" bytes=12\n");
}

TEST(test_a_json_line_parses)
{
    AUTO_BUFFER struct buffer out = {0};
    AUTO_JSON json_t *line = NULL;
    write_line(&out, LOG_STYLE_JSON);
    assert_ok(json_parse(buffer_slice(&out), &line));
    assert_int_equal(json_object_del(line, "time"), 0);
    AUTO_JSON json_t *expected =
        json_pack("{ss ss ss ss ss ss si}", "level", "warn", "scope", "access", "message", "two\nlines", "addr",
                  "10.0.0.1:80", "host", "a forged=1", "pod", "a\"\tb", "bytes", 12);
    assert_true(json_equal(line, expected));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_filters_stack_in_either_spelling),
        cmocka_unit_test(test_a_bad_filter_changes_nothing),
        cmocka_unit_test(test_a_text_line_cannot_be_forged),
        cmocka_unit_test(test_a_json_line_parses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
