#include "mirror.h"

#include "mesh/authorize.h"
#include "mesh/route.h"

#define CART "shop/cart.shop.svc.cluster.local"
#define LABELS(labels) "metadata: {labels: {" labels "}}"
#define USE(name) "istio.io/use-waypoint: " name
#define FOR(traffic) "istio.io/waypoint-for: " traffic
#define AT(ip) "status: {addresses: [value: " ip "]}"
#define HBONE(namespaces)                                                                                              \
    "spec: {listeners: [{port: 15008, protocol: HBONE, allowedRoutes: {namespaces: {" namespaces "}}}]}"
#define SERVICE(labels) "{" LABELS(labels) ", spec: {clusterIP: 10.96.0.1, selector: {app: a}, ports: [port: 80]}}"
#define POD(labels) "{" LABELS("app: a, " labels) ", status: {podIP: 10.0.0.1}}"

static void assert_waypoint(const struct gateway *waypoint, const char *expected)
{
    assert_string_equal(!waypoint ? "" : text_or(waypoint->hostname, ip_addr_to_text(&waypoint->ip).text), expected);
}

static const struct service *cart(const struct mirror *mirror)
{
    return mesh_service(mirror->mesh, CART);
}

TEST(test_a_binding_waits_for_an_address)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE(USE("w")));
    assert_conditions(&mirror, KIND_SERVICE, "shop/cart", "istio.io/WaypointBound: False WaypointIsNotReady");
    assert_object_notices(&mirror, KIND_SERVICE, "shop/cart", "waypoint shop/w does not exist, so traffic bypasses it");
    assert_string_equal(mirror_put(&mirror, KIND_GATEWAY, "shop/w", ""), "");
    assert_waypoint(cart(&mirror)->waypoint, "");
    assert_conditions(&mirror, KIND_SERVICE, "shop/cart", "istio.io/WaypointBound: False WaypointIsNotReady");
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "status: {addresses: [value: x, value: 10.96.0.9]}");
    assert_waypoint(cart(&mirror)->waypoint, "10.96.0.9");
    assert_int_equal(cart(&mirror)->waypoint->hbone_port, 15008);
    assert_conditions(&mirror, KIND_SERVICE, "shop/cart", "istio.io/WaypointBound: True WaypointAccepted");
    mirror_put(&mirror, KIND_GATEWAY, "shop/w",
               "status: {addresses: [value: 10.96.0.9, {type: Hostname, value: w.x}]}");
    assert_waypoint(cart(&mirror)->waypoint, "w.x");
}

TEST(test_a_namespace_lends_its_waypoint_to_the_traffic_that_it_is_for)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE(""));
    mirror_put(&mirror, KIND_POD, "shop/a", POD(""));
    mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "spec: {address: 10.9.0.1}");
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "{spec: {gatewayClassName: c}, " AT("10.96.0.9") "}");
    assert_string_equal(
        mirror_put(&mirror, KIND_NAMESPACE, "shop", LABELS(USE("w") ", istio.io/ingress-use-waypoint: 't'")),
        "+" CART " ");
    assert_true(cart(&mirror)->ingress_use_waypoint);
    assert_conditions(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "{}");
    mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "spec: {address: 10.9.0.1, labels: {" USE("w") "}}");
    assert_conditions(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "istio.io/WaypointBound: False UnsupportedTrafficType");

    mirror_put(&mirror, KIND_GATEWAY_CLASS, "c", LABELS(FOR("workload")));
    assert_waypoint(cart(&mirror)->waypoint, "");
    assert_waypoint(mirror_pod(&mirror, "shop/a")->waypoint, "10.96.0.9");
    static const char *const unbound[] = {POD(USE("none")), POD(USE("absent"))};
    for (size_t i = 0; i < ARRAY_LEN(unbound); i++) {
        mirror_put(&mirror, KIND_POD, "shop/a", unbound[i]);
        assert_waypoint(mirror_pod(&mirror, "shop/a")->waypoint, "");
    }
}

TEST(test_a_waypoint_is_not_bound_to_itself)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_NAMESPACE, "shop", LABELS(USE("w")));
    mirror_put(
        &mirror, KIND_GATEWAY, "shop/w",
        "{metadata: {labels: {" FOR(
            "all") "}, annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY/15088}}, " AT("10.96.0.9") "}");
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE("gateway.istio.io/managed: istio.io-mesh-controller"));
    mirror_put(&mirror, KIND_POD, "shop/a", POD("gateway.networking.k8s.io/gateway-name: w"));
    const struct workload *instance = mirror_pod(&mirror, "shop/a");
    assert_waypoint(cart(&mirror)->waypoint, "");
    assert_waypoint(instance->waypoint, "");
    assert_true(instance->application_tunnel.proxy_protocol);
    assert_int_equal(instance->application_tunnel.port, 15088);
}

