#include "../unit.h"

#include "base/backoff.h"
#include "base/random.h"

TEST(test_draws_are_even_and_in_range)
{
    size_t counts[3] = {0};
    random_seed(7);
    for (size_t i = 0; i < 30000; i++)
        counts[random_below(ARRAY_LEN(counts))]++;
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        assert_in_range(counts[i], 9500, 10500);
}

TEST(test_secrets_ignore_the_seed)
{
    uint8_t secrets[2][32];
    for (size_t i = 0; i < ARRAY_LEN(secrets); i++) {
        random_seed(7);
        random_secret(secrets[i], sizeof(secrets[i]));
    }
    assert_memory_not_equal(secrets[0], secrets[1], sizeof(secrets[0]));
}

TEST(test_backoff_doubles_up_to_its_cap_with_jitter)
{
    static const int64_t centres[] = {1000, 2000, 4000, 5000, 5000};
    struct backoff backoff = {.first_ms = 1000, .longest_ms = 5000};
    size_t early = 0, late = 0;
    random_seed(7);
    for (size_t round = 0; round < 100; round++, backoff_reset(&backoff)) {
        for (size_t i = 0; i < ARRAY_LEN(centres); i++) {
            int64_t delay = backoff_next_ms(&backoff);
            assert_in_range(delay, centres[i] * 8 / 10, centres[i] * 12 / 10);
            early += delay < centres[i];
            late += delay > centres[i];
        }
    }
    assert_true(early > 200 && late > 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_draws_are_even_and_in_range),
        cmocka_unit_test(test_secrets_ignore_the_seed),
        cmocka_unit_test(test_backoff_doubles_up_to_its_cap_with_jitter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
