/* Policies are judged by what the proxy's own decision makes of them. */
#include "mirror.h"

#include "mesh/authorize.h"

#define SERVER "{metadata: {labels: {app: a}}, status: {podIP: 10.0.0.1}}"
#define SERVER_UID "Kubernetes//Pod/shop/server"
#define SELECTED "selector: {matchLabels: {app: a}}"
#define SOURCE(fields) "from: [source: {" fields "}]"
#define OPERATION(fields) "to: [operation: {" fields "}]"
#define ALLOW(rules) "spec: {rules: [" rules "]}"
#define DENY(rules) "spec: {action: DENY, rules: [" rules "]}"

static struct mirror mirror_with_server(void)
{
    struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_POD, "shop/server", SERVER);
    return mirror;
}

static bool admits(const struct mirror *mirror, const char *identity, uint16_t port)
{
    struct spiffe_id peer;
    struct authorization_request request = {.workload = mirror_pod(mirror, "shop/server"), .destination.port = port};
    request.peer = spiffe_parse(slice_of_text(identity), &peer) ? &peer : NULL;
    request.source = request.destination.ip = request.workload->addresses[0];
    return authorize(mirror->mesh, &request, NULL).enforced.allowed;
}

/* A letter for each client that may reach port 80, then a capital for each that may reach port 90. */
static void assert_admitted(const struct mirror *mirror, const char *expected, const char *what)
{
    static const char *const clients[] = {"spiffe://cluster.local/ns/shop/sa/a", "spiffe://cluster.local/ns/bank/sa/b",
                                          "spiffe://cluster.local.org/ns/shop/sa/c", "plaintext"};
    AUTO_BUFFER struct buffer admitted = {0};
    for (size_t i = 0; i < 8; i++) {
        if (admits(mirror, clients[i % 4], i < 4 ? 80 : 90))
            buffer_add_byte(&admitted, "abcpABCP"[i]);
    }
    if (!text_equal(buffer_text(&admitted), expected))
        fail_msg("%s: admits \"%s\", not \"%s\"", what, buffer_text(&admitted), expected);
}

static void add_notice(void *out, const struct notice *notice)
{
    static const char *const causes[] = {
        [NOTICE_INVALID] = "invalid",     [NOTICE_HTTP_IN_ALLOW] = "allow",  [NOTICE_HTTP_IN_DENY] = "more",
        [NOTICE_HTTP_ONLY_DENY] = "less", [NOTICE_NOT_ENFORCED] = "ignored", [NOTICE_APPROXIMATED] = "approximated",
        [NOTICE_DRY_RUN] = "dry",         [NOTICE_NEVER_MATCHES] = "never",
    };
    buffer_printf(out, "%s %s", causes[notice->cause], notice->field);
}

static void assert_notices(const struct mirror *mirror, const char *expected)
{
    AUTO_BUFFER struct buffer notices = {0};
    translator_policy_notices(mirror->translator, SERVER_UID, add_notice, &notices);
    assert_string_equal(buffer_text(&notices), expected);
}

/* The body of a policy, the clients that it admits, and its notices. */
static void check_policies(enum kind kind, const char *const (*cases)[3], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_MIRROR struct mirror mirror = mirror_with_server();
        AUTO_ERROR struct error *error = mirror_try(&mirror, kind, "shop/p", cases[i][0]);
        assert_admitted(&mirror, cases[i][1], cases[i][0]);
        assert_notices(&mirror, cases[i][2]);
        assert_int_equal(error != NULL, slice_starts_with(slice_of_text(cases[i][2]), "invalid"));
    }
}

