#include "mirror.h"

#define RUNNING "status: {podIP: 10.0.0.1, conditions: [{type: Ready, status: 'True'}]}"
#define CART "shop/cart.shop.svc.cluster.local"
#define POD_A "Kubernetes//Pod/shop/a"

#define OWNED(kind, name, labels)                                                                                      \
    "{metadata: {generateName: x, labels: {" labels "}, ownerReferences: [{kind: " kind ", name: " name                \
    ", controller: true}]}, " RUNNING "}"

TEST(test_pods)
{
    static const char *const cases[][2] = {
        {RUNNING, "{uid: " POD_A ", name: a, namespace: shop, workloadIps: [10.0.0.1], status: Healthy, protocol: TCP,"
                  " serviceAccount: default, workloadType: pod, canonicalName: a, canonicalRevision: latest}"},
        {"status: {phase: Pending, podIP: 10.0.0.1, podIPs: [ip: 10.0.0.1, ip: 'fd00::1']}",
         "{status: Unhealthy, workloadIps: [10.0.0.1, 'fd00::1']}"},
        {"{metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}, " RUNNING "}", "status: Unhealthy"},
        {"{metadata: {annotations: {ambient.istio.io/redirection: pending}}, " RUNNING "}", "protocol: TCP"},
        {"{metadata: {annotations: {ambient.istio.io/redirection: enabled}}, " RUNNING "}",
         "{protocol: HBONE, nativeTunnel: null}"},
        {"{metadata: {labels: {networking.istio.io/tunnel: 'a,http'}}, " RUNNING "}",
         "{protocol: HBONE, nativeTunnel: true}"},
        {"{spec: {hostNetwork: true, nodeName: n1, serviceAccount: old}, " RUNNING "}",
         "{networkMode: HostNetwork, node: n1, serviceAccount: old}"},
        {"{metadata: {labels: {app: b, app.kubernetes.io/name: c, version: v2}}, " RUNNING "}",
         "{canonicalName: c, canonicalRevision: v2, workloadName: a}"},
        {OWNED("ReplicaSet", "web-5d4", "pod-template-hash: 5d4"), "{workloadName: web, canonicalName: web}"},
        {OWNED("ReplicaSet", "web-5d4", ""), "workloadName: web-5d4"},
        {OWNED("ReplicationController", "web-1", "deploymentconfig: web"), "workloadName: web"},
        {OWNED("Job", "backup-29123456", ""), "workloadName: backup"},
        {OWNED("Job", "backup-2030", ""), "workloadName: backup-2030"},
        {OWNED("StatefulSet", "db", "service.istio.io/workload-name: chosen"), "workloadName: chosen"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
        mirror_put(&mirror, KIND_POD, "shop/a", cases[i][0]);
        assert_fields(workload_to_json(mirror_pod(&mirror, "shop/a")), cases[i][1]);
    }
}

TEST(test_the_life_of_a_pod_as_the_mesh_and_the_ca_see_it)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    struct pod_placement placement;
    assert_string_equal(mirror_put(&mirror, KIND_POD, "shop/a", "metadata: {uid: u}"), "");
    assert_true(translator_find_pod(mirror.translator, "shop", "a", &placement));
    assert_string_equal(placement.uid, "u");
    assert_false(translator_node_runs(mirror.translator, "", "shop", "default"));

    assert_string_equal(mirror_put(&mirror, KIND_POD, "shop/a", "spec: {nodeName: n1, serviceAccountName: sa}"), "");
    assert_true(translator_node_runs(mirror.translator, "n1", "shop", "sa"));
    assert_false(translator_node_runs(mirror.translator, "n2", "shop", "sa"));
    assert_false(translator_node_runs(mirror.translator, "n1", "bank", "sa"));
    assert_false(translator_node_runs(mirror.translator, "n1", "shop", "default"));

    assert_string_equal(mirror_put(&mirror, KIND_POD, "shop/a", RUNNING), "+" POD_A " ");
    assert_string_equal(mirror_put(&mirror, KIND_POD, "shop/a", RUNNING), "");
    assert_fails(mirror_try(&mirror, KIND_POD, "shop/a", "status: {podIP: x}"), "Pod shop/a: status.podIPs");
    assert_string_equal(mirror_put(&mirror, KIND_POD, "shop/a", "status: {phase: Succeeded, podIP: 10.0.0.1}"),
                        "-" POD_A " ");
    mirror_put(&mirror, KIND_POD, "shop/a", "{spec: {nodeName: n1}, status: {phase: Failed}}");
    assert_false(translator_find_pod(mirror.translator, "shop", "a", &placement));
    assert_false(translator_node_runs(mirror.translator, "n1", "shop", "default"));
}

