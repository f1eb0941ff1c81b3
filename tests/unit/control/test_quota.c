#include "../unit.h"

#include "control/quota.h"

TEST(test_each_limit_holds_and_node_proxies_keep_their_room)
{
    static const struct {
        struct token_owner caller;
        const char *refusal;
    } calls[] = {
        {{"a", "app", "one", ""}, NULL},
        {{"a", "app", "one", ""}, NULL},
        {{"a", "app", "one", ""}, "2 open calls for pod a/one"},
        {{"a", "other", "two", ""}, NULL},
        {{"a", "third", "three", ""}, "3 open calls for namespace a"},
        {{"b", "app", "", ""}, NULL},
        {{"b", "app", "", ""}, NULL},
        {{"b", "app", "", ""}, "2 open calls for account b/app"},
        {{"c", "app", "one", ""}, "5 open calls for callers that are not node proxies"},
        {{"a", "proxy", "p1", ""}, NULL},
        {{"a", "proxy", "p1", ""}, NULL},
        {{"a", "proxy", "p1", ""}, "2 open calls for pod a/p1"},
        {{"a", "proxy", "p2", ""}, NULL},
        {{"a", "proxy", "p3", ""}, NULL},
        {{"a", "proxy", "p4", ""}, "9 open calls for this replica"},
    };
    struct control_settings settings = {0};
    text_list_add(&settings.trusted_node_accounts, SLICE_LITERAL("a/proxy"));
    struct quota quota = {
        .settings = &settings,
        .limits = {.total = 9, .for_each_pod = 2, .for_each_namespace = 3, .for_all_namespaces = 5},
    };
    for (int round = 0; round < 2; round++) {
        struct quota_share shares[ARRAY_LEN(calls)] = {0};
        for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
            if (calls[i].refusal)
                assert_fails(quota_take(&quota, &calls[i].caller, &shares[i]), calls[i].refusal);
            else
                assert_ok(quota_take(&quota, &calls[i].caller, &shares[i]));
        }
        for (size_t i = 0; i < ARRAY_LEN(calls); i++)
            quota_give_back(&shares[i]);
        assert_int_equal(quota.tallies.len, 0);
    }
    text_list_done(&settings.trusted_node_accounts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_each_limit_holds_and_node_proxies_keep_their_room)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