TEST(test_rules)
{
    static const char *const cases[][3] = {
        {"", "", ""},
        {ALLOW("{}"), "abcpABCP", ""},
        {ALLOW(SOURCE("principals: ['*']")), "abcABC", ""},
        {ALLOW(SOURCE("principals: ['*/sa/c', cluster.local/ns/b*], requestPrincipals: []")), "bcBC", ""},
        {ALLOW("{" SOURCE("serviceAccounts: [a, bank/b]") ", " OPERATION("notPorts: ['90']") "}"), "ab", ""},
        {DENY(SOURCE("notNamespaces: [shop], ipBlocks: [10.0.0.0/8]")), "acAC", ""},
        {DENY("when: [{key: destination.port, values: ['80']}, {key: source.serviceAccount, values: [a]}]"), "bcpABCP",
         ""},
        {ALLOW(SOURCE("trustDomains: [cluster.local], namespaces: [shop]")), "aA", ""},
        {ALLOW(SOURCE("notTrustDomains: [cluster.local], notPrincipals: ['*/c']")), "pP", ""},
        {ALLOW(SOURCE("trustDomains: [cluster.local], principals: ['*/a', '*/c']")), "aA", ""},
        {ALLOW("{from: [source: {trustDomains: [other], principals: ['*']}, source: {namespaces: [bank]},"
               " source: {trustDomains: [cluster.local.*], principals: ['*']}], " OPERATION("ports: ['80']") "}"),
         "bc", ""},
        {ALLOW(SOURCE("trustDomains: ['*.org']")), "", "approximated spec.rules[0].from[0].source"},
        {DENY(SOURCE("trustDomains: ['*.org']")), "pP", "approximated spec.rules[0].from[0].source"},
        {DENY(SOURCE("notTrustDomains: ['*.org']")), "", "approximated spec.rules[0].from[0].source"},
    };
    check_policies(KIND_AUTHORIZATION_POLICY, cases, ARRAY_LEN(cases));
}

TEST(test_what_the_proxy_cannot_enforce_is_reported)
{
    static const char *const cases[][3] = {
        {ALLOW(OPERATION("ports: ['90']") ", " OPERATION("ports: ['80'], methods: [GET]")), "ABCP",
         "allow spec.rules[1].to[0].operation.methods"},
        {ALLOW(OPERATION("methods: [GET]")), "", "allow spec.rules[0].to[0].operation.methods"},
        {DENY(OPERATION("paths: [/a]")), "abcpABCP", "less spec.rules[0].to[0].operation.paths"},
        {DENY(OPERATION("ports: ['80'], paths: [/a]")), "ABCP", "more spec.rules[0].to[0].operation.paths"},
        {DENY("to: [operation: {paths: [/a]}, operation: {ports: ['90']}]"), "abcp",
         "less spec.rules[0].to[0].operation.paths"},
        {DENY("{" OPERATION("ports: ['80'], paths: [/a]") ", when: [{key: connection.sni, values: [a]}]}"), "abcpABCP",
         "less spec.rules[0].when[0].key"},
        {DENY(SOURCE("principals: ['spiffe://cluster.local/*']")), "abcpABCP", "never spec.rules[0].from[0].source"},
        {DENY(SOURCE("principals: ['cluster.local/ns/*/sa/a']")), "abcpABCP", "never spec.rules[0].from[0].source"},
        {DENY(SOURCE("namespaces: ['shop, bank']")), "abcpABCP", "never spec.rules[0].from[0].source"},
        {"spec: {action: AUDIT}", "abcpABCP", "ignored spec.action"},
        {"spec: {selector: {}}", "abcpABCP", "ignored spec.selector"},
        {"spec: {targetRefs: [{kind: Service, name: s}]}", "abcpABCP", ""}, /* Not about this pod. */
        {"spec: {selector: {matchLabels: {app: other}}, action: AUDIT}", "abcpABCP", ""},
        {"metadata: {labels: {istio.io/rev: canary}}", "abcpABCP", "ignored metadata.labels.istio.io/rev"},
        {"metadata: {labels: {istio.io/rev: default}}", "", ""},
        {"metadata: {annotations: {istio.io/dry-run: 'true'}}", "abcpABCP",
         "dry metadata.annotations.istio.io/dry-run"},
    };
    check_policies(KIND_AUTHORIZATION_POLICY, cases, ARRAY_LEN(cases));
}

