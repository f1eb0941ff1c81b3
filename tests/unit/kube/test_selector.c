#include "support.h"

#include "kube/selector.h"

TEST(test_label_selectors)
{
    static const struct {
        const char *selector;
        bool matches;
    } cases[] = {
        {"{}", true},
        {"null", false},
        {"matchLabels: {app: a, empty: ''}", true},
        {"matchLabels: {app: a, absent: ''}", false},
        {"matchExpressions: [{key: app, operator: In, values: [b, a]}]", true},
        {"matchExpressions: [{key: absent, operator: In, values: ['']}]", false},
        {"matchExpressions: [{key: app, operator: NotIn, values: [a]}]", false},
        {"matchExpressions: [{key: absent, operator: NotIn, values: [a]}]", true},
        {"matchExpressions: [{key: empty, operator: Exists}, {key: absent, operator: DoesNotExist}]", true},
        {"matchExpressions: [{key: app, operator: DoesNotExist}]", false},
        {"matchExpressions: [{key: app, operator: Has}]", false},
    };
    AUTO_JSON json_t *labels = yaml("{app: a, empty: ''}");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *selector = yaml("%s", cases[i].selector);
        if (label_selector_matches(selector, labels) != cases[i].matches)
            fail_msg("%s", cases[i].selector);
    }
}

TEST(test_field_selectors)
{
    AUTO_JSON json_t *pod = yaml("spec: {nodeName: node1}");
    assert_true(field_selector_matches(NULL, pod));
    assert_true(field_selector_matches("spec.nodeName==node1,status.phase!=Failed,status.podIP=", pod));
    assert_false(field_selector_matches("spec.nodeName=node", pod));
    assert_false(field_selector_matches("spec.nodeName!=node1", pod));
    assert_false(field_selector_matches("spec.nodeName", pod));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_label_selectors),
        cmocka_unit_test(test_field_selectors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
