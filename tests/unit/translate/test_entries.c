/* ServiceEntry and WorkloadEntry. */
#include "mirror.h"

#define API "shop/api.example.com"
#define ENTRY_UID(rest) "Kubernetes/networking.istio.io/ServiceEntry/" rest
#define VM_UID(name) "Kubernetes/networking.istio.io/WorkloadEntry/shop/" name
#define HOST "hosts: [api.example.com]"
#define WEB "ports: [{name: web, number: 80, targetPort: 8080}]"
#define CREATED(year, spec) "{metadata: {creationTimestamp: '" #year "-01-01T00:00:00Z'}, spec: {" spec "}}"
#define STATIC_AT(address) "resolution: STATIC, " WEB ", endpoints: [address: " address "]"

static void assert_workload(const struct mirror *mirror, const char *uid, const char *expected_yaml)
{
    assert_fields(workload_to_json(must_allocate((void *)mesh_workload(mirror->mesh, uid))), expected_yaml);
}

TEST(test_the_service_of_an_entry)
{
    static const char *const cases[][2] = {
        {"spec: {" HOST ", addresses: [10.0.0.5/24, 10.1.0.5/32, 'fd00::1']}",
         "{name: api, vips: [/10.1.0.5, '/fd00::1'], cidrVips: [{network: '', cidr: 10.0.0.0/24}], canonical: true,"
         " loadBalancer: {mode: Passthrough, routingPreferences: [], healthPolicy: AllowAll}}"},
        {"spec: {hosts: [API.Example.com., api.example.com], resolution: DNS, subjectAltNames: [x],"
         " ports: [{name: a, number: 1}, {name: b, number: 2, targetPort: 20}]}",
         "{ports: {1: 1, 2: 20}, subjectAltNames: [x], vips: [], loadBalancer: null}"},
        {"{metadata: {annotations: {networking.istio.io/traffic-distribution: PreferClose}},"
         " spec: {" HOST ", resolution: DNS}}",
         "loadBalancer: {mode: Failover, routingPreferences: [Network, Region, Zone], healthPolicy: OnlyHealthy}"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api", cases[i][0]);
        assert_service(&mirror, API, cases[i][1]);
    }
}

TEST(test_endpoints)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(
        &mirror, KIND_SERVICE_ENTRY, "shop/api",
        "{metadata: {labels: {app: partner}}, spec: {hosts: [api.example.com, '*.example.org'], resolution: DNS, " WEB
        ", endpoints: [{address: 10.0.0.1, network: far, weight: 3, locality: r/z, serviceAccount: sa},"
        " {address: b.example.net, ports: {web: 81}}, {address: 10.0.0.1, ports: {web: 82}}, address: 'unix:///x']}}");
    assert_members(&mirror, API, "{10.0.0.1: {80: 8080}, b.example.net: {80: 81}, 2: {80: 82}}");
    assert_workload(
        &mirror, ENTRY_UID("shop/api/10.0.0.1"),
        "{name: api, canonicalName: partner, network: far, capacity: 3, serviceAccount: sa, status: Healthy,"
        " locality: {region: r, zone: z, subzone: ''}, services: ['shop/*.example.org', " API "]}");
    assert_workload(&mirror, ENTRY_UID("shop/api/b.example.net"), "{hostname: b.example.net, network: null}");

    /* Policies see the entry's labels, and Services do not. */
    assert_string_equal(mirror_put(&mirror, KIND_SERVICE, "shop/s", "spec: {selector: {app: partner}}"),
                        "+shop/s.shop.svc.cluster.local ");
    mirror_put(&mirror, KIND_AUTHORIZATION_POLICY, "shop/p", "spec: {selector: {matchLabels: {app: partner}}}");
    assert_workload(&mirror, ENTRY_UID("shop/api/10.0.0.1"), "authorizationPolicies: [shop/p]");
}