TEST(test_an_invalid_policy_fails_closed)
{
    static const char *const authorizations[][3] = {
        {ALLOW(SOURCE("principal: [x]") ", " SOURCE("namespaces: [bank]")), "bB",
         "invalid spec.rules[0].from[0].source.principal"},
        {DENY("{" SOURCE("caller: [x]") ", " OPERATION("ports: ['80']") "}"), "ABCP",
         "invalid spec.rules[0].from[0].source.caller"},
        {DENY("when: [{key: x, values: [x]}, {key: source.namespace, values: [shop]}]"), "bpBP",
         "invalid spec.rules[0].when[0].key"},
        {DENY("null"), "", "invalid spec.rules[0]"},
        {"spec: {acton: DENY, rules: [{}]}", "", "invalid spec.acton"},
        {"spec: {action: ALLOW, selectr: {}, rules: [{}]}", "", "invalid spec.selectr"},
        {"spec: text", "", "invalid spec"},
        /* Slips with one reading narrow a denial, */
        {DENY(OPERATION("port: 80")), "ABCP", "invalid spec.rules[0].to[0].operation.port"},
        {DENY(SOURCE("namespaces: [bank], colour: [red]")), "acpACP", "invalid spec.rules[0].from[0].source.colour"},
        {"spec: {action: deny, note: text, rules: [" OPERATION("ports: ['80']") "]}", "ABCP", "invalid spec.note"},
        {"spec: {rules: [" OPERATION("ports: ['80']") ", {action: DENY, " SOURCE("namespaces: [bank]") "}]}", "ACP",
         "invalid spec.rules[1].action"},
        {"spec: {action: DENY}", "abcpABCP", "invalid spec.rules"},
        /* but never grant, */
        {ALLOW(OPERATION("ports: [80]")), "", "invalid spec.rules[0].to[0].operation.ports[0]"},
        {"spec: {action: allow, rules: [{}]}", "", "invalid spec.action"},
        {"spec: {rules: [{}, {selector: {matchLabels: {app: a}}}]}", "", "invalid spec.rules[1].selector"},
        /* and what cannot be read denies. */
        {DENY(SOURCE("ipBlocks: [x], requestPrincipals: ['*']")), "",
         "invalid spec.rules[0].from[0].source.ipBlocks[0]"},
        {"spec: {action: BLOCK, rules: [" OPERATION("ports: ['80']") "]}", "", "invalid spec.action"},
        {"spec: {effect: deny, rules: [" OPERATION("ports: ['80']") "]}", "", "invalid spec.effect"},
        {"spec: {action: DENY, rules: [" OPERATION("ports: ['80']") "], from: []}", "", "invalid spec.from"},
    };
    static const char *const peers[][3] = {
        {"spec: {mtls: {mode: strict}}", "abcABC", "invalid spec.mtls.mode"},
        {"spec: {selector: {labels: {}}, mtls: {mode: STRICT}}", "abcABC", "invalid spec.selector.labels"},
        {"spec: {mtls: {mode: }}", "abcABC", "invalid spec.mtls.mode"},
        {"spec: {mtls: {mode: permissive}}", "abcpABCP", "invalid spec.mtls.mode"},
    };
    check_policies(KIND_PEER_AUTHENTICATION, peers, ARRAY_LEN(peers));
    check_policies(KIND_AUTHORIZATION_POLICY, authorizations, ARRAY_LEN(authorizations));
}

