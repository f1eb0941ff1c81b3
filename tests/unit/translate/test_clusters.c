#include "mirror.h"

#include "base/random.h"
#include "translate/multi/imports.h"

#define CART "shop/cart.shop.svc.cluster.local"
#define WAYPOINT "shop/waypoint.shop.svc.cluster.local"
#define SPLIT(address) "far/SplitHorizonWorkload/istio-system/gate/" address "/" CART
#define ON(network) "metadata: {labels: {topology.istio.io/network: " network "}}"
#define SPEC(vip) "spec: {clusterIP: " vip ", selector: {app: cart}, ports: [{port: 80, targetPort: 8080}]}"
#define GLOBAL(vip) "{metadata: {labels: {global: 'yes'}}, " SPEC(vip) "}"
#define POD_AS(account, ip, ready)                                                                                     \
    "{metadata: {labels: {app: cart}}, spec: {nodeName: n1, serviceAccountName: " account "}, "                        \
    "status: {podIP: " ip ", conditions: [{type: Ready, status: '" ready "'}]}}"
#define POD(ip) POD_AS("cart", ip, "True")
#define LISTENERS "listeners: [{protocol: HBONE, port: 15008, tls: {mode: Terminate}}]"
#define GATEWAY_OF(name, address)                                                                                      \
    "{metadata: {labels: {topology.istio.io/network: far}}, spec: {gatewayClassName: " name ", " LISTENERS "}, "       \
    "status: {addresses: [value: " address "]}}"
#define GATEWAY(address) GATEWAY_OF("istio-east-west", address)
#define USES_WAYPOINT(vip) "{metadata: {labels: {global: 'yes', istio.io/use-waypoint: waypoint}}, " SPEC(vip) "}"

struct pair {
    struct mirror local;
    struct translator *west;
};

static struct translator_settings settings_with(struct mesh_config *config, const char *remote)
{
    return (struct translator_settings){remote, .multi_network = true, .is_remote = remote != NULL, .config = config};
}

static void put(struct translator *translator, enum kind kind, const char *name, const char *body)
{
    AUTO_JSON json_t *object = make_object(kind, name, body ? body : "{}");
    if (body)
        assert_ok(translator_put(translator, kind, object));
    else
        translator_delete(translator, object_ref_of(kind, object));
}

/* A NULL body deletes. Gives the local events. */
static const char *put_west(struct pair *pair, enum kind kind, const char *name, const char *body)
{
    put(pair->west, kind, name, body);
    imports_update(pair->local.translator, pair->west, false);
    return mirror_flush(&pair->local);
}

static struct pair empty_pair(void)
{
    AUTO(mesh_config_release) struct mesh_config *config = NULL;
    assert_ok(mesh_config_parse(slice_of_text("serviceScopeConfigs: [{scope: LOCAL}, "
                                              "{scope: GLOBAL, servicesSelector: {matchLabels: {global: 'yes'}}}, "
                                              "{scope: GLOBAL, namespaceSelector: {matchLabels: {open: 'yes'}}}]"),
                                &config));
    struct translator_settings local = settings_with(config, NULL), west = settings_with(config, "west");
    return (struct pair){mirror_new(&local), translator_new(&west)};
}

static struct pair pair_with(const char *remote_network)
{
    struct pair pair = empty_pair();
    mirror_put(&pair.local, KIND_NAMESPACE, "istio-system", ON("near"));
    mirror_put(&pair.local, KIND_SERVICE, "shop/cart", GLOBAL("10.96.0.1"));
    mirror_put(&pair.local, KIND_POD, "shop/here", POD("10.0.0.1"));
    put_west(&pair, KIND_NAMESPACE, "istio-system", remote_network);
    put_west(&pair, KIND_SERVICE, "shop/cart", GLOBAL("10.97.0.1"));
    put_west(&pair, KIND_POD, "shop/there", POD("10.1.0.1"));
    return pair;
}

static void pair_done(struct pair *pair)
{
    mirror_done(&pair->local);
    translator_free(pair->west);
}
#define AUTO_PAIR __attribute__((cleanup(pair_done)))

static const struct service *service_at(const struct pair *pair, const char *address)
{
    struct ip_addr ip;
    assert_true(ip_addr_parse(slice_of_text(address), &ip));
    return mesh_service_at(pair->local.mesh, "near", &ip, "shop");
}

