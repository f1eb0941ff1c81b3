#include "cli/install/checks.h"
#include "tests/unit/unit.h"

static void assert_platform(const char *version, const char *node_name, const char *expected)
{
    AUTO_JSON json_t *node = json_pack("{s{ss}}", "metadata", "name", node_name);
    assert_string_equal(checks_name_platform(version, node), expected);
}

TEST(test_the_version_tells_the_platform)
{
    assert_platform("v1.34.3", "kind-control-plane", "");
    assert_platform("v1.33.5-gke.1200000", "pool-1", "gke");
    assert_platform("v1.31.5+k3s1", "server", "k3s");
    assert_string_equal(checks_name_platform("v1.31.5+k3s1", NULL), "k3s");
}

TEST(test_only_an_old_k3d_has_its_plugins_elsewhere)
{
    assert_platform("v1.30.10+k3s1", "k3d-test-server-0", "k3d");
    assert_platform("v1.30.11+k3s1", "k3d-test-server-0", "k3s");
    assert_platform("v1.31.6+k3s1", "k3d-test-server-0", "k3d");
    assert_platform("v1.31.7+k3s1", "k3d-test-server-0", "k3s");
    assert_platform("v1.32.2-rc1+k3s1", "k3d-test-server-0", "k3d");
    assert_platform("v1.32.3+k3s1", "k3d-test-server-0", "k3s");
    assert_platform("v1.33.0+k3s1", "k3d-test-server-0", "k3s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_version_tells_the_platform),
        cmocka_unit_test(test_only_an_old_k3d_has_its_plugins_elsewhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
