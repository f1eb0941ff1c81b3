#include "../quoted_json.h"

#include "kube/conventions/enrolment.h"

#define AMBIENT "{'metadata': {'labels': {'istio.io/dataplane-mode': 'ambient'}}}"

static enum eligibility judge(const struct enrolment_policy *policy, const char *pod_text, const char *namespace_text)
{
    AUTO_JSON json_t *pod = quoted_json(pod_text), *namespace = quoted_json(namespace_text);
    return enrolment_judge(policy, pod, namespace);
}

static struct error *set_selectors(struct enrolment_policy *policy, const char *text)
{
    AUTO_JSON json_t *selectors = quoted_json(text);
    return enrolment_policy_set_selectors(policy, selectors);
}

TEST(test_the_default_policy)
{
    static const struct {
        const char *pod, *namespace;
        enum eligibility expected;
    } cases[] = {
        {"{}", AMBIENT, POD_ELIGIBLE},
        {AMBIENT, "{}", POD_ELIGIBLE},
        {"{}", "{}", POD_NOT_SELECTED},
        {"{'metadata': {'labels': {'istio.io/dataplane-mode': 'none'}}}", AMBIENT, POD_NOT_SELECTED},
        {"{'metadata': {'labels': {'istio.io/dataplane-mode': 'other'}}}", AMBIENT, POD_ELIGIBLE},
        {"{'spec': {'hostNetwork': true}}", AMBIENT, POD_ON_HOST_NETWORK},
        {"{'metadata': {'annotations': {'sidecar.istio.io/status': ''}}}", AMBIENT, POD_HAS_SIDECAR},
        {"{'metadata': {'namespace': 'kube-system'}}", AMBIENT, POD_IN_EXCLUDED_NAMESPACE},
    };
    AUTO_ENROLMENT_POLICY struct enrolment_policy policy;
    enrolment_policy_init(&policy);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        enum eligibility found = judge(&policy, cases[i].pod, cases[i].namespace);
        if (found != cases[i].expected)
            fail_msg("%s in %s %s", cases[i].pod, cases[i].namespace, eligibility_describe(found));
    }
}

TEST(test_selectors_replace_the_default)
{
    AUTO_ENROLMENT_POLICY struct enrolment_policy policy;
    enrolment_policy_init(&policy);
    assert_ok(set_selectors(&policy, "[]"));
    assert_int_equal(judge(&policy, AMBIENT, AMBIENT), POD_NOT_SELECTED);
    assert_ok(set_selectors(&policy, "[{'podSelector': null, 'namespaceSelector': {'matchLabels': {'a': 'b'}}}]"));
    assert_int_equal(judge(&policy, "{}", "{'metadata': {'labels': {'a': 'b'}}}"), POD_ELIGIBLE);
    assert_int_equal(judge(&policy, "{'metadata': {'labels': {'a': 'b'}}}", "{}"), POD_NOT_SELECTED);
}

TEST(test_a_mistake_in_a_selector_changes_nothing)
{
    AUTO_ENROLMENT_POLICY struct enrolment_policy policy;
    enrolment_policy_init(&policy);
    assert_fails(set_selectors(&policy, "{}"), "must be a list");
    assert_fails(set_selectors(&policy, "[{}, {'podSelecter': {}}]"), "entry 2");
    assert_fails(set_selectors(&policy, "[{'podSelector': {'matchLabel': {}}}]"), "podSelector");
    assert_fails(set_selectors(&policy, "[{'podSelector': {'matchLabels': {'a': true}}}]"), "must be a string");
    assert_fails(set_selectors(&policy, "[{'podSelector': {'matchExpressions': [{'key': 'a', 'operator': 'In'}]}}]"),
                 "values: is required for operator In");
    assert_fails(set_selectors(&policy, "[{'podSelector': {'matchExpressions': [{'key': 'a', 'operator': 'Is'}]}}]"),
                 "operator: must be In, NotIn, Exists or DoesNotExist, not \"Is\"");
    assert_int_equal(judge(&policy, "{}", "{}"), POD_NOT_SELECTED);
    assert_int_equal(judge(&policy, "{}", AMBIENT), POD_ELIGIBLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_default_policy),
        cmocka_unit_test(test_selectors_replace_the_default),
        cmocka_unit_test(test_a_mistake_in_a_selector_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