TEST(test_each_host_is_its_own_endpoint_under_dns)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api",
               "spec: {hosts: [api.example.com, b.com], resolution: DNS, " WEB "}");
    assert_members(&mirror, API, "api.example.com: {80: 8080}");
    assert_workload(&mirror, ENTRY_UID("shop/api/b.com"), "{hostname: b.com, workloadIps: [], services: [shop/b.com]}");
}

TEST(test_an_entry_selects_pods_and_workload_entries)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
#define POD(spec) "{metadata: {labels: {app: a}}, spec: {" spec "}, status: {podIP: 10.0.0.1}}"
    mirror_put(&mirror, KIND_POD, "shop/named", POD("containers: [ports: [{name: web, containerPort: 9090}]]"));
    mirror_put(&mirror, KIND_POD, "shop/plain", POD(""));
    mirror_put(&mirror, KIND_POD, "bank/other", POD(""));
    mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm",
               "spec: {address: 10.9.0.1, labels: {app: a}, ports: {web: 7070}}");
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api",
               "spec: {" HOST ", resolution: STATIC, " WEB ", workloadSelector: {labels: {app: a}}}");
    assert_members(&mirror, API, "{named: {80: 9090}, plain: {80: 8080}, vm: {80: 7070}}");

    mirror_put(
        &mirror, KIND_SERVICE, "shop/s",
        "spec: {selector: {app: a}, ports: [{name: web, port: 1, targetPort: 10}, {name: b, port: 2, targetPort: web},"
        " {name: c, port: 3, targetPort: absent}]}");
    assert_members(&mirror, "shop/s.shop.svc.cluster.local",
                   "{named: {1: 10, 2: 9090}, plain: {1: 10}, vm: {1: 7070, 2: 7070}}");
}

TEST(test_workload_entries)
{
    static const char *const cases[][2] = {
        {"{metadata: {labels: {app: outer}}, spec: {address: 10.9.0.1, labels: {app: inner, version: v2}}}",
         "{canonicalName: outer, canonicalRevision: v2, workloadName: vm, workloadType: pod, protocol: TCP, node: "
         "null}"},
        {"spec: {address: vm.example.com, labels: {networking.istio.io/tunnel: http}, locality: r/z/s, weight: 0}",
         "{hostname: vm.example.com, protocol: HBONE, capacity: 1, locality: {region: r, zone: z, subzone: s}}"},
        {"{metadata: {annotations: {istio.io/autoRegistrationGroup: pool}}, spec: {network: far}}",
         "{workloadName: pool, network: far, workloadIps: [], hostname: null}"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", cases[i][0]);
        assert_workload(&mirror, VM_UID("vm"), cases[i][1]);
    }
    assert_string_equal(mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/twin", "spec: {network: far}"),
                        "+" VM_UID("twin") " ");
}

TEST(test_the_oldest_entry_has_a_host_name)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/a", CREATED(2031, HOST ", " STATIC_AT("10.0.0.1")));
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/b", CREATED(2030, HOST ", " STATIC_AT("10.0.0.2")));
    assert_members(&mirror, API, "10.0.0.2: {80: 8080}");
    assert_null(mesh_workload(mirror.mesh, ENTRY_UID("shop/a/10.0.0.1")));
    assert_object_notices(&mirror, KIND_SERVICE_ENTRY, "shop/a",
                          "spec.hosts[0]: ServiceEntry shop/b has this host name");
    mirror_delete(&mirror, KIND_SERVICE_ENTRY, "shop/b");
    assert_members(&mirror, API, "10.0.0.1: {80: 8080}");

    mirror_put(&mirror, KIND_SERVICE_ENTRY, "bank/a", CREATED(2029, HOST));
    assert_service(&mirror, API, "canonical: false");
    assert_service(&mirror, "bank/api.example.com", "canonical: true");
}