TEST(test_one_network_sends_each_pod)
{
    AUTO_PAIR struct pair pair = pair_with(ON("near"));
    put_west(&pair, KIND_NODE, "n1", "metadata: {labels: {topology.kubernetes.io/region: sunset}}");
    assert_members(&pair.local, CART, "{here: {80: 8080}, there: {80: 8080}}");
    assert_service(&pair.local, CART, "{global: true, vips: [near/10.96.0.1, near/10.97.0.1]}");
    assert_fields(workload_to_json(mesh_workload(pair.local.mesh, "west//Pod/shop/there")),
                  "{clusterId: west, network: near, node: west/n1, locality: {region: sunset, zone: '', subzone: ''}}");
    assert_string_equal(put_west(&pair, KIND_POD, "shop/more", POD("10.1.0.2")), "+west//Pod/shop/more ");
    imports_remove_cluster(pair.local.translator, "west");
    mirror_flush(&pair.local);
    assert_members(&pair.local, CART, "here: {80: 8080}");
}

/* It has none of the local pod's policies. */
TEST(test_a_remote_twin_is_not_taken_for_the_local_pod)
{
    AUTO_PAIR struct pair pair = pair_with(ON("near"));
    put_west(&pair, KIND_POD, "shop/here",
             "{metadata: {annotations: {ambient.istio.io/redirection: enabled}}, "
             "spec: {nodeName: n1, serviceAccountName: cart}, status: {podIP: 10.0.0.1}}");
    const struct workload *own = mirror_pod(&pair.local, "shop/here");
    assert_ptr_equal(mesh_local_workload(pair.local.mesh, "shop", "here", "cart"), own);
    assert_ptr_equal(mesh_workload_at(pair.local.mesh, "near", own->addresses), own);
    assert_null(mesh_local_workload(pair.local.mesh, "shop", "there", "cart"));
}

TEST(test_each_copy_is_judged_by_its_own_labels)
{
    AUTO_PAIR struct pair pair = pair_with(ON("near"));
    put_west(&pair, KIND_SERVICE, "shop/cart", SPEC("10.97.0.1"));
    assert_members(&pair.local, CART, "here: {80: 8080}");
    assert_null(service_at(&pair, "10.97.0.1"));
    put_west(&pair, KIND_NAMESPACE, "shop", "metadata: {labels: {open: 'yes'}}");
    assert_members(&pair.local, CART, "{here: {80: 8080}, there: {80: 8080}}");
    mirror_put(&pair.local, KIND_SERVICE, "shop/cart", SPEC("10.96.0.1"));
    assert_members(&pair.local, CART, "here: {80: 8080}");
    assert_false(service_at(&pair, "10.96.0.1")->is_global);
    mirror_delete(&pair.local, KIND_SERVICE, "shop/cart");
    assert_members(&pair.local, CART, "there: {80: 8080}");
}

TEST(test_a_remote_vip_never_shadows_a_local_service)
{
    AUTO_PAIR struct pair pair = pair_with(ON("near"));
    mirror_put(&pair.local, KIND_SERVICE, "shop/db", "spec: {clusterIP: 10.97.0.1}");
    assert_service(&pair.local, CART, "vips: [near/10.96.0.1]");
    mirror_delete(&pair.local, KIND_SERVICE, "shop/db");
    assert_string_equal(service_at(&pair, "10.97.0.1")->name, "cart");
    put_west(&pair, KIND_SERVICE, "shop/cart", GLOBAL("10.96.0.1"));
    assert_service(&pair.local, CART, "vips: [near/10.96.0.1]");
}

TEST(test_another_network_is_one_workload)
{
    AUTO_PAIR struct pair pair = pair_with(ON("far"));
    assert_members(&pair.local, CART, "here: {80: 8080}");
    put_west(&pair, KIND_GATEWAY, "istio-system/gate", GATEWAY("192.0.2.1"));
    assert_fields(workload_to_json(mesh_workload(pair.local.mesh, "NetworkGateway/far/192.0.2.1/0")),
                  "{namespace: istio-system, serviceAccount: gate, network: far, workloadIps: [192.0.2.1]}");
    assert_string_equal(put_west(&pair, KIND_POD, "shop/overlap", POD("10.0.0.1")), "+" SPLIT("192.0.2.1") " ");
    const struct workload *split = mesh_workload(pair.local.mesh, SPLIT("192.0.2.1"));
    assert_true(split->capacity == 2 && split->hbone && split->network_gateway->hbone_port == 15008);
    assert_string_equal(put_west(&pair, KIND_POD, "shop/late", POD_AS("v2", "10.1.0.3", "False")), "+" CART " ");
    assert_service(&pair.local, CART,
                   "{vips: [near/10.96.0.1, far/10.97.0.1], subjectAltNames: "
                   "['spiffe://cluster.local/ns/shop/sa/cart', 'spiffe://cluster.local/ns/shop/sa/v2']}");
    put_west(&pair, KIND_GATEWAY, "istio-system/gate", GATEWAY("192.0.2.2"));
    assert_null(mesh_workload(pair.local.mesh, SPLIT("192.0.2.1")));
    put_west(&pair, KIND_POD, "shop/overlap", NULL);
    assert_string_equal(put_west(&pair, KIND_POD, "shop/there", NULL), "+" CART " -" SPLIT("192.0.2.2") " ");
}

