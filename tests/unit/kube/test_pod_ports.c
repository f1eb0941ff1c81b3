#include "support.h"

#include "kube/network_policy.h"
#include "kube/pod_ports.h"

static json_t *pod_with_ports(void)
{
    return yaml("spec:\n"
                "  containers:\n"
                "  - name: portless\n"
                "  - ports: [containerPort: 1, {name: dns, containerPort: 53, protocol: UDP}]\n"
                "  - ports: [{name: web, containerPort: 80}]\n"
                "  initContainers:\n"
                "  - ports: [{name: setup, containerPort: 81}]\n"
                "  - restartPolicy: Always\n"
                "    ports: [{name: web, containerPort: 82}, {name: helper, containerPort: 83, protocol: TCP}]\n");
}

TEST(test_a_name_means_a_port_of_a_container_that_keeps_running)
{
    static const struct {
        const char *name, *protocol;
        uint16_t number;
    } cases[] = {
        {"web", "TCP", 80}, {"helper", "TCP", 83}, {"dns", "UDP", 53}, {"dns", "TCP", 0},
        {"web", "UDP", 0},  {"setup", "TCP", 0},   {"", "TCP", 0},
    };
    AUTO_JSON json_t *pod = pod_with_ports();
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        if (pod_named_port(pod, cases[i].name, cases[i].protocol) != cases[i].number)
            fail_msg("%s/%s", cases[i].name, cases[i].protocol);
    }
    assert_int_equal(pod_named_port(NULL, "web", "TCP"), 0);
}

TEST(test_a_network_policy_can_name_the_port_of_a_native_sidecar)
{
    AUTO_JSON json_t *pod = pod_with_ports(), *rule = yaml("ports: [port: helper, port: setup]");
    assert_true(network_rule_admits_port(rule, 83, pod));
    assert_false(network_rule_admits_port(rule, 81, pod));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_means_a_port_of_a_container_that_keeps_running),
        cmocka_unit_test(test_a_network_policy_can_name_the_port_of_a_native_sidecar),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