TEST(test_a_service_outranks_any_entry)
{
#define CART "cart.shop.svc.cluster.local"
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "bank/old", CREATED(2020, "hosts: [" CART "]"));
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/old", CREATED(2021, "hosts: [" CART "], " STATIC_AT("10.0.0.1")));
    mirror_put(&mirror, KIND_SERVICE, "shop/cart", CREATED(2030, "clusterIP: 10.96.0.1"));
    assert_service(&mirror, "shop/" CART, "{name: cart, canonical: true, endpoints: {}}");
    assert_service(&mirror, "bank/" CART, "canonical: false");
    mirror_delete(&mirror, KIND_SERVICE, "shop/cart");
    assert_members(&mirror, "shop/" CART, "10.0.0.1: {80: 8080}");
    assert_service(&mirror, "bank/" CART, "canonical: true");
}

TEST(test_visibility_follows_the_namespace)
{
    AUTO_MIRROR struct mirror mirror =
        mirror_with_config("serviceEntryVisibility: {defaultVisibility: NAMESPACE, policies: ["
                           "{visibility: PUBLIC, matchingRules: [namespaceSelector: {matchLabels: {a: public}}]},"
                           "{visibility: NONE, matchingRules: [namespaceSelector: {matchLabels: {a: none}}]}]}");
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api", "spec: {" HOST ", resolution: DNS}");
    assert_service(&mirror, API, "{visibility: Namespace, canonical: false}");
    mirror_put(&mirror, KIND_NAMESPACE, "shop", "metadata: {labels: {a: public}}");
    assert_service(&mirror, API, "{visibility: Public, canonical: true}");
    assert_string_equal(mirror_put(&mirror, KIND_NAMESPACE, "shop", "metadata: {labels: {a: none}}"),
                        "-" ENTRY_UID("shop/api/api.example.com") " -" API " ");
}

