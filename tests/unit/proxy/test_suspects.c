#include "base/text.h"
#include "proxy/path/connection/suspects.h"
#include "tests/unit/unit.h"

static void add(struct suspects **suspects, char name, int64_t now_ms)
{
    AUTO(workload_release)
    const struct workload *endpoint = workload_seal(&(struct workload){.uid = (char[]){name, 0}});
    suspects_add(suspects, endpoint, now_ms);
}

static void assert_listed(struct suspects **suspects, int64_t now_ms, const char *expected)
{
    const struct workload *listed[MAX_SUSPECTS];
    char names[MAX_SUSPECTS + 1] = {0};
    for (size_t i = suspects_list(suspects, now_ms, listed); i-- > 0;)
        names[i] = listed[i]->uid[0];
    assert_string_equal(names, expected);
}

TEST(test_each_is_listed_once_until_its_time_is_up)
{
    struct suspects *suspects = NULL;
    assert_listed(&suspects, 0, "");
    add(&suspects, 'a', 0);
    add(&suspects, 'b', 1);
    add(&suspects, 'a', 2);
    assert_listed(&suspects, SUSPECT_FOR_MS, "ba");
    assert_listed(&suspects, SUSPECT_FOR_MS + 1, "a");
    assert_listed(&suspects, SUSPECT_FOR_MS + 2, "");
    assert_null(suspects);
}

TEST(test_the_oldest_makes_way)
{
    struct suspects *suspects = NULL;
    for (const char *name = "abcdefghij"; *name; name++)
        add(&suspects, *name, 0);
    assert_listed(&suspects, 0, "cdefghij");
    suspects_free(suspects);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_is_listed_once_until_its_time_is_up),
        cmocka_unit_test(test_the_oldest_makes_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