TEST(test_an_invalid_policy_has_a_stand_in_until_it_has_a_valid_version)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    assert_fails(mirror_try(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p",
                            "spec: {action: block, selector: {matchLabels: {app: b}}}"),
                 "spec.action");
    assert_admitted(&mirror, "abcpABCP", "a stand-in for other pods");
    assert_fails(mirror_try(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", "spec: {action: block, " SELECTED "}"),
                 "denies everything, for the pods with its readable labels");
    assert_admitted(&mirror, "", "the stand-in");
    mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", ALLOW(OPERATION("ports: ['80']")));
    assert_fails(mirror_try(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", ALLOW("too: []")),
                 "AuthorizationPolicy shop/p: spec.rules[0].too: unknown field; did you mean to? (the last valid");
    assert_admitted(&mirror, "abcp", "the last valid version");
    assert_notices(&mirror, "invalid spec.rules[0].too");
}

TEST(test_a_stand_in_in_the_root_namespace_keeps_to_its_readable_labels)
{
    static const char *const cases[][3] = {
        {"spec: {selectr: {matchLabels: {app: b}}}", "abcpABCP", "readable labels"},
        {"spec: {selector: {app: b}}", "abcpABCP", "readable labels"},
        {"spec: {selector: {labels: {app: b}}}", "abcpABCP", "readable labels"},
        {"spec: {selector: {matchLabels: {app: b, tier: '*'}}}", "abcpABCP", "readable labels"},
        {"spec: {selector: {matchLabels: {app: a, tier: '*'}}, rules: [{}]}", "", "readable labels"},
        {"spec: {targetRefs: [kind: Gateway]}", "abcpABCP", "it has no effect"},
        {"spec: {action: CUSTOM}", "abcpABCP", "it has no effect"},
        {"spec: {selector: {matchLabels: {app: '*'}}}", "", "it allows nothing, for EVERY POD OF THE MESH"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_MIRROR struct mirror mirror = mirror_with_server();
        assert_fails(mirror_try(&mirror, KIND_AUTHORIZATION_POLICY, "istio-system/p", cases[i][0]), cases[i][2]);
        assert_admitted(&mirror, cases[i][1], cases[i][0]);
    }
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    assert_fails(
        mirror_try(&mirror, KIND_PEER_AUTHENTICATION, "istio-system/p", "spec: {selector: x, mtls: {mode: STRICT}}"),
        "it has no effect");
}

TEST(test_a_stand_in_loosens_no_other_policy)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/z", "spec: {mtls: {mode: STRICT}}");
    assert_fails(mirror_try(&mirror, KIND_PEER_AUTHENTICATION, "shop/a", "spec: {mtls: {mode: disable}}"), "no effect");
    assert_admitted(&mirror, "abcABC", "beside a valid PeerAuthentication");
    mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/z", ALLOW(OPERATION("ports: ['80']")));
    assert_fails(
        mirror_try(&mirror, KIND_AUTHORIZATION_POLICY, "istio-system/a", "spec: {selector: {app: a}, rules: [{}]}"),
        "allows nothing");
    assert_admitted(&mirror, "abc", "beside a valid ALLOW");
}

TEST(test_strict_policy_denies_what_only_a_waypoint_could_tell_apart)
{
    static const char *const cases[][2] = {
        {DENY(OPERATION("paths: [/a]")), ""},
        {DENY("{" OPERATION("paths: [/a]") ", " SOURCE("namespaces: [bank]") "}"), "acpACP"},
        {DENY("{" OPERATION("ports: ['80']") ", when: [{key: connection.sni, values: [a]}]}"), "ABCP"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_with_config("strictPolicy: true");
    mirror_put(&mirror, KIND_POD, "shop/server", SERVER);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", cases[i][0]);
        assert_admitted(&mirror, cases[i][1], cases[i][0]);
        assert_object_notices(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", "strictPolicy takes it to match");
    }
}

TEST(test_two_strict_ports_make_two_rules)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/w",
               "spec: {" SELECTED ", portLevelMtls: {80: {mode: STRICT}, 90: {mode: STRICT}}}");
    assert_admitted(&mirror, "abcABC", "both ports");
    assert_int_equal(mesh_policy(mirror.mesh, "shop/converted_peer_authentication_w")->rule_count, 2);
}

TEST(test_a_policy_that_grows_too_large_is_refused)
{
    AUTO_BUFFER struct buffer body = {0};
    buffer_printf(&body, "spec: {rules: [{when: [{key: source.namespace, values: [x%020000d]}], from: [", 0);
    for (int i = 0; i < 500; i++)
        buffer_add_text(&body, "source: {principals: [a], trustDomains: [b]}, ");
    buffer_add_text(&body, "]}]}");
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    assert_fails(mirror_try(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", buffer_text(&body)), "is too large");
    assert_admitted(&mirror, "", "the stand-in");
}

TEST(test_scopes)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    assert_string_equal(mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "bank/p", "spec: {" SELECTED "}"), "+bank/p ");
    assert_string_equal(mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "istio-system/p", "spec: {" SELECTED "}"),
                        "+istio-system/p +Kubernetes//Pod/shop/server ");
    assert_string_equal(mirror_delete(&mirror, KIND_AUTHORIZATION_POLICY, "istio-system/p"),
                        "+Kubernetes//Pod/shop/server -istio-system/p ");
    mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "istio-system/p", "");
    assert_admitted(&mirror, "", "a global policy");

    AUTO_MIRROR struct mirror dry = mirror_new(&(struct translator_settings){.send_dry_run = true});
    mirror_put(&dry, KIND_AUTHORIZATION_POLICY, "shop/p", "metadata: {annotations: {istio.io/dry-run: t}}");
    assert_true(mesh_policy(dry.mesh, "shop/p")->dry_run);
}