TEST(test_enrolment_is_the_agents_word_and_pods_may_share_a_node)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_NAMESPACE, "shop", "metadata: {labels: {istio.io/dataplane-mode: ambient}}");
    mirror_put(&mirror, KIND_POD, "shop/a", RUNNING);
    assert_false(mirror_pod(&mirror, "shop/a")->hbone);
    mirror_put(&mirror, KIND_POD, "shop/a", "{spec: {hostNetwork: true}, " RUNNING "}");
    mirror_put(&mirror, KIND_POD, "shop/b", "{spec: {hostNetwork: true}, " RUNNING "}");
    for (const char *const *name = (const char *const[]){"shop/a", "shop/b", NULL}; *name; name++)
        assert_fields(workload_to_json(mirror_pod(&mirror, *name)),
                      "{protocol: TCP, networkMode: HostNetwork, workloadIps: [10.0.0.1]}");
}

static void assert_extensions(const struct mirror *mirror, const char *expected)
{
    AUTO_FREE char *in_use = translator_extension_in_use(mirror->translator);
    assert_string_equal(in_use ? in_use : "none", expected);
}

TEST(test_features_that_travel_as_extensions)
{
    static const char *const cases[][3] = {
        {"outboundTrafficPolicy: {mode: ALLOW_ANY, audit: true}", "outboundTrafficPolicy: null", "none"},
        {"outboundTrafficPolicy: {mode: REGISTRY_ONLY}", "outboundTrafficPolicy: RegistryOnly",
         "outboundTrafficPolicy"},
        {"outboundTrafficPolicy: {mode: REGISTRY_ONLY, audit: true}", "outboundTrafficPolicy: Audit",
         "outboundTrafficPolicy"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_MIRROR struct mirror mirror = mirror_with_config(cases[i][0]);
        mirror_put(&mirror, KIND_POD, "shop/a", RUNNING);
        assert_fields(workload_to_json(mirror_pod(&mirror, "shop/a")), cases[i][1]);
        mirror_put(&mirror, KIND_SERVICE, "shop/cart", "spec: {sessionAffinity: ClientIP}");
        AUTO_FREE char *in_use = translator_extension_in_use(mirror.translator);
        assert_non_null(strstr(in_use, "sessionAffinity"));
        mirror_put(&mirror, KIND_SERVICE, "shop/cart", "");
        assert_extensions(&mirror, cases[i][2]);
    }
}

TEST(test_settings_and_places)
{
    AUTO_MIRROR struct mirror mirror =
        mirror_new(&(struct translator_settings){"east", "east.local", "example.org", .system_namespace = "mesh"});
    mirror_put(&mirror, KIND_POD, "shop/a", "{spec: {nodeName: n1}, " RUNNING "}");
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", "spec: {clusterIP: 10.96.0.1}");
    mirror_put(&mirror, KIND_NODE, "n1", "metadata: {labels: {topology.kubernetes.io/zone: z}}");
    assert_string_equal(
        mirror_put(&mirror, KIND_NAMESPACE, "mesh", "metadata: {labels: {topology.istio.io/network: w}}"),
        "+shop/cart.shop.svc.east.local +east//Pod/shop/a ");
    const struct workload *workload = mesh_workload(mirror.mesh, "east//Pod/shop/a");
    assert_fields(workload_to_json(workload), "{clusterId: east, trustDomain: example.org, network: w}");
    assert_string_equal(workload->locality.zone, "z");
}

TEST(test_services)
{
    static const char *const cases[][2] = {
        {"spec: {clusterIPs: [10.96.0.1, 'fd00::1'], ipFamilies: [IPv4, IPv6]}",
         "{vips: [/10.96.0.1, '/fd00::1'], ipFamilies: Dual, canonical: true, loadBalancer: null}"},
        {"spec: {clusterIP: '', clusterIPs: [None]}", "vips: []"},
        {"spec: {clusterIP: ''}", "vips: []"},
        {"spec: {clusterIP: None, ipFamilies: [IPv6]}", "{vips: [], ipFamilies: IPv6}"},
        {"spec: {ports: [port: 1, {port: 2, targetPort: 20}, {port: 3, targetPort: web}]}",
         "ports: {1: 1, 2: 20, 3: 0}"},
        {"spec: {ports: [{port: 53, protocol: UDP, targetPort: 1}, {port: 53, targetPort: 2}]}", "ports: {53: 2}"},
        {"spec: {internalTrafficPolicy: Local, trafficDistribution: PreferClose}",
         "loadBalancer: {mode: Strict, routingPreferences: [Node], healthPolicy: OnlyHealthy}"},
        {"spec: {trafficDistribution: PreferSameZone, publishNotReadyAddresses: true}",
         "loadBalancer: {mode: Failover, routingPreferences: [Network, Region, Zone], healthPolicy: AllowAll}"},
        {"spec: {trafficDistribution: PreferSameZone}",
         "loadBalancer: {mode: Failover, routingPreferences: [Network, Region, Zone], healthPolicy: OnlyHealthy}"},
        {"spec: {sessionAffinity: ClientIP}", "sessionAffinity: ClientIP"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_SERVICE, "shop/cart", cases[i][0]);
        assert_service(&mirror, CART, cases[i][1]);
    }
    assert_fails(mirror_try(&mirror, KIND_SERVICE, "shop/cart", "spec: {ports: [port: 65536]}"), "spec.ports");
    assert_string_equal(mirror_put(&mirror, KIND_SERVICE, "shop/cart", "spec: {type: ExternalName}"), "-" CART " ");
}

TEST(test_a_namespace_lends_its_traffic_distribution)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", "");
    mirror_put(&mirror, KIND_NAMESPACE, "shop",
               "metadata: {annotations: {networking.istio.io/traffic-distribution: prefersamenode}}");
    assert_int_equal(mesh_service(mirror.mesh, CART)->balancing.preference_count, 5);
    mirror_put(&mirror, KIND_SERVICE, "shop/cart",
               "metadata: {annotations: {networking.istio.io/traffic-distribution: x}}");
    assert_service(&mirror, CART, "loadBalancer: null");
}

