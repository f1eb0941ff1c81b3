#include "fixture.h"
#include "mesh/authorize.h"

/* clang-format off */
#define PASSES {ANY_OF(DESTINATION_PORT, NUMBER(80))}
#define FAILS {ANY_OF(DESTINATION_PORT, NUMBER(81))}
#define MALFORMED {.kind = VALUE_MALFORMED}
/* clang-format on */

/* From bank/teller at 10.0.0.100 to the workload "server" at 10.0.0.1:80. */
static struct verdict ask(const struct mesh_index *mesh, bool plaintext, struct authorization_trace *trace)
{
    struct spiffe_id peer = {SLICE_LITERAL("td"), SLICE_LITERAL("bank"), SLICE_LITERAL("teller")};
    struct authorization_request request = {mesh_workload(mesh, "server"), plaintext ? NULL : &peer, ip("10.0.0.100"),
                                            ip_and_port("10.0.0.1:80")};
    return authorize(mesh, &request, trace);
}

static bool allows(enum policy_action action, struct policy_rule rule, bool plaintext)
{
    NEW_MESH;
    POD("server");
    POLICY("p", .action = action, .rules = &rule, .rule_count = 1);
    return ask(mesh, plaintext, NULL).enforced.allowed;
}

TEST(test_attributes)
{
    const struct {
        struct policy_match match;
        bool with_identity, plaintext;
    } cases[] = {
        {{ANY_OF(PRINCIPAL, TEXT(EXACT, "td/ns/bank/sa/teller"))}, true, false},
        {{ANY_OF(PRINCIPAL, TEXT(EXACT, "td/ns/bank/sa/tell"), TEXT(EXACT, "TD/ns/bank/sa/teller"))}, false, false},
        {{ANY_OF(PRINCIPAL, TEXT(EXACT, "td/ns/*/sa/teller"), TEXT(PREFIX, "spiffe://"))}, false, false},
        {{ANY_OF(PRINCIPAL, TEXT(EXACT, "x"), TEXT(PREFIX, "td/ns/bank/"))}, true, false},
        {{ANY_OF(PRINCIPAL, TEXT(SUFFIX, "/teller"))}, true, false},
        {{ANY_OF(PRINCIPAL, TEXT(PREFIX, ""))}, true, false},
        {{NONE_OF(PRINCIPAL, TEXT(PRESENT, ""))}, false, true},
        {{ANY_OF(NAMESPACE, TEXT(EXACT, "bank"))}, true, false},
        {{ANY_OF(NAMESPACE, TEXT(EXACT, ""))}, false, true},
        {{ANY_OF(NAMESPACE, TEXT(PRESENT, "")), NONE_OF(NAMESPACE, TEXT(SUFFIX, "nk"))}, false, false},
        {{NONE_OF(NAMESPACE, TEXT(EXACT, "shop"))}, true, true},
        {{ANY_OF(SERVICE_ACCOUNT, ACCOUNT("bank", "teller"))}, true, false},
        {{ANY_OF(SERVICE_ACCOUNT, ACCOUNT("shop", "teller"), ACCOUNT("bank", "clerk"))}, false, false},
        {{NONE_OF(SERVICE_ACCOUNT, ACCOUNT("bank", "teller"))}, false, true},
        {{ANY_OF(SOURCE_IP, CIDR("10.0.0.97/27"))}, true, true},
        {{ANY_OF(SOURCE_IP, CIDR("10.0.0.1"), CIDR("::/0"))}, false, false},
        {{ANY_OF(DESTINATION_IP, CIDR("10.0.0.1"))}, true, true},
        {{NONE_OF(DESTINATION_IP, CIDR("0.0.0.0/0"))}, false, false},
        {{NONE_OF(DESTINATION_PORT, NUMBER(81), NUMBER(80))}, false, false},
        {{ANY_OF(DESTINATION_PORT, NUMBER(80)), ANY_OF(NAMESPACE, TEXT(PREFIX, "b"))}, true, false},
        {{ANY_OF(DESTINATION_PORT, NUMBER(81)), ANY_OF(NAMESPACE, TEXT(PREFIX, "b"))}, false, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct policy_rule rule = RULE({&cases[i].match, 1});
        for (int plaintext = 0; plaintext < 2; plaintext++) {
            bool matches = plaintext ? cases[i].plaintext : cases[i].with_identity;
            if (allows(POLICY_ALLOW, rule, plaintext) != matches || allows(POLICY_DENY, rule, plaintext) == matches)
                fail_msg("case %zu, plaintext=%d", i, plaintext);
        }
    }
}

TEST(test_levels)
{
    const struct policy_match empty = {0};
    const struct {
        const char *name;
        struct policy_rule rule;
        bool matches;
    } cases[] = {
        {"no clauses", {0}, true},
        {"no matches", RULE({0}), true},
        {"an empty match", RULE({&empty, 1}), false},
        {"any match", RULE(CLAUSE(FAILS, PASSES)), true},
        {"every clause", RULE(CLAUSE(PASSES), CLAUSE(PASSES)), true},
        {"one clause fails", RULE(CLAUSE(PASSES), CLAUSE(FAILS)), false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        if (allows(POLICY_ALLOW, cases[i].rule, false) != cases[i].matches)
            fail_msg("%s", cases[i].name);
    }
}

TEST(test_an_unreadable_value_refuses)
{
    const struct policy_rule rules[] = {RULE(CLAUSE({ANY_OF(SOURCE_IP, MALFORMED)})),
                                        RULE(CLAUSE({NONE_OF(PRINCIPAL, MALFORMED)}))};
    for (size_t i = 0; i < ARRAY_LEN(rules); i++) {
        assert_false(allows(POLICY_ALLOW, rules[i], false));
        assert_false(allows(POLICY_DENY, rules[i], false));
    }
}

static void assert_decision(struct decision decision, enum decision_reason reason, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    decision_describe(&decision, &text);
    assert_int_equal(decision.reason, reason);
    assert_non_null(strstr(buffer_text(&text), expected));
}

TEST(test_which_policies_decide)
{
    NEW_MESH;
    POD("server", SELECTED_BY("shop/named"));
    POLICY("elsewhere", .namespace = "bank", .scope = POLICY_NAMESPACE);
    POLICY("unnamed", .scope = POLICY_SELECTOR);
    assert_decision(ask(mesh, false, NULL).enforced, ALLOWED_BY_DEFAULT, "allowed, as");
    assert_string_equal(ask(mesh, false, NULL).missing_policy, "shop/named");
    POLICY("nothing", .scope = POLICY_NAMESPACE);
    assert_decision(ask(mesh, false, NULL).enforced, DENIED_BY_DEFAULT, "denied, as no ALLOW policy matched");
    POLICY("named", .scope = POLICY_SELECTOR, RULES(RULE(CLAUSE(FAILS)), RULE(CLAUSE(PASSES))));
    assert_decision(ask(mesh, false, NULL).enforced, ALLOWED_BY_POLICY, "allowed by rule 1 of policy shop/named");
    assert_null(ask(mesh, false, NULL).missing_policy);
    POLICY("all", .namespace = "root", .action = POLICY_DENY, RULES(RULE(CLAUSE(PASSES))));
    assert_decision(ask(mesh, false, NULL).enforced, DENIED_BY_POLICY, "denied by rule 0 of policy root/all");
}

TEST(test_dry_run_decides_nothing)
{
    NEW_MESH;
    POD("server");
    assert_false(ask(mesh, false, NULL).has_dry_run);
    POLICY("trial", .dry_run = true);
    struct verdict verdict = ask(mesh, false, NULL);
    assert_true(verdict.enforced.allowed && verdict.has_dry_run && !verdict.dry_run.allowed);
    POLICY("trial", .dry_run = true, RULES({0}));
    POLICY("nothing");
    verdict = ask(mesh, false, NULL);
    assert_true(!verdict.enforced.allowed && verdict.dry_run.allowed);
}

TEST(test_the_trace_names_the_list_that_failed)
{
    NEW_MESH;
    POD("server", SELECTED_BY("shop/p"));
    POLICY("p", RULES(RULE(CLAUSE(PASSES), CLAUSE(FAILS, {NONE_OF(NAMESPACE, TEXT(EXACT, "bank"))}), CLAUSE(PASSES))));
    struct authorization_trace trace = {0};
    ask(mesh, false, &trace);
    assert_int_equal(trace.policies.len, 1);
    assert_int_equal(trace.matches.len, 3);
    const struct match_outcome *tried = trace.matches.items;
    assert_true(tried[0].passed);
    assert_true(!tried[1].passed && tried[1].attribute == ATTRIBUTE_DESTINATION_PORT && !tried[1].negated);
    assert_true(tried[2].clause == 1 && tried[2].match == 1 && tried[2].attribute == ATTRIBUTE_NAMESPACE &&
                tried[2].negated);
    authorization_trace_done(&trace);
}

static bool same_decision(struct decision a, struct decision b)
{
    return a.allowed == b.allowed && a.reason == b.reason && a.policy == b.policy && a.rule == b.rule;
}

TEST(test_tracing_changes_no_verdict)
{
    random_seed(3);
    NEW_MESH;
    POD("server", SELECTED_BY("shop/a", "shop/b"));
    const struct policy_rule rules[] = {RULE(CLAUSE(FAILS)), RULE(CLAUSE(PASSES))};
    for (int i = 0; i < 2000; i++) {
        POLICY(((char[]){(char)('a' + random_below(5)), '\0'}), .scope = random_below(3), .action = random_below(2),
               .dry_run = random_below(2), .rules = rules, .rule_count = random_below(3));
        struct authorization_trace trace = {0};
        struct verdict quick = ask(mesh, false, NULL), traced = ask(mesh, false, &trace);
        authorization_trace_done(&trace);
        assert_true(same_decision(quick.enforced, traced.enforced) && same_decision(quick.dry_run, traced.dry_run));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_attributes),
        cmocka_unit_test(test_levels),
        cmocka_unit_test(test_an_unreadable_value_refuses),
        cmocka_unit_test(test_which_policies_decide),
        cmocka_unit_test(test_dry_run_decides_nothing),
        cmocka_unit_test(test_the_trace_names_the_list_that_failed),
        cmocka_unit_test(test_tracing_changes_no_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
