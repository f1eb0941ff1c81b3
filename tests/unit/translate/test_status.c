/* Conditions, and the addresses that ServiceEntries are given. */
#include "mirror.h"

#include "kube/patch.h"

#define DNS(hosts) "spec: {resolution: DNS, ports: [{name: a, number: 1}], hosts: [" hosts "]}"
#define HELD(host, ip) "{host: " host ", value: '" ip "'}"
#define HOLDING(items) "status: {addresses: [" items "]}"
#define HOLDS_FIRST HOLDING(HELD("a.com", "240.240.0.1") ", " HELD("a.com", "2001:2::1"))
#define CREATED(year) "metadata: {creationTimestamp: '" #year "-01-01T00:00:00Z'}"

static void assert_planned(struct mirror *mirror, const char *name, const char *expected_yaml)
{
    AUTO_JSON json_t *merge = mirror_plan_status(mirror, KIND_SERVICE_ENTRY, name);
    const json_t *addresses = JSON_AT(merge, "status", "addresses");
    assert_json(addresses ? addresses : json_null(), expected_yaml);
}

static void assert_stale(struct mirror *mirror, const char *expected)
{
    AUTO_BUFFER struct buffer names = {0};
    for (struct stale_status stale; translator_take_stale_status(mirror->translator, &stale);) {
        buffer_printf(&names, "%s%s ", stale.ref.name, stale.was_edited ? "*" : "");
        AUTO_STATUS_PATCH struct status_patch patch = translator_plan_status(mirror->translator, stale.ref, 0);
    }
    assert_string_equal(buffer_text(&names), expected);
}

TEST(test_addresses_come_from_the_status_alone)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", DNS("a.com"));
    assert_planned(&mirror, "shop/a", "[" HELD("a.com", "240.240.0.1") ", " HELD("a.com", "2001:2::1") "]");
    assert_service(&mirror, "shop/a.com", "vips: []");
    assert_true(translator_awaits_addresses(mirror.translator));

    /* Before the store has told of the first, the next entry must not get the same. */
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/b", DNS("b.com"));
    assert_planned(&mirror, "shop/b", "[" HELD("b.com", "240.240.0.2") ", " HELD("b.com", "2001:2::2") "]");
    mirror_delete(&mirror, KIND_SERVICE_ENTRY, "shop/b");

    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", "{" DNS("a.com") ", " HOLDS_FIRST "}");
    assert_service(&mirror, "shop/a.com", "vips: [/240.240.0.1, '/2001:2::1']");
    assert_planned(&mirror, "shop/a", "null");
    assert_false(translator_awaits_addresses(mirror.translator));

    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", "{" DNS("c.com, a.com") ", " HOLDS_FIRST "}");
    assert_planned(&mirror, "shop/a",
                   "[" HELD("c.com", "240.240.0.3") ", " HELD("c.com", "2001:2::3") ", " HELD(
                       "a.com", "240.240.0.1") ", " HELD("a.com", "2001:2::1") "]");
}

TEST(test_an_entry_that_needs_none_gives_them_up)
{
    static const char *const cases[][2] = {
        {"{spec: {hosts: [a.com], resolution: STATIC, addresses: [10.0.0.1]}, " HOLDS_FIRST "}", "vips: [/10.0.0.1]"},
        {"{spec: {hosts: [a.com]}, " HOLDS_FIRST "}", "vips: []"},
        {"{metadata: {labels: {networking.istio.io/enable-autoallocate-ip: 'False'}}, " DNS("a.com") ", " HOLDS_FIRST
                                                                                                     "}",
         "vips: []"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", cases[i][0]);
        assert_service(&mirror, "shop/a.com", cases[i][1]);
        assert_planned(&mirror, "shop/a", "[]");
    }
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", "spec: {hosts: ['*.a.com'], resolution: STATIC}");
    assert_planned(&mirror, "shop/a", "null");
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", "spec: {hosts: ['*.a.com'], resolution: DYNAMIC_DNS}");
    assert_planned(&mirror, "shop/a", "[" HELD("'*.a.com'", "240.240.0.1") ", " HELD("'*.a.com'", "2001:2::1") "]");
}

TEST(test_a_clash_goes_to_the_spec_and_then_to_the_oldest)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/young", "{" CREATED(2031) ", " DNS("a.com") ", " HOLDS_FIRST "}");
    assert_stale(&mirror, "young ");
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "bank/old", "{" CREATED(2030) ", " DNS("a.com") ", " HOLDS_FIRST "}");
    assert_planned(&mirror, "bank/old", "null");
    assert_planned(&mirror, "shop/young", "[" HELD("a.com", "240.240.0.2") ", " HELD("a.com", "2001:2::2") "]");
    mirror_delete(&mirror, KIND_SERVICE_ENTRY, "shop/young");
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/chosen",
               "spec: {hosts: [c.com], addresses: [240.240.0.1, 240.240.0.3]}");
    assert_stale(&mirror, "old chosen ");
    assert_planned(&mirror, "bank/old", "[" HELD("a.com", "240.240.0.5") ", " HELD("a.com", "2001:2::1") "]");
}