TEST(test_a_waypoint_admits_other_namespaces_only_if_it_says_so)
{
    static const char *const cases[][2] = {
        {AT("10.96.0.9"), "False AttachmentDenied"},
        {"{" HBONE("from: All") ", " AT("10.96.0.9") "}", "True WaypointAccepted"},
        {"{" HBONE("from: Selector") ", " AT("10.96.0.9") "}", "False AttachmentDenied"},
        {"{" HBONE("from: Selector, selector: {matchLabels: {team: a}}") ", " AT("10.96.0.9") "}",
         "True WaypointAccepted"},
        {"{metadata: {annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY}}, spec: {listeners: [{port: 1,"
         " protocol: istio.io/PROXY, allowedRoutes: {namespaces: {from: All}}}]}, " AT("10.96.0.9") "}",
         "True WaypointAccepted"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_NAMESPACE, "shop", LABELS("team: a"));
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE(USE("w") ", istio.io/use-waypoint-namespace: infra"));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_GATEWAY, "infra/w", cases[i][0]);
        AUTO_FREE char *expected = xasprintf("istio.io/WaypointBound: %s", cases[i][1]);
        assert_conditions(&mirror, KIND_SERVICE, "shop/cart", expected);
        assert_waypoint(cart(&mirror)->waypoint, cases[i][1][0] == 'T' ? "10.96.0.9" : "");
    }
}

TEST(test_canaries)
{
    static const struct {
        const char *canary, *weight;
        uint32_t count, first_weight;
    } cases[] = {{"new", "10", 2, 90},   {"new", "100", 2, 0},    {"new", "101", 0, 0},
                 {"absent", "10", 0, 0}, {"unready", "10", 0, 0}, {"w", "10", 0, 0}};
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", AT("10.96.0.9"));
    mirror_put(&mirror, KIND_GATEWAY, "shop/new", AT("10.96.0.8"));
    mirror_put(&mirror, KIND_GATEWAY, "shop/unready", "");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *body =
            xasprintf("{metadata: {labels: {" USE("w") ", istio.io/use-waypoint-canary: %s},"
                                                       " annotations: {istio.io/use-waypoint-canary-weight: '%s'}},"
                                                       " spec: {clusterIP: 10.96.0.1}}",
                      cases[i].canary, cases[i].weight);
        mirror_put(&mirror, KIND_SERVICE, "shop/cart", body);
        assert_waypoint(cart(&mirror)->waypoint, "10.96.0.9");
        assert_int_equal(cart(&mirror)->weighted_waypoint_count, cases[i].count);
        if (cases[i].count > 0)
            assert_int_equal(cart(&mirror)->weighted_waypoints[0].weight, cases[i].first_weight);
        assert_conditions(&mirror, KIND_SERVICE, "shop/cart", "istio.io/WaypointBound: True WaypointAccepted");
        assert_object_notices(&mirror, KIND_SERVICE, "shop/cart", cases[i].count > 0 ? "" : "but the canary");
    }
}

TEST(test_policies_with_targets)
{
    static const char *const cases[][3] = {
        {"shop/p", "{kind: Gateway, name: w}", "True Accepted"},
        {"shop/p", "{kind: Service, name: cart}", "True Accepted"},
        {"shop/p", "{kind: Service, name: bare}", "False AncestorNotBound"},
        {"shop/p", "{kind: ServiceEntry, name: absent}", "False TargetNotFound"},
        {"shop/p", "{kind: GatewayClass, name: c}", "False Invalid"},
        {"istio-system/p", "{kind: GatewayClass, name: c}", "True Accepted"},
        {"shop/p", "{kind: Gateway, name: w}, {kind: Gateway, name: absent}", "True PartiallyInvalid"},
        {"shop/p", "{kind: Service, name: bare}, {kind: Gateway, name: absent}", "False Invalid"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_GATEWAY_CLASS, "c", "spec: {controllerName: istio.io/mesh-controller}");
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", AT("10.96.0.9"));
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE(USE("w")));
    mirror_put(&mirror, KIND_SERVICE, "shop/bare", SERVICE(""));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *body = xasprintf("spec: {targetRefs: [%s]}", cases[i][1]);
        AUTO_FREE char *expected = xasprintf("WaypointAccepted: %s", cases[i][2]);
        assert_string_equal(mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, cases[i][0], body), "");
        assert_conditions(&mirror, KIND_AUTHORIZATION_POLICY, cases[i][0], expected);
        assert_object_notices(&mirror, KIND_AUTHORIZATION_POLICY, cases[i][0], "is not enforced by Lateen");
    }
}

