#include "../unit.h"

#include "agent/pods/steps.h"
#include "base/buffer.h"
#include "base/random.h"

/* What the steps must never do, whatever came before. */
static void assert_safe(const struct pod_facts *facts, enum pod_step step)
{
    if (step == STEP_ANNOTATE_ENABLED)
        assert_true(facts->rules == RULES_CAPTURE && facts->rules_certain && facts->offer == OFFER_SERVED &&
                    !facts->offer_due);
    if (step == STEP_ANNOTATE_PENDING)
        assert_int_equal(facts->annotation, ANNOTATION_NONE);
    if (step == STEP_WRITE_DRAIN || step == STEP_REMOVE_RULES)
        assert_int_equal(facts->goal, GOAL_PLAIN);
    if (step == STEP_REMOVE_RULES)
        assert_true(facts->offer == OFFER_NONE || facts->hurried);
    if (step == STEP_WITHDRAW && facts->goal == GOAL_PLAIN)
        assert_true(facts->rules != RULES_CAPTURE && (facts->annotation == ANNOTATION_NONE || facts->hurried));
    if (step == STEP_OFFER || step == STEP_WRITE_CAPTURE || step == STEP_WRITE_DRAIN || step == STEP_REMOVE_RULES)
        assert_true(facts->holds_netns);
}

static const char *write_rules(struct pod_facts *facts, enum rule_set set, const char *name)
{
    facts->rules = set;
    facts->rules_certain = true;
    return name;
}

static const char *annotate(struct pod_facts *facts, enum pod_annotation annotation, const char *name)
{
    facts->annotation = annotation;
    facts->pausing = annotation == ANNOTATION_NONE;
    return name;
}

/* Returns NULL if nothing more will happen. */
static const char *let_time_pass(struct pod_facts *facts)
{
    if (facts->pausing) {
        facts->pausing = false;
        return "pause";
    }
    if (facts->proxy_connected && (facts->offer == OFFER_WAITING || facts->offer == OFFER_WITHDRAWING)) {
        facts->pausing = facts->offer == OFFER_WITHDRAWING;
        facts->offer = facts->pausing ? OFFER_NONE : OFFER_SERVED;
        return "answer";
    }
    if (facts->probes_written || facts->probes_failing)
        return NULL;
    facts->probes_written = true;
    return "probes";
}

/* Takes one step in a world where everything succeeds, and names it. */
static const char *take_step(struct pod_facts *facts)
{
    enum pod_step step = pod_next_step(facts);
    assert_safe(facts, step);
    switch (step) {
    case STEP_REST:
        return NULL;
    case STEP_WAIT:
        return let_time_pass(facts);
    case STEP_OPEN_NETNS:
    case STEP_CLOSE_NETNS:
        facts->holds_netns = facts->offer_due = step == STEP_OPEN_NETNS;
        return facts->holds_netns ? "open" : "close";
    case STEP_WRITE_CAPTURE:
        return write_rules(facts, RULES_CAPTURE, "capture");
    case STEP_WRITE_DRAIN:
        return write_rules(facts, RULES_DRAIN, "drain");
    case STEP_REMOVE_RULES:
        return write_rules(facts, RULES_NONE, "remove");
    case STEP_OFFER:
        facts->offer = OFFER_WAITING;
        facts->offer_due = false;
        return "offer";
    case STEP_REPORT_REFUSAL:
        facts->offer_due = true;
        return "refused";
    case STEP_WITHDRAW:
        facts->offer = OFFER_WITHDRAWING;
        return "withdraw";
    case STEP_ANNOTATE_PENDING:
        return annotate(facts, ANNOTATION_PENDING, "pending");
    case STEP_ANNOTATE_ENABLED:
        return annotate(facts, ANNOTATION_ENABLED, "enabled");
    case STEP_REMOVE_ANNOTATION:
        return annotate(facts, ANNOTATION_NONE, "unannotate");
    }
    abort();
}

