#include "../unit.h"

#include "base/clock.h"

enum { REFUSED = -1 };

TEST(test_times)
{
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"1970-01-01T00:00:00Z", 0},
        {"2001-09-09T01:46:40.123456789Z", 1000000000123},
        {"2001-09-09T03:16:40+01:30", 1000000000000},
        {"2001-09-08T20:46:40-05:00", 1000000000000},
        {"2024-02-29T00:00:00Z", 1709164800000},
        {"2016-12-31T23:59:60Z", 1483228800000},
        {"2023-02-29T00:00:00Z", REFUSED},
        {"2023-04-31T00:00:00Z", REFUSED},
        {"2023-00-01T00:00:00Z", REFUSED},
        {"2023-01-00T00:00:00Z", REFUSED},
        {"2023-01-01T24:00:00Z", REFUSED},
        {"2023-01-01T00:00:00", REFUSED},
        {"2023-01-01T00:00:00Zx", REFUSED},
        {"2023-01-01", REFUSED},
        {"", REFUSED},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        int64_t ms = REFUSED;
        if (time_parse(slice_of_text(cases[i].text), &ms) != (cases[i].ms != REFUSED) || ms != cases[i].ms)
            fail_msg("\"%s\" gave %lld", cases[i].text, (long long)ms);
    }
    assert_string_equal(time_to_text(1000000000999).text, "2001-09-09T01:46:40Z");
}

TEST(test_every_millisecond_is_exact)
{
    for (int expected = 0; expected < 1000; expected++) {
        AUTO_FREE char *text = xasprintf("1970-01-01T00:00:00.%03dZ", expected);
        int64_t ms = REFUSED;
        assert_true(time_parse(slice_of_text(text), &ms));
        assert_int_equal(ms, expected);
    }
}

TEST(test_durations)
{
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"0", 0},
        {"250ms", 250},
        {"1.5s", 1500},
        {"1h30m5s", 5405000},
        {".5s", 500},
        {"2.s", 2000},
        {"3000us", 3},
        {"3000\u00b5s", 3},
        {"87600h", HOURS(87600)},
        {"", REFUSED},
        {"5", REFUSED},
        {"s", REFUSED},
        {".s", REFUSED},
        {"-1s", REFUSED},
        {"1d", REFUSED},
        {"1s ", REFUSED},
        {"9999999999999h", REFUSED},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        int64_t ms = REFUSED;
        if (duration_parse(slice_of_text(cases[i].text), &ms) != (cases[i].ms != REFUSED) || ms != cases[i].ms)
            fail_msg("\"%s\" gave %lld", cases[i].text, (long long)ms);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_times),
        cmocka_unit_test(test_every_millisecond_is_exact),
        cmocka_unit_test(test_durations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