static bool admits(const struct mirror *mirror, uint16_t port)
{
    struct authorization_request request = {.workload = mirror_pod(mirror, "shop/a"), .destination.port = port};
    return authorize(mirror->mesh, &request, NULL).enforced.allowed;
}

TEST(test_strict_policy_refuses_what_has_lost_its_waypoint)
{
#define DENIAL "istio-system/lateen_missing_waypoint_port_80"
#define POD_A "Kubernetes//Pod/shop/a"
    AUTO_MIRROR struct mirror mirror = mirror_with_config("strictPolicy: true");
    mirror_put(&mirror, KIND_POD, "shop/a", POD(""));
    assert_string_equal(mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE(USE("w"))),
                        "+" CART " +" DENIAL " +" POD_A " ");
    assert_false(admits(&mirror, 80));
    assert_true(admits(&mirror, 81));
    const struct workload *client = mirror_pod(&mirror, "shop/a");
    struct route_request request = {client, .destination = ip_port_of(cart(&mirror)->addresses[0].range.addr, 80)};
    assert_int_equal(route_outbound(mirror.mesh, &request).refusal, ROUTE_WAYPOINT_UNKNOWN);
    assert_string_equal(mirror_put(&mirror, KIND_GATEWAY, "shop/w", AT("10.96.0.9")),
                        "+" CART " +" POD_A " -" DENIAL " ");

    /* A namespace's waypoint is not meant for traffic that it does not carry, but nobody can tell once it has gone. */
    mirror_put(&mirror, KIND_NAMESPACE, "shop", LABELS(USE("w")));
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", "");
    assert_true(admits(&mirror, 81));
    mirror_delete(&mirror, KIND_GATEWAY, "shop/w");
    assert_false(admits(&mirror, 81));
    mirror_put(&mirror, KIND_POD, "shop/a", POD("gateway.networking.k8s.io/gateway-name: w"));
    assert_true(admits(&mirror, 81));
}

TEST(test_strict_policy_closes_no_pod_of_another_namespace)
{
    AUTO_MIRROR struct mirror mirror = mirror_with_config("strictPolicy: true");
    mirror_put(&mirror, KIND_POD, "shop/a", POD(""));
    mirror_put(&mirror, KIND_SERVICE, "other/s", SERVICE(USE("absent")));
    mirror_put(
        &mirror, KIND_ENDPOINT_SLICE, "other/s",
        "{" LABELS("kubernetes.io/service-name: s") ", ports: [port: 80],"
                                                    " endpoints: [targetRef: {kind: Pod, namespace: shop, name: a}]}");
    assert_members(&mirror, "other/s.other.svc.cluster.local", "a: {80: 80}");
    assert_true(admits(&mirror, 80));
}

TEST(test_a_headless_service_is_said_to_bypass_its_waypoint)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_GATEWAY, "shop/w", AT("10.96.0.9"));
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", SERVICE(USE("w")));
    assert_object_notices(&mirror, KIND_SERVICE, "shop/cart", "");
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", "{" LABELS(USE("w")) ", spec: {clusterIP: None}}");
    assert_object_notices(&mirror, KIND_SERVICE, "shop/cart", "bypass its waypoint");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_binding_waits_for_an_address),
        cmocka_unit_test(test_a_namespace_lends_its_waypoint_to_the_traffic_that_it_is_for),
        cmocka_unit_test(test_a_waypoint_is_not_bound_to_itself),
        cmocka_unit_test(test_a_waypoint_admits_other_namespaces_only_if_it_says_so),
        cmocka_unit_test(test_canaries),
        cmocka_unit_test(test_policies_with_targets),
        cmocka_unit_test(test_strict_policy_refuses_what_has_lost_its_waypoint),
        cmocka_unit_test(test_strict_policy_closes_no_pod_of_another_namespace),
        cmocka_unit_test(test_a_headless_service_is_said_to_bypass_its_waypoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
