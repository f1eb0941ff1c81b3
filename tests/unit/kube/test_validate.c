#include "support.h"

#include "kube/validate.h"

/* A NULL `problem` means that the spec is valid. */
struct spec_case {
    const char *spec;
    const char *problem;
};

static void check_specs(enum kind kind, const struct spec_case *cases, size_t count)
{
    for (const struct spec_case *each = cases; each < cases + count; each++) {
        AUTO_JSON json_t *object = object_new((struct object_ref){kind, "shop", "x"});
        json_object_set_new(object, "spec", yaml("%s", each->spec));
        AUTO_FAULT struct fault fault = {0};
        AUTO_FREE char *found =
            object_is_valid(kind, object, &fault) ? NULL : xasprintf("%s: %s", fault.field, fault.cause);
        if (each->problem ? !found || !strstr(found, each->problem) : found != NULL)
            fail_msg("%s: expected \"%s\", got \"%s\"", each->spec, text_or(each->problem, "valid"),
                     text_or(found, "valid"));
    }
}

#define SOURCE(fields) "rules: [from: [source: {" fields "}]]"
#define OPERATION(fields) "rules: [to: [operation: {" fields "}]]"
#define WHEN(fields) "rules: [when: [{" fields "}]]"

TEST(test_authorization_policies)
{
    static const struct spec_case cases[] = {
        {"", NULL},
        {"rules: [{}]", NULL},
        {"{action: CUSTOM, provider: {name: p}, rules: [{}]}", NULL},
        {"targetRefs: [{group: '', kind: Service, name: s}]", NULL},
        {SOURCE("principals: [a], namespaces: [], ipBlocks: null"), NULL},
        {WHEN("key: 'request.headers[a]', values: [b]"), NULL},
        {WHEN("key: 'experimental.envoy.filters.a[b]', notValues: [c]"), NULL},
        {SOURCE("principal: [a]"), "spec.rules[0].from[0].source.principal: unknown field; did you mean principals?"},
        {SOURCE("not_principals: [a]"), "did you mean notPrincipals?"},
        {SOURCE("ports: ['80']"), "source.ports: unknown field here; check its indentation"},
        {"rules: [form: []]", "did you mean from?"},
        {"rules: [source: {}]", "unknown field; the fields here are: from to when"},
        {"selector: {matchExpressions: []}", "selector.matchExpressions: unknown field"},
        {"selector: {matchLabels: {app: null}}", "matchLabels.app: has no value"},
        {"selector: {matchLabels: {app: 'a*'}}", "must not hold a wildcard"},
        {"selector:", "spec.selector: has no value"},
        {"action:", "spec.action: has no value"},
        {"action: deny", "must be ALLOW, DENY, AUDIT or CUSTOM, not \"deny\""},
        {"action: DENY", "spec.rules: is required for action DENY"},
        {"{action: CUSTOM, rules: [{}]}", "provider.name: is required"},
        {"provider: {name: p}", "is only for action CUSTOM"},
        {"{selector: {}, targetRef: {kind: Service, name: s}}", "only one of selector"},
        {"rules: {from: []}", "spec.rules: must be a list, not a map"},
        {"rules: [null]", "spec.rules[0]: has no value"},
        {"rules: [from: null]", "from: has no value"},
        {"rules: [to: []]", "to: must not be empty"},
        {"rules: [when: []]", "would match everything"},
        {"rules: [from: [{}]]", "from[0].source: is required"},
        {SOURCE("principals: []"), "source: must have a field with at least one value"},
        {SOURCE("principals: ['']"), "principals[0]: \"\" must not be empty"},
        {SOURCE("namespaces: [no]"), "must be a string, not a boolean; put it in quotes"},
        {SOURCE("notIpBlocks: [10.0.0.0/33]"), "is not an IP address or a range"},
        {SOURCE("serviceAccounts: [a/b/c]"), "must be ACCOUNT or NAMESPACE/ACCOUNT"},
        {SOURCE("serviceAccounts: [a], notNamespaces: [b]"), "cannot have service accounts beside"},
        {SOURCE("trustDomains: ['*a*']"), "at most one '*'"},
        {OPERATION("ports: [80]"), "must be a string, not a number"},
        {OPERATION("notPorts: ['65536']"), "\"65536\" is not a port number"},
        {WHEN("key: source.namespce, values: [a]"), "key: \"source.namespce\" is not a condition"},
        {WHEN("key: 'request.headers[]', values: [a]"), "is not a condition"},
        {WHEN("key: source.ip"), "needs values or notValues"},
        {WHEN("key: destination.port, notValues: [http]"), "when[0].notValues[0]: \"http\" is not a port"},
    };
    check_specs(KIND_AUTHORIZATION_POLICY, cases, ARRAY_LEN(cases));
}

#define SELECTED "selector: {matchLabels: {app: a}}"

TEST(test_peer_authentications)
{
    static const struct spec_case cases[] = {
        {"{" SELECTED ", portLevelMtls: {80: {}, '443': {mode: DISABLE}}}", NULL},
        {"mtls: {mode: Strict}", "spec.mtls.mode: must be STRICT, PERMISSIVE, DISABLE or UNSET"},
        {"mTLS: {mode: STRICT}", "did you mean mtls?"},
        {"mtls: STRICT", "must be a map, not a string"},
        {"mtls:", "has no value"},
        {"portLevelMtls: {80: {mode: STRICT}}", "needs a selector"},
        {"{" SELECTED ", portLevelMtls: {}}", "must not be empty"},
        {"{" SELECTED ", portLevelMtls: {'080': {}}}", "portLevelMtls.080: the key must be a port"},
    };
    check_specs(KIND_PEER_AUTHENTICATION, cases, ARRAY_LEN(cases));
}

