#include "../unit.h"

#include "base/environment.h"

#define NAME "LATEEN_TEST_SETTING"

struct settings {
    const char *text;
    bool on;
    uint32_t count;
    int64_t ms;
};

static struct settings read_all(void)
{
    struct settings settings = {"default", true, 5, 1000};
    environment_text(NAME, &settings.text);
    assert_ok(environment_bool(NAME, &settings.on));
    assert_ok(environment_uint(NAME, 0, 9, &settings.count));
    assert_ok(environment_duration(NAME, &settings.ms));
    return settings;
}

TEST(test_an_empty_variable_keeps_the_default)
{
    setenv(NAME, "", 1);
    struct settings settings = read_all();
    assert_string_equal(settings.text, "default");
    assert_true(settings.on && settings.count == 5 && settings.ms == 1000);
}

TEST(test_a_value_replaces_the_default)
{
    setenv(NAME, "0", 1);
    struct settings settings = read_all();
    assert_string_equal(settings.text, "0");
    assert_true(!settings.on && settings.count == 0 && settings.ms == 0);
}

TEST(test_a_bad_value_is_named)
{
    struct settings settings = {0};
    setenv(NAME, "10", 1);
    assert_fails(environment_bool(NAME, &settings.on), NAME "=10: expected true or false");
    assert_fails(environment_uint(NAME, 1, 9, &settings.count), "from 1 to 9");
    assert_fails(environment_uint(NAME, 11, 19, &settings.count), "from 11 to 19");
    assert_fails(environment_duration(NAME, &settings.ms), "expected a duration");
    assert_true(!settings.on && settings.count == 0 && settings.ms == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_empty_variable_keeps_the_default),
        cmocka_unit_test(test_a_value_replaces_the_default),
        cmocka_unit_test(test_a_bad_value_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
