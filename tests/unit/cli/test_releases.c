#include "cli/install/releases.h"
#include "tests/unit/quoted_json.h"
#include "tests/unit/unit.h"

#define MAIN(values) "{'name':'lateen','app_version':'" LATEEN_VERSION "','values':{" values "}}"
#define CANARY(values)                                                                                                 \
    "{'name':'lateen-new','app_version':'" LATEEN_VERSION "','values':{'revision':'new','agent':{'enabled':false},"    \
    "'proxy':{'enabled':false},'control':{'enabled':true},'crds':{'install':false}," values "}}"
#define OLD_IMAGE "'image':{'repository':'r','tag':'1'}"
#define NEW_IMAGE "'image':{'repository':'r','tag':'2'}"
#define MOVED "'agent':{'enabled':true,'image':'r:2'},'proxy':{'enabled':true,'image':'r:2','revision':'new'}"
#define GATEWAY "'gateway':{'enabled':true}"
#define NO_NODE_PARTS "'agent':{'enabled':false},'proxy':{'enabled':false},"
#define RETIRED "'control':{'enabled':false},"
#define RESTORED "'control':{'enabled':true},"

TEST(test_the_steps_of_an_install)
{
    static const struct {
        const char *name, *releases, *values;
        bool activates;
        const char *steps;
    } cases[] = {
        {"first", "[]", "{" OLD_IMAGE "}", false, "[" MAIN(OLD_IMAGE) "]"},
        {"again", "[" MAIN(OLD_IMAGE) "]", "{}", false, "[" MAIN(OLD_IMAGE) "]"},
        {"canary", "[" MAIN(OLD_IMAGE) "]", "{'revision':'new','image':{'tag':'2'}}", false, "[" CANARY(NEW_IMAGE) "]"},
        {"activate", "[" MAIN(OLD_IMAGE) "," CANARY(NEW_IMAGE) "]", "{'revision':'new'}", true,
         "[" CANARY(NEW_IMAGE) "," MAIN(OLD_IMAGE "," MOVED) "]"},
        {"a bystander keeps its version", "[{'name':'lateen','app_version':'1','values':{'image':{'repository':'r'}}}]",
         "{'revision':'new'," NEW_IMAGE "}", true,
         "[" CANARY(NEW_IMAGE) ",{'name':'lateen','app_version':'1','values':{" OLD_IMAGE "," MOVED "}}]"},
        {"the active revision is the usual one", "[" MAIN(RETIRED OLD_IMAGE "," MOVED) "," CANARY(NEW_IMAGE) "]", "{}",
         false, "[" CANARY(NEW_IMAGE) "," MAIN(RETIRED OLD_IMAGE "," MOVED) "]"},
        {"roll back, with the control plane first", "[" MAIN(RETIRED OLD_IMAGE "," MOVED) "," CANARY(NEW_IMAGE) "]",
         "{'revision':'default'}", true,
         "[" MAIN(RESTORED OLD_IMAGE "," MOVED) "," MAIN(RESTORED OLD_IMAGE
                                                         ",'agent':{'enabled':true},'proxy':{'enabled':true}") "]"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *releases = quoted_json(cases[i].releases), *values = quoted_json(cases[i].values);
        AUTO_JSON json_t *steps =
            releases_plan_install(releases, &(struct install_wish){values, .activates = cases[i].activates});
        AUTO_JSON json_t *expected = quoted_json(cases[i].steps);
        if (!json_equal(steps, expected))
            fail_msg("%s: %s", cases[i].name, json_dumps(steps, 0));
    }
}

TEST(test_only_the_main_release_has_a_gateway_to_wait_for)
{
    AUTO_JSON json_t *releases = quoted_json("[" MAIN(GATEWAY) "," CANARY(GATEWAY) "," MAIN("") "]");
    JSON_FOR_EACH (release, releases)
        assert_int_equal(release_has_gateway(release), release_index == 0);
}

TEST(test_which_revision_the_proxies_depend_on)
{
    static const struct {
        const char *releases, *revision;
    } cases[] = {
        {"[" MAIN("") "," CANARY(GATEWAY) "]", "default"},
        {"[" MAIN(MOVED) "," CANARY(GATEWAY) "]", "new"},
        {"[" MAIN("'proxy':{'enabled':false}," GATEWAY) "]", "default"},
        {"[" MAIN(NO_NODE_PARTS GATEWAY) "]", "default"},
        {"[" MAIN(NO_NODE_PARTS OLD_IMAGE) "," CANARY(GATEWAY) "]", "none"},
        {"[" MAIN("'proxy':{'controlAddress':'istiod:15012'}," GATEWAY) "]", "none"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *releases = quoted_json(cases[i].releases);
        assert_int_equal(releases_have_proxies_on(releases, "default"), strcmp(cases[i].revision, "default") == 0);
        assert_int_equal(releases_have_proxies_on(releases, "new"), strcmp(cases[i].revision, "new") == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_steps_of_an_install),
        cmocka_unit_test(test_only_the_main_release_has_a_gateway_to_wait_for),
        cmocka_unit_test(test_which_revision_the_proxies_depend_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
