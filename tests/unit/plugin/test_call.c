#include "../quoted_json.h"

#include "plugin/call.h"

#define AUTO_CALL __attribute__((cleanup(cni_call_done)))

static struct error *read_call(struct cni_call *call, const char *command, const char *args, const char *config)
{
    const struct cni_environment environment = {command, "c0ffee", "/run/netns/a", "eth0", args, "/opt/cni/bin"};
    AUTO_FREE char *text = requote(config);
    TRY(cni_call_read_environment(call, &environment));
    return cni_call_read_config(call, slice_of_text(text));
}

TEST(test_each_command_asks_for_its_variables)
{
    static const struct {
        struct cni_environment environment;
        const char *complaint;
    } cases[] = {
        {{0}, "CNI_COMMAND is not set"},
        {{.command = "add"}, "CNI_COMMAND is add"},
        {{.command = "VERSION"}, NULL},
        {{.command = "GC"}, "CNI_PATH is not set"},
        {{.command = "STATUS", .path = "/"}, NULL},
        {{"DEL", "id", NULL, "eth0", "nonsense", "/"}, NULL},
        {{"ADD", "id", NULL, "eth0", NULL, "/"}, "CNI_NETNS is not set"},
        {{"ADD", "../id", "/n", "eth0", NULL, "/"}, "CNI_CONTAINERID may hold only"},
        {{"ADD", "id", "/n", "a/b", NULL, "/"}, "CNI_IFNAME is not the name"},
        {{"ADD", "id", "/n", "eth0", "nonsense", "/"}, "key=value"},
        {{"ADD", "id", "/n", "eth0", "A=b", "/"}, "the unknown key A"},
        {{"ADD", "id", "/n", "eth0", "A=b;IgnoreUnknown=True", "/"}, NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct cni_call call;
        if (cases[i].complaint)
            assert_fails(cni_call_read_environment(&call, &cases[i].environment), cases[i].complaint);
        else
            assert_ok(cni_call_read_environment(&call, &cases[i].environment));
    }
}

TEST(test_a_bad_configuration_has_its_code)
{
    static const struct {
        const char *command, *config;
        enum cni_code code;
    } cases[] = {
        {"ADD", "{", CNI_UNDECODABLE},
        {"ADD", "[]", CNI_UNDECODABLE},
        {"ADD", "{'name': 'n', 'cniVersion': '2.0.0'}", CNI_INCOMPATIBLE_VERSION},
        {"CHECK", "{'name': 'n', 'cniVersion': '0.3.1'}", CNI_INCOMPATIBLE_VERSION},
        {"GC", "{'name': 'n', 'cniVersion': '1.0.0'}", CNI_INCOMPATIBLE_VERSION},
        {"ADD", "{'name': 'a b'}", CNI_BAD_CONFIG},
        {"ADD", "{'name': 'n', 'exclude_namespaces': 'shop'}", CNI_BAD_CONFIG},
        {"ADD", "{'name': 'n', 'cni_agent_run_dir': 1}", CNI_BAD_CONFIG},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_CALL struct cni_call call;
        AUTO_ERROR struct error *error = read_call(&call, cases[i].command, NULL, cases[i].config);
        if (!error || call.code != cases[i].code)
            fail_msg("%s: %s, code %d", cases[i].config, error ? error->text : "success", call.code);
    }
}

TEST(test_which_calls_go_to_the_agent)
{
    static const struct {
        const char *args;
        bool expected;
    } cases[] = {
        {"K8S_POD_NAMESPACE=shop;K8S_POD_NAME=cart", true},
        {"K8S_POD_NAMESPACE=kube;K8S_POD_NAME=cart", true},
        {"K8S_POD_NAMESPACE=kube-system;K8S_POD_NAME=dns", false},
        {"K8S_POD_NAMESPACE=shop", false},
        {NULL, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_CALL struct cni_call call;
        assert_ok(read_call(&call, "ADD", cases[i].args, "{'name': 'n', 'exclude_namespaces': ['kube-system']}"));
        assert_int_equal(cni_call_concerns_agent(&call), cases[i].expected);
        assert_string_equal(cni_call_run_dir(&call), "/var/run/istio-cni");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_command_asks_for_its_variables),
        cmocka_unit_test(test_a_bad_configuration_has_its_code),
        cmocka_unit_test(test_which_calls_go_to_the_agent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
