#include "../unit.h"

#include "net/loop.h"
#include "proxy/path/lookups.h"

static void ignore_name(void *context UNUSED, const char *name UNUSED)
{
}

static void ignore_answer(void *context UNUSED)
{
}

TEST(test_a_full_table_of_addresses_names_its_limit)
{
    struct event_base *loop = event_base_new();
    struct lookups *lookups;
    assert_ok(lookups_new(loop, &(struct datapath_demand){.subscribe = ignore_name}, ignore_answer, NULL, &lookups));
    bool is_met;
    for (unsigned i = 0; i < 65536; i++)
        assert_ok(lookups_demand(lookups, "", &(struct ip_addr){4, {10, 0, (uint8_t)(i >> 8), (uint8_t)i}}, &is_met));
    assert_fails(lookups_demand(lookups, "", &(struct ip_addr){4, {10, 1, 0, 0}}, &is_met), "65536 addresses");
    assert_false(is_met);
    lookups_meet_demand(lookups, "/10.0.0.1", true);
    assert_ok(lookups_demand(lookups, "", &(struct ip_addr){4, {10, 0, 0, 1}}, &is_met));
    assert_true(is_met);
    lookups_free(lookups);
    event_base_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_full_table_of_addresses_names_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
