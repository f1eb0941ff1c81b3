#include "base/clock.h"
#include "mesh/model.h"
#include "net/loop.h"
#include "proxy/path/lookups/demands.h"
#include "tests/unit/unit.h"

static void ignore_name(void *context UNUSED, const char *name UNUSED)
{
}

static void ignore_answer(void *context UNUSED)
{
}

static struct error *demand(struct demands *demands, const char *pod, uint32_t number, bool *ret_is_met)
{
    struct ip_addr ip = {.len = 4};
    store_be(ip.bytes, 4, 0x0a000000 + number);
    return demands_make(demands, &(struct workload){.uid = pod}, "", &ip, ret_is_met);
}

/* Returns how many new addresses, from `first` on, the pod gets. */
static uint32_t scan(struct demands *demands, const char *pod, uint32_t first)
{
    for (uint32_t count = 0;; count++) {
        AUTO_ERROR struct error *error = demand(demands, pod, first + count, &(bool){false});
        if (error)
            return count;
    }
}

TEST(test_a_pod_that_scans_addresses_leaves_room_for_the_others)
{
    struct event_base *loop = event_base_new();
    struct demands *demands;
    const struct datapath_demand xds = {.subscribe = ignore_name, .unsubscribe = ignore_name};
    assert_ok(demands_new(loop, &xds, ignore_answer, NULL, &demands));
    assert_int_equal(scan(demands, "greedy", 0), 65536);
    bool is_met;
    assert_fails(demand(demands, "greedy", 100000, &is_met), "65536 addresses, which is its share");
    assert_false(is_met);
    assert_int_equal(scan(demands, "neighbour", 100000), 32768);

    /* What is in the table costs nobody anything more. */
    demands_set_met(demands, "/10.0.0.1", true);
    assert_ok(demand(demands, "neighbour", 1, &is_met));
    assert_true(is_met);
    assert_ok(demand(demands, "greedy", 100000, &is_met));

    event_base_loop(loop, EVLOOP_NONBLOCK); /* Takes up the questions. */
    demands_sweep(demands, clock_monotonic_ms());
    assert_int_equal(scan(demands, "greedy", 200000), 0);
    demands_sweep(demands, clock_monotonic_ms() + MINUTES(10));
    assert_int_equal(scan(demands, "greedy", 200000), 65536);
    demands_free(demands);
    event_base_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_pod_that_scans_addresses_leaves_room_for_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
