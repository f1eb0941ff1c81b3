#include "mirror.h"

#include "translate/workload/memberships.h"
#include "translate/workload/named_ports.h"

TEST(test_the_first_port_of_a_name_counts)
{
    struct named_port ports[] = {{"web", .number = 3}, {"", .number = 4}, {"web", .number = 1}, {"db", .number = 2}};
    named_ports_sort(ports, ARRAY_LEN(ports));
    assert_int_equal(named_port_find(ports, ARRAY_LEN(ports), "web"), 3);
    assert_int_equal(named_port_find(ports, ARRAY_LEN(ports), "db"), 2);
    assert_int_equal(named_port_find(ports, ARRAY_LEN(ports), ""), 4);
    assert_int_equal(named_port_find(ports, ARRAY_LEN(ports), "e"), 0);
    assert_int_equal(named_port_find(ports, ARRAY_LEN(ports), "z"), 0);
    assert_int_equal(named_port_find(NULL, 0, "web"), 0);
}

TEST(test_other_namespaces_cannot_push_out_a_workloads_own_services)
{
    struct membership services[] = {{"shop2/a", .port_count = 65535},
                                    {"bank/b", .port_count = 65535},
                                    {"bank/a", .port_count = 65535},
                                    {"shop/z", .port_count = 65535}};
    assert_int_equal(memberships_fit("shop", services, 3), 3);
    assert_int_equal(memberships_fit("shop", services, 4), 3);
    assert_string_equal(services[0].service_key, "shop/z");
    assert_string_equal(services[3].service_key, "shop2/a");
}

/* Each selects the pod under 20 hosts with 256 ports, and so adds some 50 KB to it. */
static void add_entries(struct mirror *mirror, int first, int end)
{
    for (int entry = first; entry < end; entry++) {
        AUTO_BUFFER struct buffer spec = {0};
        buffer_printf(&spec, "spec: {resolution: STATIC, workloadSelector: {labels: {app: a}}, hosts: [");
        for (int host = 0; host < 20; host++)
            buffer_printf(&spec, "e%02d-%02d.example,", entry, host);
        buffer_printf(&spec, "], ports: [");
        for (int port = 20000; port < 20256; port++)
            buffer_printf(&spec, "{name: p%d, number: %d},", port, port);
        buffer_printf(&spec, "]}");
        AUTO_FREE char *name = xasprintf("shop/e%02d", entry);
        assert_null(mirror_try(mirror, KIND_SERVICE_ENTRY, name, buffer_text(&spec)));
    }
    mirror_flush(mirror);
}

TEST(test_a_pod_in_too_many_services_still_reaches_the_proxies)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_POD, "shop/a", "{metadata: {labels: {app: a}}, status: {podIP: 10.0.0.1}}");
    add_entries(&mirror, 0, 40);
    assert_int_equal(mirror_pod(&mirror, "shop/a")->service_count, 800);
    assert_object_notices(&mirror, KIND_POD, "shop/a", "");

    add_entries(&mirror, 40, 41);
    assert_int_equal(mirror_pod(&mirror, "shop/a")->service_count, 808);
    assert_object_notices(&mirror, KIND_POD, "shop/a", "left out of 12 of them, such as shop/e40-08.example");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_first_port_of_a_name_counts),
        cmocka_unit_test(test_other_namespaces_cannot_push_out_a_workloads_own_services),
        cmocka_unit_test(test_a_pod_in_too_many_services_still_reaches_the_proxies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
