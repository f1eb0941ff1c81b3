#include "support.h"

#include "base/clock.h"
#include "base/random.h"
#include "kube/lease/election.h"

#define AUTO_ELECTION __attribute__((cleanup(election_done)))

static struct election candidate(const char *identity)
{
    return (struct election){{KIND_LEASE, "istio-system", "leader"}, identity, .duration_s = 30};
}

static bool would_claim(struct election *election, const json_t *lease, int64_t now_ms)
{
    AUTO_JSON json_t *claim = election_consider(election, lease, now_ms, 0);
    return claim != NULL;
}

TEST(test_the_record)
{
    AUTO_ELECTION struct election a = candidate("a"), b = candidate("b");
    AUTO_JSON json_t *first = election_consider(&a, NULL, 1, 1500);
    assert_json(JSON_AT(first, "spec"),
                "{holderIdentity: a, leaseDurationSeconds: 30, leaseTransitions: 0, "
                "acquireTime: '1970-01-01T00:00:01.500000Z', renewTime: '1970-01-01T00:00:01.500000Z'}");
    AUTO_JSON json_t *renewed = election_consider(&a, first, 2, 1500);
    assert_string_equal(JSON_TEXT(renewed, "spec", "renewTime"), "1970-01-01T00:00:01.501000Z");
    assert_null(election_resign(&b, renewed));
    assert_false(would_claim(&b, renewed, 3));

    AUTO_JSON json_t *vacant = election_resign(&a, renewed), *second = election_consider(&b, vacant, 4, 7000);
    assert_json(JSON_AT(second, "spec"),
                "{holderIdentity: b, leaseDurationSeconds: 30, leaseTransitions: 1, "
                "acquireTime: '1970-01-01T00:00:07.000000Z', renewTime: '1970-01-01T00:00:07.000000Z'}");
}

TEST(test_a_rival_gets_its_own_duration_whatever_its_clock_says)
{
    static const char *const times[] = {"1960-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"};
    for (size_t i = 0; i < ARRAY_LEN(times); i++) {
        AUTO_ELECTION struct election election = candidate("a");
        AUTO_JSON json_t *lease =
            yaml("spec: {holderIdentity: b, leaseDurationSeconds: 60, renewTime: '%s'}", times[i]);
        assert_false(would_claim(&election, lease, SECONDS(100)));
        assert_false(would_claim(&election, lease, SECONDS(160) - 1));
        assert_true(would_claim(&election, lease, SECONDS(160)));
    }
}

TEST(test_deleting_the_lease_does_not_cut_a_rivals_time_short)
{
    AUTO_ELECTION struct election election = candidate("a");
    AUTO_JSON json_t *lease = yaml("spec: {holderIdentity: b, leaseDurationSeconds: 30}");
    assert_false(would_claim(&election, lease, SECONDS(1)));
    assert_false(would_claim(&election, NULL, SECONDS(20)));
    assert_false(would_claim(&election, NULL, SECONDS(49)));
    assert_true(would_claim(&election, NULL, SECONDS(50)));
}

TEST(test_a_leader_yields_to_whoever_is_written_in)
{
    AUTO_ELECTION struct election election = candidate("a");
    election_won(&election, SECONDS(100));
    assert_true(election_leads(&election, SECONDS(115) - 1));
    assert_false(election_leads(&election, SECONDS(115)));
    AUTO_JSON json_t *lease = yaml("spec: {holderIdentity: b}");
    assert_false(would_claim(&election, lease, SECONDS(101)));
    assert_false(election_leads(&election, SECONDS(101)));
}

/* A process whose requests, and the answers to them, are delayed or lost. */
struct process {
    struct election election;
    int64_t percent_speed, wall_offset_ms;
    enum { READS, CONSIDERS, WRITES, HEARS } stage;
    int64_t due_ms, sent_ms;
    json_t *copy;
    uint64_t read_version;
};

struct world {
    int64_t now_ms;
    json_t *lease;
    uint64_t version, generator;
};

static int64_t clock_of(const struct process *process, const struct world *world)
{
    return world->now_ms * process->percent_speed / 100;
}

static void act(struct process *process, struct world *world)
{
    AUTO_JSON json_t *copy = TAKE_PTR(process->copy);
    bool stalls = random_below_from(&world->generator, 25) == 0, fails = random_below_from(&world->generator, 25) == 0;
    process->due_ms = world->now_ms + (int64_t)random_below_from(&world->generator, stalls ? MINUTES(2) : SECONDS(2));
    if (process->stage == READS) {
        process->copy = json_incref(world->lease);
        process->read_version = world->version;
    } else if (process->stage == CONSIDERS) {
        process->sent_ms = clock_of(process, world);
        process->copy =
            election_consider(&process->election, copy, process->sent_ms, world->now_ms + process->wall_offset_ms);
        fails |= !process->copy;
    } else if (process->stage == HEARS) {
        election_won(&process->election, process->sent_ms);
    } else if (process->read_version == world->version) {
        json_decref(world->lease);
        world->lease = TAKE_PTR(copy);
        world->version++;
    } else {
        fails = true;
    }
    process->stage = fails ? READS : (process->stage + 1) % (HEARS + 1);
}

TEST(test_there_are_never_two_leaders)
{
    struct process processes[] = {
        {candidate("a"), 100, .wall_offset_ms = 0},
        {candidate("b"), 125, .wall_offset_ms = HOURS(1)},
        {candidate("c"), 80, .wall_offset_ms = HOURS(9000)},
    };
    struct world world = {.generator = 1};
    for (; world.now_ms < HOURS(12); world.now_ms += 250) {
        int leaders = 0;
        for (size_t i = 0; i < ARRAY_LEN(processes); i++) {
            if (world.now_ms >= processes[i].due_ms)
                act(&processes[i], &world);
            leaders += election_leads(&processes[i].election, clock_of(&processes[i], &world));
        }
        assert_in_range(leaders, 0, 1);
    }
    assert_true(json_integer_value(JSON_AT(world.lease, "spec", "leaseTransitions")) > 50);
    for (size_t i = 0; i < ARRAY_LEN(processes); i++) {
        election_done(&processes[i].election);
        json_decref(processes[i].copy);
    }
    json_decref(world.lease);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_record),
        cmocka_unit_test(test_a_rival_gets_its_own_duration_whatever_its_clock_says),
        cmocka_unit_test(test_deleting_the_lease_does_not_cut_a_rivals_time_short),
        cmocka_unit_test(test_a_leader_yields_to_whoever_is_written_in),
        cmocka_unit_test(test_there_are_never_two_leaders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