/* Every mix of modes for the mesh, the namespace, the workload and port 80. The narrowest that is set counts. */
TEST(test_peer_authentication_at_every_level)
{
    static const char *const modes[] = {NULL, "UNSET", "STRICT", "PERMISSIVE", "DISABLE"};
    static const char *const names[] = {"istio-system/mesh", "shop/namespace", "shop/workload"};
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    for (int mix = 0; mix < 5 * 5 * 5 * 5; mix++) {
        const char *chosen[] = {modes[mix % 5], modes[mix / 5 % 5], modes[mix / 25 % 5], modes[mix / 125]};
        const char *on_90 = NULL;
        for (size_t level = 0; level < 3; level++) {
            AUTO_FREE char *body =
                xasprintf(level < 2 ? "spec: {mtls: {mode: %s}}%.0s"
                                    : "spec: {mtls: {mode: %s}, " SELECTED ", portLevelMtls: {80: {mode: %s}}}",
                          text_or(chosen[level], ""), text_or(chosen[3], "UNSET"));
            if (chosen[level])
                mirror_put(&mirror, KIND_PEER_AUTHENTICATION, names[level], body);
            else
                mirror_delete(&mirror, KIND_PEER_AUTHENTICATION, names[level]);
            on_90 = chosen[level] && chosen[level] != modes[1] ? chosen[level] : on_90;
        }
        const char *on_80 = chosen[2] && chosen[3] && chosen[3] != modes[1] ? chosen[3] : on_90;
        AUTO_FREE char *expected = xasprintf("abc%sABC%s", on_80 == modes[2] ? "" : "p", on_90 == modes[2] ? "" : "P");
        AUTO_FREE char *what = xasprintf("mix %d", mix);
        assert_admitted(&mirror, expected, what);
        struct origin origin;
        assert_int_equal(translator_strict_origin(mirror.translator, SERVER_UID, 80, &origin), on_80 == modes[2]);
    }
}

#define CREATED(year, spec) "{metadata: {creationTimestamp: '" #year "-01-01T00:00:00Z'}, spec: {" spec "}}"

TEST(test_the_oldest_peer_authentication_counts)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/a", CREATED(2031, "mtls: {mode: STRICT}"));
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/b", CREATED(2030, "mtls: {mode: PERMISSIVE}"));
    assert_admitted(&mirror, "abcpABCP", "the older");
    assert_notices(&mirror, "ignored spec");
    mirror_delete(&mirror, KIND_PEER_AUTHENTICATION, "shop/b");
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "istio-system/c", CREATED(2029, SELECTED ", mtls: {mode: DISABLE}"));
    assert_admitted(&mirror, "abcABC", "the one that remains");
    assert_notices(&mirror, "ignored spec.selector");
}

static void assert_origin(const struct mirror *mirror, const char *policy, struct policy_position position,
                          const char *expected)
{
    struct origin origin;
    AUTO_FREE char *found = translator_policy_origin(mirror->translator, policy, position, &origin)
                                ? xasprintf("%s %s", origin.object.name, origin.field)
                                : xstrdup("");
    assert_string_equal(found, expected);
}

