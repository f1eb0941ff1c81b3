#include "mirror.h"

#define DB "shop/db.shop.svc.cluster.local"
#define SLICE_UID(address) "Kubernetes/discovery.k8s.io/EndpointSlice/shop/db-1/" address
#define SLICE(fields) "{metadata: {labels: {kubernetes.io/service-name: db}}, " fields "}"
#define POD_ENDPOINT(target) "endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, " target "}}]"

static struct mirror mirror_with_pod_and_service(void)
{
    struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_POD, "shop/a", "{metadata: {uid: u, labels: {app: a}}, status: {podIP: 10.0.0.1}}");
    mirror_put(&mirror, KIND_SERVICE, "shop/db", "spec: {clusterIP: 10.96.0.1, ports: [port: 443]}");
    return mirror;
}

/* The shape of default/kubernetes. */
TEST(test_addresses_become_workloads)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_pod_and_service();
    mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1",
               SLICE("ports: [{name: '', port: 6443}], endpoints: [addresses: [10.9.0.1], addresses: [10.9.0.1], "
                     "addresses: [x], addresses: [], {addresses: [10.9.0.2], conditions: {ready: false}}]"));
    assert_members(&mirror, DB, "{10.9.0.1: {443: 6443}, 10.9.0.2: {443: 6443}}");
    assert_fields(workload_to_json(mesh_workload(mirror.mesh, SLICE_UID("10.9.0.1"))),
                  "{name: db-1, networkMode: HostNetwork, protocol: TCP, status: Healthy, workloadIps: [10.9.0.1]}");
    assert_true(mesh_workload(mirror.mesh, SLICE_UID("10.9.0.2"))->unhealthy);
    assert_string_equal(mirror_delete(&mirror, KIND_SERVICE, "shop/db"),
                        "-" SLICE_UID("10.9.0.1") " -" SLICE_UID("10.9.0.2") " -" DB " ");
}

TEST(test_ports_pair_by_name)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_pod_and_service();
    mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1",
               SLICE("ports: [{name: b, port: 20}, {name: a, port: 10}, {name: c, port: 30, protocol: UDP}, name: d],"
                     " endpoints: [addresses: [10.9.0.1]]"));
    assert_members(&mirror, DB, "10.9.0.1: {}");
    mirror_put(&mirror, KIND_SERVICE, "shop/db",
               "spec: {ports: [{name: a, port: 1}, {name: b, port: 2}, {name: c, port: 3}, {name: d, port: 4}]}");
    assert_members(&mirror, DB, "10.9.0.1: {1: 10, 2: 20}");
}

TEST(test_a_pod_that_is_named_joins_the_service)
{
    static const char *const cases[][2] = {
        {SLICE("ports: [port: 8443], " POD_ENDPOINT("name: a, namespace: shop, uid: u")), "a: {443: 8443}"},
        {SLICE("ports: [port: 8443], " POD_ENDPOINT("name: a, namespace: shop, uid: earlier")), "{}"},
        {SLICE("ports: [port: 8443], " POD_ENDPOINT("name: a")), "a: {443: 8443}"},
        {SLICE("ports: [port: 9443], " POD_ENDPOINT("name: a")), "a: {443: 9443}"},
        {SLICE("ports: [port: 9443], " POD_ENDPOINT("name: a, namespace: bank")), "{}"},
        {SLICE("addressType: FQDN, " POD_ENDPOINT("name: a")), "{}"},
        {POD_ENDPOINT("name: a"), "{}"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_with_pod_and_service();
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1", cases[i][0]);
        assert_members(&mirror, DB, cases[i][1]);
    }
}

TEST(test_the_address_of_a_pod_is_not_the_pod)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_pod_and_service();
    assert_string_equal(
        mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1", SLICE("endpoints: [addresses: [10.0.0.1]]")),
        "+" SLICE_UID("10.0.0.1") " ");
    const struct workload *pod = mirror_pod(&mirror, "shop/a");
    assert_ptr_equal(mesh_workload_at(mirror.mesh, "", &pod->addresses[0]), pod);
}

TEST(test_a_slice_that_restates_the_selector_changes_nothing)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_pod_and_service();
    mirror_put(&mirror, KIND_SERVICE, "shop/db", "spec: {selector: {app: a}, ports: [port: 443]}");
    const char *slice = SLICE("ports: [port: 8443], " POD_ENDPOINT("name: a"));
    assert_string_equal(mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1", slice), "");
    mirror_put(&mirror, KIND_SERVICE, "shop/db", "spec: {ports: [port: 443]}");
    assert_members(&mirror, DB, "a: {443: 8443}");
}

TEST(test_what_is_left_out_is_reported)
{
    static const char *const cases[][2] = {
        {"metadata: {annotations: {networking.istio.io/exportTo: '.'}}", "exportTo: hides nothing"},
        {"metadata: {annotations: {networking.istio.io/exportTo: '*'}}", ""},
        {"metadata: {annotations: {service.kubernetes.io/topology-mode: Auto}}", "topology-mode: the mesh does not"},
        {"metadata: {annotations: {service.kubernetes.io/topology-aware-hints: auto}}", "hints: the mesh does not"},
        {"metadata: {labels: {istio.io/global: 'true'}}", "reads one cluster"},
        {"metadata: {labels: {istio.io/use-waypoint-canary: w}}", "without a first waypoint"},
        {"spec: {ports: [port: 53, {port: 53, protocol: UDP, targetPort: 54}]}", "spec.ports[1]: has the number"},
        {"spec: {ports: [port: 53, {port: 53, protocol: UDP}]}", ""},
        {"{metadata: {labels: {istio.io/use-waypoint: w}}, spec: {type: ExternalName}}", "bypasses the waypoint"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_with_pod_and_service();
    mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1", SLICE("endpoints: [addresses: [10.9.0.1], addresses: [x]]"));
    mirror_put(&mirror, KIND_ENDPOINT_SLICE, "shop/db-2", SLICE(POD_ENDPOINT("name: a")));
    assert_object_notices(&mirror, KIND_ENDPOINT_SLICE, "shop/db-1", "endpoints[1].addresses[0]: is not an IP address");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_SERVICE, "shop/db", cases[i][0]);
        assert_object_notices(&mirror, KIND_SERVICE, "shop/db", cases[i][1]);
    }
    assert_null(mesh_service(mirror.mesh, DB));
    assert_int_equal(mirror_pod(&mirror, "shop/a")->service_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_addresses_become_workloads),
        cmocka_unit_test(test_ports_pair_by_name),
        cmocka_unit_test(test_a_pod_that_is_named_joins_the_service),
        cmocka_unit_test(test_the_address_of_a_pod_is_not_the_pod),
        cmocka_unit_test(test_a_slice_that_restates_the_selector_changes_nothing),
        cmocka_unit_test(test_what_is_left_out_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