TEST(test_a_waypoint_is_global_while_its_service_is)
{
    AUTO_PAIR struct pair pair = pair_with(ON("near"));
    mirror_put(&pair.local, KIND_SERVICE, "shop/waypoint", "spec: {clusterIP: 10.96.0.9}");
    mirror_put(&pair.local, KIND_SERVICE, "shop/cart", USES_WAYPOINT("10.96.0.1"));
    static const char *const addresses[] = {
        "status: {addresses: [value: 10.96.0.9]}",
        "status: {addresses: [{type: Hostname, value: waypoint.shop.svc.cluster.local}]}"};
    for (size_t i = 0; i < ARRAY_LEN(addresses); i++) {
        assert_false(service_at(&pair, "10.96.0.9")->is_global);
        mirror_put(&pair.local, KIND_GATEWAY, "shop/waypoint", addresses[i]);
        assert_true(service_at(&pair, "10.96.0.9")->is_global);
        mirror_delete(&pair.local, KIND_GATEWAY, "shop/waypoint");
    }
}

TEST(test_a_remote_waypoint_is_not_taken_for_a_local_service)
{
    AUTO_PAIR struct pair pair = pair_with(ON("near"));
    put_west(&pair, KIND_SERVICE, "shop/waypoint", "spec: {clusterIP: 10.97.0.9}");
    put_west(&pair, KIND_GATEWAY, "shop/waypoint", "status: {addresses: [value: 10.97.0.9]}");
    put_west(&pair, KIND_SERVICE, "shop/only", USES_WAYPOINT("10.97.0.2"));
    assert_string_equal(mesh_gateway(pair.local.mesh, service_at(&pair, "10.97.0.2")->waypoint, "shop").service->key,
                        WAYPOINT);
    mirror_put(&pair.local, KIND_SERVICE, "shop/db", "spec: {clusterIP: 10.97.0.9}");
    assert_null(mesh_gateway(pair.local.mesh, service_at(&pair, "10.97.0.2")->waypoint, "shop").service);
}

TEST(test_a_declared_gateway_needs_no_remote)
{
    AUTO_MIRROR struct mirror mirror = mirror_new(NULL);
    mirror_put(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "spec: {address: 10.5.0.1, network: far}");
    mirror_put(&mirror, KIND_GATEWAY, "istio-system/gate", GATEWAY_OF("istio-remote", "192.0.2.1"));
    assert_string_equal(mesh_workload(mirror.mesh, "NetworkGateway/far/192.0.2.1/15008")->service_account,
                        "gate-istio-remote");
    assert_non_null(
        mesh_workload(mirror.mesh, "Kubernetes/networking.istio.io/WorkloadEntry/shop/vm")->network_gateway);
    assert_object_notices(&mirror, KIND_WORKLOAD_ENTRY, "shop/vm", "");
}

static const struct {
    enum kind kind;
    const char *name, *bodies[4]; /* NULL deletes it. */
} choices[] = {
    {KIND_NAMESPACE, "istio-system", {ON("near"), ON("near"), ON("far")}},
    {KIND_NAMESPACE,
     "shop",
     {"{}", "metadata: {labels: {open: 'yes'}}", "metadata: {labels: {istio.io/use-waypoint: waypoint}}"}},
    {KIND_NODE, "n1", {"{}"}},
    {KIND_SERVICE, "shop/cart", {GLOBAL("10.96.0.1"), USES_WAYPOINT("10.96.0.2"), SPEC("10.96.0.1")}},
    {KIND_SERVICE, "shop/db", {GLOBAL("10.96.0.3"), SPEC("10.96.0.4"), USES_WAYPOINT("10.96.0.5")}},
    {KIND_SERVICE, "shop/waypoint", {SPEC("10.96.0.6"), SPEC("10.96.0.3"), GLOBAL("10.96.0.1")}},
    {KIND_GATEWAY,
     "shop/waypoint",
     {"status: {addresses: [value: 10.96.0.6]}", "status: {addresses: [value: 10.96.0.3]}"}},
    {KIND_GATEWAY,
     "istio-system/gate",
     {GATEWAY("192.0.2.1"), GATEWAY("192.0.2.2"), GATEWAY_OF("istio-remote", "192.0.2.1")}},
    {KIND_POD, "shop/a", {POD("10.0.0.1"), POD_AS("v2", "10.0.0.1", "True"), POD_AS("cart", "10.0.0.1", "False")}},
    {KIND_POD, "shop/b", {POD("10.0.0.2"), POD_AS("v3", "10.0.0.2", "True")}},
};