static void settle(struct pod_facts *facts, struct buffer *story)
{
    for (const char *name; (name = take_step(facts));) {
        buffer_printf(story, "%s%s", story->len ? " " : "", name);
        assert_in_range(story->len, 0, 200);
    }
}

static void assert_story(struct pod_facts *facts, enum pod_goal goal, const char *expected)
{
    AUTO_BUFFER struct buffer story = {0};
    facts->goal = goal;
    settle(facts, &story);
    assert_string_equal(buffer_text(&story), expected);
}

TEST(test_a_new_pod_from_start_to_finish)
{
    struct pod_facts facts = {.proxy_connected = true};
    assert_story(&facts, GOAL_MESHED, "");
    facts.has_network = facts.starting = true;
    assert_story(&facts, GOAL_MESHED, "open capture offer answer probes enabled");
    assert_story(&facts, GOAL_UNDECIDED, "");
    assert_story(&facts, GOAL_FINISHED, "withdraw close unannotate pause answer");
}

TEST(test_a_running_pod_in_and_out)
{
    struct pod_facts facts = {.has_network = true, .proxy_connected = true};
    assert_story(&facts, GOAL_PLAIN, "");
    assert_story(&facts, GOAL_MESHED, "open offer answer probes capture enabled");
    assert_story(&facts, GOAL_PLAIN, "drain unannotate pause withdraw answer pause remove close");
}

TEST(test_a_running_pod_is_closed_even_if_all_else_fails)
{
    struct pod_facts facts = {.has_network = true, .probes_failing = true};
    assert_story(&facts, GOAL_MESHED, "open offer capture pending");
    facts.proxy_connected = facts.probes_written = true;
    assert_story(&facts, GOAL_MESHED, "answer enabled");
    facts.proxy_connected = false;
    facts.offer = OFFER_WAITING;
    assert_story(&facts, GOAL_MESHED, "");
}

TEST(test_a_hurried_release_waits_for_nobody)
{
    struct pod_facts facts = {.has_network = true, .proxy_connected = true};
    assert_story(&facts, GOAL_MESHED, "open offer answer probes capture enabled");
    facts.hurried = true;
    facts.proxy_connected = false;
    assert_story(&facts, GOAL_PLAIN, "drain withdraw remove close");
}

TEST(test_any_state_leads_safely_to_its_goal)
{
    random_seed(1);
    for (int round = 0; round < 20000; round++) {
        uint64_t bits = random_u64();
        struct pod_facts facts = {
            .goal = bits & 1 ? GOAL_MESHED : GOAL_PLAIN,
            .has_network = true,
            .proxy_connected = true,
            .holds_netns = bits & 2,
            .starting = bits & 4,
            .rules_certain = bits & 8,
            .offer_due = bits & 16,
            .probes_written = bits & 32,
            .pausing = bits & 64,
            .rules = random_below(RULES_DRAIN + 1),
            .offer = random_below(OFFER_WITHDRAWING + 1),
            .annotation = random_below(ANNOTATION_ENABLED + 1),
        };
        AUTO_BUFFER struct buffer story = {0};
        settle(&facts, &story);
        bool meshed = facts.goal == GOAL_MESHED;
        assert_int_equal(facts.rules, meshed ? RULES_CAPTURE : RULES_NONE);
        assert_int_equal(facts.annotation, meshed ? ANNOTATION_ENABLED : ANNOTATION_NONE);
        assert_int_equal(facts.holds_netns, meshed);
        assert_true(meshed ? facts.offer == OFFER_SERVED
                           : facts.offer == OFFER_NONE || facts.offer == OFFER_WITHDRAWING);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_new_pod_from_start_to_finish),
        cmocka_unit_test(test_a_running_pod_in_and_out),
        cmocka_unit_test(test_a_running_pod_is_closed_even_if_all_else_fails),
        cmocka_unit_test(test_a_hurried_release_waits_for_nobody),
        cmocka_unit_test(test_any_state_leads_safely_to_its_goal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