TEST(test_a_full_range)
{
    struct translator_settings settings = {0};
    assert_true(ip_range_parse(SLICE_LITERAL("240.240.0.0/31"), &settings.allocation_ranges[0]));
    AUTO_MIRROR struct mirror mirror = mirror_new(&settings);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", "{" DNS("a.com, b.com") ", " HOLDS_FIRST "}");
    AUTO_STATUS_PATCH struct status_patch patch =
        translator_plan_status(mirror.translator, (struct object_ref){KIND_SERVICE_ENTRY, "shop", "a"}, 0);
    assert_json(JSON_AT(patch.merge, "status", "addresses"),
                "[" HELD("a.com", "240.240.0.1") ", " HELD("a.com", "2001:2::1") ", " HELD("b.com", "2001:2::2") "]");
    assert_true(text_list_contains(&patch.warnings, "no address is left in the range for ServiceEntries"));
}

TEST(test_hosts_get_no_address_twice_from_a_small_range)
{
    struct translator_settings settings = {0};
    assert_true(ip_range_parse(SLICE_LITERAL("240.240.0.0/31"), &settings.allocation_ranges[0]));
    AUTO_MIRROR struct mirror mirror = mirror_new(&settings);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", DNS("a.com, b.com"));
    assert_planned(
        &mirror, "shop/a",
        "[" HELD("a.com", "240.240.0.1") ", " HELD("a.com", "2001:2::1") ", " HELD("b.com", "2001:2::2") "]");
}

TEST(test_the_conditions_of_each_kind)
{
    static const struct {
        enum kind kind;
        const char *body, *conditions;
    } cases[] = {
        {KIND_AUTHORIZATION_POLICY, "", "ZtunnelAccepted: True Accepted"},
        {KIND_AUTHORIZATION_POLICY, "spec: {action: DENY, rules: [to: [operation: {paths: [/a]}]]}",
         "ZtunnelAccepted: True UnsupportedValue"},
        {KIND_AUTHORIZATION_POLICY, "spec: {action: AUDIT}", "ZtunnelAccepted: False UnsupportedValue"},
        {KIND_AUTHORIZATION_POLICY, "metadata: {annotations: {istio.io/dry-run: 'true'}}",
         "ZtunnelAccepted: False UnsupportedValue"},
        {KIND_AUTHORIZATION_POLICY, "metadata: {annotations: {istio.io/dry-run: 'yes'}}",
         "ZtunnelAccepted: True UnsupportedValue"},
        {KIND_PEER_AUTHENTICATION, "metadata: {annotations: {istio.io/dry-run: 'true'}}",
         "lateen/Warning: True NotActedOn"},
        {KIND_AUTHORIZATION_POLICY, "spec: {rule: []}", "ZtunnelAccepted: False Invalid"},
        {KIND_AUTHORIZATION_POLICY, "metadata: {labels: {istio.io/rev: canary}}", "{}"},
        {KIND_PEER_AUTHENTICATION, "spec: {mtls: {mode: STRICT}}", "{}"},
        {KIND_PEER_AUTHENTICATION, "spec: {mtls: {mode: strict}}", "lateen/Warning: True Invalid"},
        {KIND_SERVICE, "", "{}"},
        {KIND_SERVICE_ENTRY, DNS("a.com"), "{}"},
        {KIND_SERVICE_ENTRY, "spec: {hosts: ['*.a.com']}",
         "{lateen/Warning: True NotActedOn, istio.io/WaypointMissing: True NoWaypointForWildcardService}"},
        {KIND_SERVICE_ENTRY,
         "{metadata: {annotations: {istio.io/connect-strategy: RACE_FIRST_TCP_CONNECT}}, " DNS("a.com") "}",
         "istio.io/WaypointMissing: True NoWaypointForRacingConnectStrategy"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
        error_free(mirror_try(&mirror, cases[i].kind, "shop/x", cases[i].body));
        assert_conditions(&mirror, cases[i].kind, "shop/x", cases[i].conditions);
    }
}

TEST(test_a_deny_rule_of_http_fields_says_that_it_denies_nothing)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/x",
               "spec: {action: DENY, rules: [to: [operation: {paths: [/a]}]]}");
    AUTO_JSON json_t *merge = mirror_plan_status(&mirror, KIND_AUTHORIZATION_POLICY, "shop/x");
    const json_t *condition = json_array_get(JSON_AT(merge, "status", "conditions"), 0);
    assert_non_null(strstr(JSON_TEXT(condition, "message"), "denies nothing"));
}

