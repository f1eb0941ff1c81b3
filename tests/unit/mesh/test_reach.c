#include "fixture.h"
#include "mesh/reach.h"

TEST(test_a_change_reaches_the_workloads_that_it_covers)
{
    NEW_MESH;
    const struct workload *pods[] = {POD("plain", AT("10.0.0.1")), POD("chosen", SELECTED_BY("istio-system/picky")),
                                     POD("far", .namespace = "bank")};
    const struct {
        const struct policy *policy;
        const struct workload *workload;
        const char *covered;
    } cases[] = {
        {NULL, NULL, "---"},
        {POLICY("all", .namespace = "istio-system", .scope = POLICY_GLOBAL), NULL, "xxx"},
        {POLICY("local", .scope = POLICY_NAMESPACE), NULL, "xx-"},
        {POLICY("picky", .namespace = "istio-system", .scope = POLICY_SELECTOR), NULL, "-x-"},
        {POLICY("unused", .scope = POLICY_SELECTOR), NULL, "---"},
        {NULL, pods[2], "--x"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_REACH struct reach reach = {0};
        reach_add_policy(&reach, cases[i].policy);
        reach_add_workload(&reach, cases[i].workload);
        char covered[ARRAY_LEN(pods) + 1] = "";
        for (size_t j = 0; j < ARRAY_LEN(pods); j++)
            covered[j] = reach_covers(&reach, pods[j]) ? 'x' : '-';
        assert_string_equal(covered, cases[i].covered);
        assert_int_equal(reach_is_empty(&reach), i == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_change_reaches_the_workloads_that_it_covers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
