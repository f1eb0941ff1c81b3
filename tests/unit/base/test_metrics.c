#include "../unit.h"

#include "base/metrics.h"

TEST(test_exposition)
{
    static const struct metric bytes = {"sent_bytes", METRIC_COUNTER, "Bytes sent."};
    static const struct metric open = {"open", METRIC_GAUGE, "Open sockets."};
    AUTO_BUFFER struct buffer labels = {0};
    AUTO_BUFFER struct buffer out = {0};
    metrics_add_label(&labels, "a", "1");
    metrics_add_label(&labels, "b", "");
    metrics_write_header(&out, &bytes);
    metrics_write_sample(&out, &bytes, buffer_slice(&labels), UINT64_MAX);
    metrics_write_single(&out, &open, 0);
    metrics_write_end(&out);
    assert_string_equal(buffer_text(&out), "# HELP sent_bytes Bytes sent.\n"
                                           "# TYPE sent_bytes counter\n"
                                           "sent_bytes_total{a=\"1\",b=\"\"} 18446744073709551615\n"
                                           "# HELP open Open sockets.\n"
                                           "# TYPE open gauge\n"
                                           "open 0\n"
                                           "# EOF\n");
}

TEST(test_a_value_cannot_break_the_scrape)
{
    static const struct {
        const char *value, *label;
    } cases[] = {
        {"x\"} 1\ny\\", "l=\"x\\\"} 1\\ny\\\\\""},
        {"caf\xc3\xa9", "l=\"caf\xc3\xa9\""},
        {"caf\xe9\r", "l=\"caf??\""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer labels = {0};
        metrics_add_label(&labels, "l", cases[i].value);
        assert_string_equal(buffer_text(&labels), cases[i].label);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_exposition),
        cmocka_unit_test(test_a_value_cannot_break_the_scrape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