TEST(test_only_what_differs_is_written_and_others_keep_their_conditions)
{
#define OTHERS "{type: Other, status: 'True'}"
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    AUTO_JSON json_t *object =
        make_object(KIND_AUTHORIZATION_POLICY, "shop/p",
                    "{metadata: {resourceVersion: '7', generation: 2}, status: {conditions: [" OTHERS
                    ", type: WaypointAccepted, {type: ZtunnelAccepted, status: 'True', "
                    "observedGeneration: 1, lastTransitionTime: then}]}}");
    assert_ok(translator_put(mirror.translator, KIND_AUTHORIZATION_POLICY, object));
    assert_stale(&mirror, "p* ");
    AUTO_JSON json_t *merge = mirror_plan_status(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p");
    assert_json(merge, "{metadata: {resourceVersion: '7'}, status: {conditions: [" OTHERS ", {type: ZtunnelAccepted,"
                       " status: 'True', reason: Accepted, message: the node proxies enforce the policy,"
                       " observedGeneration: 2, lastTransitionTime: then}]}}");
    AUTO_JSON json_t *written = patch_merge(object, merge);
    assert_ok(translator_put(mirror.translator, KIND_AUTHORIZATION_POLICY, written));
    assert_stale(&mirror, "p ");
    assert_null(mirror_plan_status(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p"));
    mirror_put(&mirror, KIND_POD, "shop/a", "status: {podIP: 10.0.0.1}");
    assert_stale(&mirror, "");
}

/* What is news holds `expected`, or with "" there is none. */
static void assert_remarks(struct mirror *mirror, const char *expected, size_t standing)
{
    AUTO_BUFFER struct buffer news = {0};
    for (struct stale_status stale; translator_take_stale_status(mirror->translator, &stale);) {
        AUTO_STATUS_PATCH struct status_patch patch = translator_plan_status(mirror->translator, stale.ref, 0);
        buffer_add_text(&news, text_or(patch.remark, ""));
        assert_false(stale.ref.kind == KIND_POD && patch.merge);
    }
    if (*expected ? !strstr(buffer_text(&news), expected) : news.len > 0)
        fail_msg("expected \"%s\", not \"%s\"", expected, buffer_text(&news));
    assert_int_equal(translator_remarked_count(mirror->translator), standing);
}

TEST(test_each_remark_is_made_once)
{
#define EXCLUDING                                                                                                      \
    "{metadata: {labels: {istio.io/rev: other}, annotations: {ambient.istio.io/redirection: enabled,"                  \
    " traffic.sidecar.istio.io/excludeOutboundPorts: '25'}}, spec: {nodeName: n1}}"
#define AGENT(name, node)                                                                                              \
    "{metadata: {labels: {k8s-app: istio-cni-node, app.kubernetes.io/name: " name "}}, spec: {nodeName: " node "}}"
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_POD, "shop/a", EXCLUDING);
    mirror_put(&mirror, KIND_POD, "istio-system/own", AGENT("lateen-agent", "n1"));
    mirror_put(&mirror, KIND_POD, "istio-system/far", AGENT("istio-cni", "n2"));
    assert_remarks(&mirror, "", 0);
    mirror_put(&mirror, KIND_POD, "kube-system/cni", AGENT("istio-cni", "n1"));
    assert_remarks(&mirror, "excludeOutboundPorts: has no effect, because node n1 runs istio-cni", 1);
    mirror_put(&mirror, KIND_POD, "shop/a", EXCLUDING);
    assert_remarks(&mirror, "", 1);
    mirror_delete(&mirror, KIND_POD, "kube-system/cni");
    assert_remarks(&mirror, "", 0);

    mirror_put(&mirror, KIND_POD, "shop/a", "metadata: {labels: {istio.io/use-waypoint: w}}");
    assert_remarks(&mirror, "waypoint shop/w does not exist", 1);
    mirror_put(&mirror, KIND_POD, "shop/a", "");
    mirror_put(&mirror, KIND_SERVICE, "shop/s",
               "{metadata: {labels: {istio.io/use-waypoint: w}}, spec: {clusterIP: None}}");
    assert_remarks(&mirror, "", 0); /* Its condition says so. */
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "status: {addresses: [value: 10.96.0.9]}");
    assert_remarks(&mirror, "bypass its waypoint", 1);
    mirror_delete(&mirror, KIND_SERVICE, "shop/s");
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "spec: {gatewayClassName: istio-waypoint}");
    assert_remarks(&mirror, "another controller must deploy", 1);
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "spec: {gatewayClassName: other}");
    assert_remarks(&mirror, "", 0);
}