TEST(test_services)
{
    static const struct spec_case cases[] = {
        {"clusterIP: None", NULL},
        {"{type: ExternalName, externalName: example.com}", NULL},
        {"ports: [{name: a, port: 53, targetPort: dns}, {name: b, port: 53, protocol: UDP}]", NULL},
        {"{ports: [port: 80], fieldOfALaterRelease: 1}", NULL},
        {"{ports: [port: 80], selectors: {}}", "did you mean selector?"},
        {"{ports: [port: 80], selector: {matchLabels: {app: a}}}", "must be a string, not a map"},
        {"selector: {app: a}", "spec.ports: is required"},
        {"ports: [port: 0]", "spec.ports[0].port: must be between 1 and 65535"},
        {"ports: [port: '80']", "must be a whole number, not a string"},
        {"ports: [{port: 80, targetPort: '8080'}]", "is not a port name"},
        {"ports: [{name: a, port: 80}, {port: 81}]", "ports[1]: needs a name"},
        {"ports: [{name: a, port: 80}, {name: a, port: 81}]", "repeats the name a"},
        {"ports: [{name: a, port: 80}, {name: b, port: 80}]", "repeats port 80/TCP"},
        {"{ports: [port: 80], clusterIP: none}", "must be an IP address or None"},
        {"{ports: [port: 80], clusterIP: 10.0.0.1, clusterIPs: [10.0.0.2]}", "must start with the clusterIP"},
    };
    check_specs(KIND_SERVICE, cases, ARRAY_LEN(cases));
}

#define TEMPLATE(fields) "{" SELECTED ", template: {metadata: {labels: {app: a}}, spec: {" fields "}}}"

TEST(test_workloads)
{
    static const struct spec_case cases[] = {
        {TEMPLATE("containers: [name: c]"), NULL},
        {TEMPLATE("containers: []"), "spec.template.spec.containers: must not be empty"},
        {TEMPLATE("containers: [name: c], serviceAcountName: a"), "did you mean serviceAccountName?"},
        {TEMPLATE("containers: [{name: c, serviceAccountName: a}]"), "check its indentation"},
        {TEMPLATE("containers: [name: c], nodeName: ../x"), "nodeName: \"../x\" must be"},
        {"{" SELECTED ", template: {spec: {containers: [name: c]}}}", "spec.selector: does not match"},
    };
    check_specs(KIND_DEPLOYMENT, cases, ARRAY_LEN(cases));
}

TEST(test_network_policies)
{
    static const struct spec_case cases[] = {
        {"{podSelector: {}, policyTypes: [Ingress, Egress], ingress: [{}], egress: null}", NULL},
        {"ingress: [ports: [port: web, {port: 80, endPort: 80}, protocol: UDP]]", NULL},
        {"egress: [to: [{podSelector: {}, namespaceSelector: {}}, ipBlock: {cidr: '::/0', except: ['::/1']}]]", NULL},
        {"podSelector: {app: a}", "spec.podSelector.app: unknown field"},
        {"policyTypes: [ingress]", "must be Ingress or Egress"},
        {"ingress: {from: []}", "spec.ingress: must be a list"},
        {"ingress: [to: []]", "spec.ingress[0].to: unknown field"},
        {"ingress: [from: [podSelector: null]]", "from[0]: needs a podSelector"},
        {"ingress: [from: [{podSelector: {}, ipBlock: {cidr: 10.0.0.0/8}}]]", "cannot stand beside a selector"},
        {"egress: [to: [ipBlock: {cidr: 10.0.0.1}]]", "is not a range"},
        {"egress: [to: [ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/8]}]]", "is not a smaller range within"},
        {"egress: [to: [ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/9]}]]", "is not a smaller range within"},
        {"ingress: [ports: [80]]", "ports[0]: must be a map"},
        {"ingress: [ports: [port: '80']]", "is not a port name"},
        {"ingress: [ports: [port: 0]]", "must be between 1 and 65535"},
        {"ingress: [ports: [{port: web, endPort: 90}]]", "needs a port that is a number"},
        {"ingress: [ports: [{port: 91, endPort: 90}]]", "must not be below the port"},
    };
    check_specs(KIND_NETWORK_POLICY, cases, ARRAY_LEN(cases));
}

TEST(test_names_are_safe_in_paths)
{
    assert_true(object_ref_is_valid((struct object_ref){KIND_POD, "a", "b.c-0"}));
    assert_true(object_ref_is_valid((struct object_ref){KIND_NODE, NULL, "b"}));
    assert_false(object_ref_is_valid((struct object_ref){KIND_SERVICE, "a", "b.c"}));
    static const char *const bad[] = {NULL, "", ".", "..", "a/b", "a..b", "A", "-a", "a_b", "a\n"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_false(object_ref_is_valid((struct object_ref){KIND_POD, "a", bad[i]}));
        assert_false(object_ref_is_valid((struct object_ref){KIND_POD, bad[i], "a"}));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_authorization_policies),
        cmocka_unit_test(test_peer_authentications),
        cmocka_unit_test(test_services),
        cmocka_unit_test(test_workloads),
        cmocka_unit_test(test_network_policies),
        cmocka_unit_test(test_names_are_safe_in_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
