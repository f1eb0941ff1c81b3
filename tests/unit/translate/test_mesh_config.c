#include "../quoted_json.h"

#include "translate/translator.h"

static struct mesh_config *parse(const char *text)
{
    struct mesh_config *config = NULL;
    assert_ok(mesh_config_parse(slice_of_text(text), &config));
    return config;
}

TEST(test_fields_that_are_not_acted_on_are_listed_and_make_no_difference)
{
    AUTO(mesh_config_release) struct mesh_config *plain = parse("trustDomain: example.org");
    AUTO(mesh_config_release) struct mesh_config *empty = parse("");
    AUTO(mesh_config_release)
    struct mesh_config *full = parse("{trust_domain: example.org, enableTracing: true, accessLogFile: /dev/stdout, "
                                     "discoverySelectors: null}");
    assert_true(mesh_config_equal(plain, full));
    assert_false(mesh_config_equal(plain, empty));
    assert_int_equal(full->ignored.len, 2);
    assert_string_equal(full->ignored.items[0], "accessLogFile");
    assert_string_equal(full->ignored.items[1], "enableTracing");
}

TEST(test_a_bad_config_is_refused_by_field)
{
    static const char *const cases[][2] = {
        {"a: b\nc: [", "mesh:"},
        {"- trustDomain", "mesh: must be a map"},
        {"trustDomain: a/b", "mesh: trustDomain: \"a/b\" is not a trust domain"},
        {"{trustDomain: a, trust_domain: b}", "trustDomain is given twice"},
        {"rootNamespace: 7", "rootNamespace: must be a string"},
        {"discoverySelectors: {matchLabels: {a: b}}", "discoverySelectors: must be a list"},
        {"discoverySelectors: [{matchLabel: {a: b}}]", "discoverySelectors[0].matchLabel: unknown field"},
        {"discoverySelectors: [{matchExpressions: [{key: a, operator: NotIn}]}]", "values: is required for operator"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct mesh_config *config = NULL;
        assert_fails(mesh_config_parse(slice_of_text(cases[i][0]), &config), cases[i][1]);
    }
}

TEST(test_a_translator_takes_what_the_config_sets)
{
    struct mesh_config *config = parse("rootNamespace: policy\n"
                                       "discoverySelectors:\n"
                                       "- matchLabels: {mesh: in}\n"
                                       "- matchExpressions: [{key: team, operator: Exists}]\n");
    AUTO_TRANSLATOR struct translator *translator = translator_new(
        &(struct translator_settings){.trust_domain = "flag.org", .root_namespace = "flag", .config = config});
    mesh_config_release(config);
    assert_string_equal(translator_get_settings(translator)->trust_domain, "flag.org");
    assert_string_equal(translator_get_settings(translator)->root_namespace, "policy");

    static const struct {
        const char *namespace, *labels;
        bool discovered;
    } cases[] = {
        {"shop", "{'mesh': 'in'}", true},
        {"shop", "{'team': 'a'}", true},
        {"shop", "{'mesh': 'out'}", false},
        {"flag", "{}", false},
        {"policy", "{}", true},
        {"istio-system", "{}", true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *labels = quoted_json(cases[i].labels);
        if (translator_discovers(translator, cases[i].namespace, labels) != cases[i].discovered)
            fail_msg("%s with %s", cases[i].namespace, cases[i].labels);
    }
}

TEST(test_an_empty_list_of_selectors_hides_nothing)
{
    AUTO(mesh_config_release) struct mesh_config *config = parse("discoverySelectors: []");
    assert_true(mesh_config_selects(config, NULL));
}

TEST(test_dynamic_dns_is_listed_as_not_acted_on)
{
    AUTO(mesh_config_release)
    struct mesh_config *config = parse("outboundTrafficPolicy: {mode: ALLOW_ANY_DYNAMIC_DNS}");
    assert_int_equal(config->outbound, OUTBOUND_ALLOW_ANY);
    assert_int_equal(config->ignored.len, 1);
    assert_string_equal(config->ignored.items[0], "outboundTrafficPolicy.mode");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_fields_that_are_not_acted_on_are_listed_and_make_no_difference),
        cmocka_unit_test(test_a_bad_config_is_refused_by_field),
        cmocka_unit_test(test_a_translator_takes_what_the_config_sets),
        cmocka_unit_test(test_an_empty_list_of_selectors_hides_nothing),
        cmocka_unit_test(test_dynamic_dns_is_listed_as_not_acted_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