TEST(test_a_namespace_answers_for_the_waypoint_that_it_lends)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_NAMESPACE, "shop", "metadata: {labels: {istio.io/use-waypoint: w}}");
    mirror_put(&mirror, KIND_POD, "shop/a", "");
    assert_remarks(&mirror, "waypoint shop/w does not exist, so traffic bypasses it", 1);
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "status: {addresses: [value: 10.96.0.9]}");
    assert_remarks(&mirror, "", 0);
}

TEST(test_a_waypoint_label_that_says_nothing_is_remarked_on)
{
    static const struct {
        enum kind kind;
        const char *name, *label, *remark;
    } cases[] = {
        {KIND_POD, "shop/x", "use-waypoint-namespace: far", "use-waypoint-namespace: has no effect without"},
        {KIND_SERVICE, "shop/x", "use-waypoint-namespace: far", "use-waypoint-namespace: has no effect without"},
        {KIND_NAMESPACE, "shop", "use-waypoint-namespace: far", "use-waypoint-namespace: has no effect without"},
        {KIND_SERVICE, "shop/x", "ingress-use-waypoint: 'yes'", "is not true or false"},
        {KIND_POD, "shop/x", "use-waypoint-canary: w", "has no effect on a workload"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
        AUTO_FREE char *body = xasprintf("metadata: {labels: {istio.io/%s}}", cases[i].label);
        mirror_put(&mirror, cases[i].kind, cases[i].name, body);
        assert_remarks(&mirror, cases[i].remark, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_addresses_come_from_the_status_alone),
        cmocka_unit_test(test_an_entry_that_needs_none_gives_them_up),
        cmocka_unit_test(test_a_clash_goes_to_the_spec_and_then_to_the_oldest),
        cmocka_unit_test(test_a_full_range),
        cmocka_unit_test(test_hosts_get_no_address_twice_from_a_small_range),
        cmocka_unit_test(test_the_conditions_of_each_kind),
        cmocka_unit_test(test_only_what_differs_is_written_and_others_keep_their_conditions),
        cmocka_unit_test(test_each_remark_is_made_once),
        cmocka_unit_test(test_a_namespace_answers_for_the_waypoint_that_it_lends),
        cmocka_unit_test(test_a_waypoint_label_that_says_nothing_is_remarked_on),
        cmocka_unit_test(test_a_deny_rule_of_http_fields_says_that_it_denies_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
