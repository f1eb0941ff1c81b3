#include "proxy/path/connection/attempts.h"
#include "tests/unit/unit.h"

TEST(test_how_many_attempts_each_remedy_allows)
{
    static const struct {
        const char *name;
        enum remedy remedy;
        unsigned other_addresses, attempts;
    } cases[] = {
        {"no remedy", REMEDY_NONE, 0, 1},
        {"stale tunnels", REMEDY_TRY_AGAIN, 0, MAX_ATTEMPTS},
        {"dead endpoints", REMEDY_OTHER_ENDPOINT, 0, MAX_ENDPOINTS_TRIED},
        {"a host's many addresses", REMEDY_OTHER_ENDPOINT, 20, MAX_ATTEMPTS},
    };
    AUTO(workload_release) const struct workload *endpoint = workload_seal(&(struct workload){.uid = "a"});
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct suspects *suspects = NULL;
        struct attempts *attempts = attempts_new(0);
        attempts->other_addresses = cases[i].other_addresses;
        unsigned made = 1;
        while (attempts_note_failure(attempts, &suspects, 0, endpoint, cases[i].remedy))
            made++;
        attempts_free(attempts);
        if (made != cases[i].attempts)
            fail_msg("%s: %u attempts", cases[i].name, made);
    }
}

TEST(test_only_a_slow_failure_makes_a_suspect)
{
    AUTO(workload_release) const struct workload *endpoint = workload_seal(&(struct workload){.uid = "a"});
    struct suspects *suspects = NULL;
    struct attempts *attempts = attempts_new(0);
    int64_t now_ms = SUSPECT_AFTER_MS - 1;
    assert_true(attempts_note_failure(attempts, &suspects, now_ms, endpoint, REMEDY_OTHER_ENDPOINT));
    assert_null(suspects);
    assert_true(attempts_note_failure(attempts, &suspects, now_ms + SUSPECT_AFTER_MS, endpoint, REMEDY_OTHER_ENDPOINT));
    assert_non_null(suspects);
    attempts_free(attempts);
    suspects_free(suspects);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_how_many_attempts_each_remedy_allows),
        cmocka_unit_test(test_only_a_slow_failure_makes_a_suspect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
