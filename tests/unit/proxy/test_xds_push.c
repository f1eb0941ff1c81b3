#include "proxy/feeds/xds_push.h"
#include "tests/unit/unit.h"

#define NONE XDS_SEQUEL_NONE
#define POSSIBLE XDS_SEQUEL_POSSIBLE
#define PROMISED XDS_SEQUEL_PROMISED

TEST(test_how_long_a_push_waits)
{
    static const struct {
        const char *name;
        struct {
            int64_t at_ms; /* Zero ends the list. */
            enum xds_type type;
            enum xds_sequel sequel;
            int64_t wait_ms;
        } steps[5];
    } cases[] = {
        {"whole by itself", {{100, XDS_ADDRESSES, NONE, 0}}},
        {"marked",
         {{100, XDS_POLICIES, PROMISED, 5000}, {300, XDS_ADDRESSES, PROMISED, 4800}, {400, XDS_POLICIES, NONE, 0}}},
        {"promises without end", {{100, XDS_POLICIES, PROMISED, 5000}, {5200, XDS_POLICIES, PROMISED, 0}}},
        {"each half starts the wait anew", {{100, XDS_ADDRESSES, POSSIBLE, 250}, {300, XDS_POLICIES, POSSIBLE, 250}}},
        {"other news does not", {{100, XDS_POLICIES, POSSIBLE, 250}, {300, XDS_ADDRESSES, NONE, 50}}},
        {"churn is let through between two pushes",
         {{100, XDS_POLICIES, POSSIBLE, 250}, {1200, XDS_ADDRESSES, POSSIBLE, 250}, {1201, XDS_POLICIES, POSSIBLE, 0}}},
        {"churn of workloads alone", {{100, XDS_ADDRESSES, POSSIBLE, 250}, {5000, XDS_ADDRESSES, POSSIBLE, 100}}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct xds_push push = {0};
        for (size_t j = 0; cases[i].steps[j].at_ms > 0; j++) {
            struct xds_update update = {.type = cases[i].steps[j].type};
            int64_t wait_ms = xds_push_add(&push, &update, 1, cases[i].steps[j].sequel, cases[i].steps[j].at_ms);
            if (wait_ms != cases[i].steps[j].wait_ms)
                fail_msg("%s, step %zu: waits %lld ms", cases[i].name, j, (long long)wait_ms);
        }
        xds_push_done(&push);
    }
}

TEST(test_a_push_does_not_grow_without_limit)
{
    struct xds_push push = {0};
    assert_true(xds_push_add(&push, &(struct xds_update){0}, XDS_MAX_PUSH_SIZE, PROMISED, 1) > 0);
    assert_int_equal(xds_push_add(&push, &(struct xds_update){0}, 1, PROMISED, 1), 0);
    xds_push_done(&push);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_how_long_a_push_waits),
        cmocka_unit_test(test_a_push_does_not_grow_without_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