TEST(test_origins_lead_back_to_the_manifest)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p",
               ALLOW(OPERATION("paths: [/a]") ", {" SOURCE("namespaces: [a]") ", " OPERATION("ports: ['80']") "}"));
    assert_origin(&mirror, "shop/p", (struct policy_position){-1, -1, -1}, "p spec");
    assert_origin(&mirror, "shop/p", (struct policy_position){0, -1, -1}, "p spec.rules[1]");
    assert_origin(&mirror, "shop/p", (struct policy_position){0, 0, -1}, "p spec.rules[1].to");
    assert_origin(&mirror, "shop/p", (struct policy_position){0, 1, 0}, "p spec.rules[1].from[0].source");
    assert_origin(&mirror, "shop/p", (struct policy_position){1, -1, -1}, "");

    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "istio-system/mesh", "spec: {mtls: {mode: STRICT}}");
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/w",
               "spec: {" SELECTED ", portLevelMtls: {90: {mode: DISABLE}}}");
    const char *converted = "shop/converted_peer_authentication_w";
    assert_origin(&mirror, converted, (struct policy_position){0, -1, -1}, "mesh spec.mtls.mode");
    assert_origin(&mirror, converted, (struct policy_position){0, 0, 0}, "w spec.portLevelMtls.90.mode");
    assert_origin(&mirror, converted, (struct policy_position){0, 2, -1}, "");
    assert_origin(&mirror, "istio-system/istio_converted_static_strict", (struct policy_position){0, -1, -1}, "");
}

TEST(test_a_workload_names_one_peer_policy_which_follows_the_levels_above)
{
#define CONVERTED "shop/converted_peer_authentication_w"
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "istio-system/mesh", "spec: {mtls: {mode: STRICT}}");
    mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/w",
               "spec: {" SELECTED ", portLevelMtls: {80: {mode: PERMISSIVE}}}");
    assert_fields(workload_to_json(mirror_pod(&mirror, "shop/server")), "authorizationPolicies: [" CONVERTED "]");
    assert_admitted(&mirror, "abcpABC", "one open port");
    assert_string_equal(mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/all", "spec: {mtls: {mode: PERMISSIVE}}"),
                        "+" SERVER_UID " -" CONVERTED " ");
    assert_admitted(&mirror, "abcpABCP", "a permissive namespace");
    assert_string_equal(mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/all", "spec: {mtls: {mode: STRICT}}"),
                        "+" CONVERTED " +" SERVER_UID " ");
    assert_admitted(&mirror, "abcpABC", "a strict namespace");
}

TEST(test_a_policy_of_another_revision_is_neither_sent_nor_attached)
{
#define FOR_REVISION(name, more) "{metadata: {labels: {istio.io/rev: " name "}}, spec: {" SELECTED more "}}"
    AUTO_MIRROR struct mirror mirror = mirror_with_server();
    assert_string_equal(
        mirror_put(&mirror, KIND_PEER_AUTHENTICATION, "shop/p", FOR_REVISION("canary", ", mtls: {mode: STRICT}")), "");
    assert_string_equal(mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", FOR_REVISION("canary", "")), "");
    assert_string_equal(mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", FOR_REVISION("default", "")),
                        "+shop/p +" SERVER_UID " ");
    assert_string_equal(mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", FOR_REVISION("canary", "")),
                        "+" SERVER_UID " -shop/p ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rules),
        cmocka_unit_test(test_what_the_proxy_cannot_enforce_is_reported),
        cmocka_unit_test(test_an_invalid_policy_fails_closed),
        cmocka_unit_test(test_an_invalid_policy_has_a_stand_in_until_it_has_a_valid_version),
        cmocka_unit_test(test_a_stand_in_in_the_root_namespace_keeps_to_its_readable_labels),
        cmocka_unit_test(test_a_stand_in_loosens_no_other_policy),
        cmocka_unit_test(test_strict_policy_denies_what_only_a_waypoint_could_tell_apart),
        cmocka_unit_test(test_two_strict_ports_make_two_rules),
        cmocka_unit_test(test_a_policy_that_grows_too_large_is_refused),
        cmocka_unit_test(test_scopes),
        cmocka_unit_test(test_peer_authentication_at_every_level),
        cmocka_unit_test(test_the_oldest_peer_authentication_counts),
        cmocka_unit_test(test_origins_lead_back_to_the_manifest),
        cmocka_unit_test(test_a_workload_names_one_peer_policy_which_follows_the_levels_above),
        cmocka_unit_test(test_a_policy_of_another_revision_is_neither_sent_nor_attached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