enum { LOCAL, CLUSTERS = 3 };

/* By cluster and choice, the body that is in force. */
struct world {
    struct mesh_config *config;
    const char *bodies[CLUSTERS][ARRAY_LEN(choices)];
};

static void put_all(struct translator *translator, const struct world *world, size_t cluster)
{
    for (size_t i = 0; i < ARRAY_LEN(choices); i++)
        put(translator, choices[i].kind, choices[i].name, world->bodies[cluster][i]);
}

/* The caller owns the remote's translator. */
static struct translator *read_remote(struct translator *local, const struct world *world, size_t cluster)
{
    struct translator_settings settings = settings_with(world->config, cluster == 1 ? "west" : "east");
    struct translator *remote = translator_new(&settings);
    put_all(remote, world, cluster);
    imports_update(local, remote, true);
    return remote;
}

/* The remotes' part passes through each way in which one local translator gives it to another. */
static json_t *fresh_encodings(const struct world *world)
{
    struct translator_settings settings = settings_with(world->config, NULL);
    AUTO_TRANSLATOR struct translator *first = translator_new(&settings), *second = translator_new(&settings);
    for (size_t cluster = CLUSTERS - 1; cluster > LOCAL; cluster--)
        translator_free(read_remote(first, world, cluster));
    imports_copy(second, first);
    AUTO_JSON json_t *saved = imports_save(second);
    AUTO_MIRROR struct mirror fresh = mirror_new(&settings);
    put_all(fresh.translator, world, LOCAL);
    assert_ok(imports_load(fresh.translator, saved));
    mirror_flush(&fresh);
    return json_incref(fresh.encodings);
}

TEST(test_changes_give_what_a_fresh_reading_gives)
{
    AUTO_PAIR struct pair pair = empty_pair();
    struct translator *local = pair.local.translator;
    struct world world = {.config = translator_get_settings(local)->config};
    struct translator *translators[CLUSTERS] = {local, read_remote(local, &world, 1), read_remote(local, &world, 2)};
    uint64_t generator = 1;
    for (int step = 0; step < 800; step++) {
        size_t cluster = random_below_from(&generator, CLUSTERS), i = random_below_from(&generator, ARRAY_LEN(choices));
        world.bodies[cluster][i] = choices[i].bodies[random_below_from(&generator, ARRAY_LEN(choices[i].bodies))];
        bool is_found_by_a_list = cluster != LOCAL && random_below_from(&generator, 8) == 0;
        if (is_found_by_a_list) {
            translator_free(translators[cluster]);
            translators[cluster] = read_remote(local, &world, cluster);
        } else {
            put(translators[cluster], choices[i].kind, choices[i].name, world.bodies[cluster][i]);
        }
        if (random_below_from(&generator, 2))
            continue;
        for (cluster = LOCAL + 1; cluster < CLUSTERS; cluster++)
            imports_update(local, translators[cluster], false);
        mirror_flush(&pair.local);
        AUTO_JSON json_t *expected = fresh_encodings(&world);
        if (!json_equal(expected, pair.local.encodings))
            fail_msg("they differ after step %d", step);
    }
    for (size_t cluster = LOCAL + 1; cluster < CLUSTERS; cluster++)
        translator_free(translators[cluster]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_network_sends_each_pod),
        cmocka_unit_test(test_a_remote_twin_is_not_taken_for_the_local_pod),
        cmocka_unit_test(test_each_copy_is_judged_by_its_own_labels),
        cmocka_unit_test(test_a_remote_vip_never_shadows_a_local_service),
        cmocka_unit_test(test_another_network_is_one_workload),
        cmocka_unit_test(test_a_waypoint_is_global_while_its_service_is),
        cmocka_unit_test(test_a_remote_waypoint_is_not_taken_for_a_local_service),
        cmocka_unit_test(test_a_declared_gateway_needs_no_remote),
        cmocka_unit_test(test_changes_give_what_a_fresh_reading_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
