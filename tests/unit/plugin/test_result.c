#include "../quoted_json.h"

#include "plugin/result.h"

static struct error *pass_on(enum cni_version version, const char *previous, json_t **ret_result, json_t **ret_ips)
{
    AUTO_FREE char *text = xasprintf("{'prevResult': %s}", previous);
    AUTO_JSON json_t *config = quoted_json(text);
    return cni_result_pass_on(&(struct cni_call){.version = version, .config = config}, ret_result, ret_ips);
}

TEST(test_the_previous_result_takes_the_form_of_its_version)
{
    static const struct {
        enum cni_version version;
        const char *previous, *result, *ips;
    } cases[] = {
        {CNI_1_1_0, "null", "{'cniVersion': '1.1.0'}", "[]"},
        {CNI_1_0_0, "{'ips': [{'address': '10.0.0.2/24', 'version': '4'}], 'other': 1}",
         "{'cniVersion': '1.0.0', 'ips': [{'address': '10.0.0.2/24'}], 'other': 1}", "['10.0.0.2']"},
        {CNI_0_3_1, "{'ips': [{'address': 'FD00::2/64'}]}",
         "{'cniVersion': '0.3.1', 'ips': [{'address': 'FD00::2/64', 'version': '6'}]}", "['fd00::2']"},
        {CNI_0_2_0, "{'ip4': {'ip': '10.0.0.2/24'}}", "{'cniVersion': '0.2.0', 'ip4': {'ip': '10.0.0.2/24'}}",
         "['10.0.0.2']"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *result = NULL, *ips = NULL;
        AUTO_JSON json_t *expected_result = quoted_json(cases[i].result), *expected_ips = quoted_json(cases[i].ips);
        assert_ok(pass_on(cases[i].version, cases[i].previous, &result, &ips));
        if (!json_equal(result, expected_result) || !json_equal(ips, expected_ips))
            fail_msg("%s gave %s and %s", cases[i].previous, json_dumps(result, 0), json_dumps(ips, 0));
    }
}

TEST(test_a_broken_previous_result_is_refused)
{
    json_t *result = NULL, *ips = NULL;
    assert_fails(pass_on(CNI_1_0_0, "3", &result, &ips), "must be an object");
    assert_fails(pass_on(CNI_1_0_0, "{'ips': {}}", &result, &ips), "must be a list");
    assert_fails(pass_on(CNI_1_0_0, "{'ips': [{'address': 'x'}]}", &result, &ips), "\"x\" is not an IP address");
    assert_fails(pass_on(CNI_1_0_0, "{'ip4': {}}", &result, &ips), "not in the form of cniVersion 1.0.0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_previous_result_takes_the_form_of_its_version),
        cmocka_unit_test(test_a_broken_previous_result_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