TEST(test_application_protocols)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE, "shop/cart",
               "spec: {ports: [{port: 1, name: http-admin}, {port: 2, name: http, appProtocol: kubernetes.io/h2c},"
               " {port: 3, appProtocol: GRPC}, {port: 4, name: grpc-web}, {port: 5, name: https},"
               " {port: 25, name: httpd}, {port: 3306, name: mysql}, {port: 53, protocol: UDP}]}");
    static const enum app_protocol expected[] = {APP_PROTOCOL_HTTP11,  APP_PROTOCOL_HTTP2,  APP_PROTOCOL_GRPC,
                                                 APP_PROTOCOL_UNKNOWN, APP_PROTOCOL_TLS,    APP_PROTOCOL_TCP,
                                                 APP_PROTOCOL_UNKNOWN, APP_PROTOCOL_UNKNOWN};
    for (size_t i = 0; i < ARRAY_LEN(expected); i++)
        assert_int_equal(mesh_service(mirror.mesh, CART)->ports[i].app_protocol, expected[i]);
}

TEST(test_members_resolve_named_ports_for_themselves)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
#define MEMBER(spec) "{metadata: {labels: {app: cart, tier: web}}, spec: {" spec "}, " RUNNING "}"
#define WEB_PORT(number, extra) "[{" extra "ports: [{name: web, containerPort: " #number "}]}]"
    mirror_put(&mirror, KIND_POD, "shop/a", MEMBER("containers: " WEB_PORT(8080, "")));
    mirror_put(&mirror, KIND_POD, "shop/b", MEMBER("initContainers: " WEB_PORT(9090, "restartPolicy: Always, ")));
    mirror_put(&mirror, KIND_POD, "shop/c", MEMBER("initContainers: " WEB_PORT(7070, "")));
    mirror_put(&mirror, KIND_POD, "shop/d", "{metadata: {labels: {app: cart}}, " RUNNING "}");
    mirror_put(&mirror, KIND_POD, "bank/a", MEMBER(""));
    assert_string_equal(mirror_put(&mirror, KIND_SERVICE, "shop/cart", "spec: {selector: {}}"), "+" CART " ");
    mirror_put(&mirror, KIND_SERVICE, "shop/cart",
               "spec: {selector: {app: cart, tier: web}, ports: [{port: 80, targetPort: web}]}");
    assert_int_equal(mesh_endpoints(mirror.mesh, mesh_service(mirror.mesh, CART)).count, 3);
    assert_int_equal(mirror_pod(&mirror, "shop/a")->services[0].ports[0].target_port, 8080);
    assert_int_equal(mirror_pod(&mirror, "shop/b")->services[0].ports[0].target_port, 9090);
    assert_int_equal(mirror_pod(&mirror, "shop/c")->services[0].port_count, 0);
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", "spec: {selector: {app: cart, tier: web}, ports: [port: 80]}");
    assert_int_equal(mirror_pod(&mirror, "shop/a")->services[0].ports[0].target_port, 80);
}