TEST(test_what_has_no_effect_is_reported)
{
    static const char *const cases[][2] = {
        {"spec: {" HOST ", resolution: DNS, location: MESH_EXTERNAL, exportTo: ['*'], " WEB "}", ""},
        {"spec: {" HOST ", resolution: DNS}", "spec.ports: is empty"},
        {"spec: {" HOST ", workloadSelector: {labels: {app: a}}}", "spec.workloadSelector: with resolution NONE"},
        {"spec: {" HOST ", resolution: DNS, exportTo: [.]}", "spec.exportTo"},
        {"spec: {" HOST "}", "spec.hosts[0]: the proxy knows a connection by its address"},
        {"spec: {hosts: ['*.example.com'], resolution: DYNAMIC_DNS}", "only a waypoint can resolve"},
        {"spec: {hosts: ['*-a.example.com'], addresses: [10.0.0.1]}", "a wildcard must be followed by a dot"},
        {"spec: {" HOST ", addresses: [10.0.0.1], " WEB "}", "spec.ports[0].targetPort"},
        {"spec: {" HOST ", resolution: DNS, ports: [{name: a, number: 53, protocol: udp}]}", "spec.ports[0].protocol"},
        {"spec: {" HOST ", resolution: DNS, subjectAltNames: [api.example.com]}", "spec.subjectAltNames"},
        {"spec: {" HOST ", resolution: STATIC}", "STATIC needs endpoints"},
        {"spec: {" HOST ", resolution: STATIC, workloadSelector: {}}", "spec.workloadSelector"},
        {"{metadata: {labels: {istio.io/rev: canary}}, spec: {" HOST "}}", "another revision"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api", cases[i][0]);
        assert_object_notices(&mirror, KIND_SERVICE_ENTRY, "shop/api", cases[i][1]);
    }
    assert_null(mesh_service(mirror.mesh, API));
}

TEST(test_an_invalid_entry_keeps_its_last_version)
{
    static const char *const cases[][2] = {
        {"", "spec: is required"},
        {"spec: {host: [a.com]}", "did you mean hosts?"},
        {"spec: {hosts: ['*']}", "spec.hosts[0]"},
        {"spec: {hosts: ['https://a.com']}", "no scheme, port or path"},
        {"spec: {hosts: [10.0.0.1]}", "its last part is a number"},
        {"spec: {hosts: ['*.a.com'], resolution: DNS}", "cannot hold a wildcard"},
        {"spec: {" HOST ", resolution: DYNAMIC_DNS}", "is for wildcard hosts"},
        {"spec: {" HOST ", addresses: [10.0.0.0/33]}", "spec.addresses[0]"},
        {"spec: {" HOST ", addresses: [10.0.0.0/8], resolution: DNS}", "can hold a range only"},
        {"spec: {" HOST ", ports: [{name: a, number: 1}, {name: b, number: 1}]}", "spec.ports[1].number"},
        {"spec: {" HOST ", ports: [{name: a, number: 1, protocol: FTP}]}", "spec.ports[0].protocol"},
        {"spec: {" HOST ", endpoints: [address: 10.0.0.1]}", "need resolution STATIC or DNS, not NONE"},
        {"spec: {" HOST ", " STATIC_AT("b.com") "}", "a host name needs resolution DNS"},
        {"spec: {" HOST ", " STATIC_AT("10.0.0.256") "}", "neither an IP address nor a host name"},
        {"spec: {" HOST ", resolution: DNS, endpoints: [{address: b.com, ports: {x: 1}}]}", "endpoints[0].ports.x"},
        {"spec: {" HOST ", " STATIC_AT("10.0.0.1") ", workloadSelector: {}}", "only one of"},
    };
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api", "spec: {" HOST ", " STATIC_AT("10.0.0.9") "}");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_fails(mirror_try(&mirror, KIND_SERVICE_ENTRY, "shop/api", cases[i][0]), cases[i][1]);
        assert_members(&mirror, API, "10.0.0.9: {80: 8080}");
    }
    assert_fails(mirror_try(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "spec: {weight: 1}"), "spec.address: is required");
    assert_int_equal(translator_invalid_count(mirror.translator), 2);
    mirror_delete(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm");
    assert_int_equal(translator_invalid_count(mirror.translator), 1);
}

struct bulk {
    int hosts, ports, endpoints, alt_names, labels; /* With no endpoints, it has a selector. */
    bool fits;
};

static json_t *bulky_entry(const struct bulk *bulk)
{
    json_t *entry = make_object(KIND_SERVICE_ENTRY, "shop/api", "spec: {resolution: STATIC}");
    json_t *hosts = json_array(), *ports = json_array(), *endpoints = json_array(), *names = json_array();
    json_t *labels = json_ensure_object(JSON_AT(entry, "metadata"), "labels"), *spec = JSON_AT(entry, "spec");
    for (int i = 0; i < bulk->hosts; i++)
        json_array_append_new(hosts, json_sprintf("h%d.example.com", i));
    for (int i = 0; i < bulk->ports; i++)
        json_array_append_new(ports, json_pack("{so si}", "name", json_sprintf("p%d", i), "number", i + 1));
    for (int i = 0; i < bulk->endpoints; i++)
        json_array_append_new(endpoints, json_pack("{so}", "address", json_sprintf("fd00::%x", i)));
    for (int i = 0; i < bulk->alt_names; i++)
        json_array_append_new(names, json_sprintf("%0500d", i));
    for (int i = 0; i < bulk->labels; i++) {
        AUTO_FREE char *key = xasprintf("l%d", i);
        json_object_set_new(labels, key, json_string("x"));
    }
    json_object_update_new(spec, json_pack("{so so so so}", "hosts", hosts, "ports", ports, "endpoints", endpoints,
                                           "subjectAltNames", names));
    if (bulk->endpoints == 0)
        json_object_set_new(spec, "workloadSelector", json_pack("{s{ss}}", "labels", "app", "a"));
    return entry;
}

TEST(test_an_entry_whose_lists_multiply_too_far_is_refused)
{
    static const struct bulk cases[] = {
        {.hosts = 256, .ports = 256, .endpoints = 4096},
        {.hosts = 256, .ports = 256, .endpoints = 16, .fits = true},
        {.hosts = 64, .ports = 10, .endpoints = 4096, .labels = 20, .fits = true},
        {.hosts = 256, .ports = 256},
        {.hosts = 256, .ports = 10, .fits = true},
        {.hosts = 256, .ports = 1, .endpoints = 1, .alt_names = 1000},
        {.hosts = 1, .ports = 1, .endpoints = 4096, .labels = 1000},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_TRANSLATOR struct translator *translator = translator_new(NULL);
        AUTO_JSON json_t *entry = bulky_entry(&cases[i]);
        struct error *error = translator_put(translator, KIND_SERVICE_ENTRY, entry);
        if (cases[i].fits)
            assert_ok(error);
        else
            assert_fails(error, "ServiceEntry shop/api: spec: is too large");
    }
}

TEST(test_a_service_keeps_its_address)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    const struct ip_addr ip = {4, {10, 96, 0, 20}};
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "aaa/x",
               "spec: {hosts: [x.aaa.svc.cluster.local], addresses: [10.96.0.20], " STATIC_AT("10.0.0.1") "}");
    mirror_put(&mirror, KIND_SERVICE, "bank/db", "spec: {clusterIP: 10.96.0.20, ports: [port: 80]}");
    assert_string_equal(mesh_service_at(mirror.mesh, "", &ip, "shop")->name, "db");
    assert_string_equal(mesh_service_at(mirror.mesh, "", &ip, "aaa")->name, "x");
    assert_object_notices(&mirror, KIND_SERVICE_ENTRY, "aaa/x", "bank/db has one of this host's addresses");
    mirror_delete(&mirror, KIND_SERVICE, "bank/db");
    assert_true(mesh_service_at(mirror.mesh, "", &ip, "shop")->canonical);
    assert_object_notices(&mirror, KIND_SERVICE_ENTRY, "aaa/x", "");
}

TEST(test_endpoints_that_are_not_reached_as_written_are_reported)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api",
               "spec: {" HOST ", location: MESH_INTERNAL, " STATIC_AT("10.0.0.1") "}");
    assert_object_notices(&mirror, KIND_SERVICE_ENTRY, "shop/api", "spec.location: has no effect");
    mirror_put(&mirror, KIND_SERVICE_ENTRY, "shop/api",
               "spec: {" HOST ", resolution: STATIC, endpoints: [{address: 10.0.0.1, network: far}]}");
    assert_object_notices(&mirror, KIND_SERVICE_ENTRY, "shop/api", "10.0.0.1 is on another network");
    mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "spec: {address: 10.0.0.2, network: far}");
    assert_object_notices(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "spec.network: 10.0.0.2 is on another network");
    mirror_put(&mirror, KIND_NAMESPACE, "istio-system", "metadata: {labels: {topology.istio.io/network: far}}");
    assert_object_notices(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_service_of_an_entry),
        cmocka_unit_test(test_endpoints),
        cmocka_unit_test(test_each_host_is_its_own_endpoint_under_dns),
        cmocka_unit_test(test_an_entry_selects_pods_and_workload_entries),
        cmocka_unit_test(test_workload_entries),
        cmocka_unit_test(test_the_oldest_entry_has_a_host_name),
        cmocka_unit_test(test_a_service_outranks_any_entry),
        cmocka_unit_test(test_visibility_follows_the_namespace),
        cmocka_unit_test(test_what_has_no_effect_is_reported),
        cmocka_unit_test(test_an_invalid_entry_keeps_its_last_version),
        cmocka_unit_test(test_an_entry_whose_lists_multiply_too_far_is_refused),
        cmocka_unit_test(test_a_service_keeps_its_address),
        cmocka_unit_test(test_endpoints_that_are_not_reached_as_written_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