TEST(test_features_that_ztunnel_lacks)
{
#define CANARY "metadata: {labels: {istio.io/use-waypoint-canary: w}}"
    AUTO_MIRROR struct mirror mirror =
        mirror_with_config("serviceEntryVisibility: {policies: [visibility: NAMESPACE]}");
    const char *both = "serviceEntryVisibility or istio.io/use-waypoint-canary";
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", CANARY);
    assert_extensions(&mirror, both);
    mirror_put(&mirror, KIND_NAMESPACE, "shop", CANARY);
    mirror_delete(&mirror, KIND_SERVICE, "shop/cart");
    assert_extensions(&mirror, both);
    mirror_delete(&mirror, KIND_NAMESPACE, "shop");
    assert_extensions(&mirror, "serviceEntryVisibility");
}

TEST(test_unready_pods_are_published_by_one_service_alone)
{
#define ZONAL(more) "spec: {trafficDistribution: PreferSameZone" more "}"
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE, "shop/before", ZONAL(""));
    assert_string_equal(mirror_put(&mirror, KIND_SERVICE, "shop/cart", ZONAL(", publishNotReadyAddresses: true")),
                        "+" CART " ");
    mirror_put(&mirror, KIND_SERVICE, "shop/after", ZONAL(""));
    assert_true(mesh_service(mirror.mesh, CART)->balancing.allow_unhealthy);
    assert_false(mesh_service(mirror.mesh, "shop/before.shop.svc.cluster.local")->balancing.allow_unhealthy);
    assert_false(mesh_service(mirror.mesh, "shop/after.shop.svc.cluster.local")->balancing.allow_unhealthy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pods),
        cmocka_unit_test(test_the_life_of_a_pod_as_the_mesh_and_the_ca_see_it),
        cmocka_unit_test(test_enrolment_is_the_agents_word_and_pods_may_share_a_node),
        cmocka_unit_test(test_features_that_travel_as_extensions),
        cmocka_unit_test(test_settings_and_places),
        cmocka_unit_test(test_services),
        cmocka_unit_test(test_a_namespace_lends_its_traffic_distribution),
        cmocka_unit_test(test_application_protocols),
        cmocka_unit_test(test_members_resolve_named_ports_for_themselves),
        cmocka_unit_test(test_features_that_ztunnel_lacks),
        cmocka_unit_test(test_unready_pods_are_published_by_one_service_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
