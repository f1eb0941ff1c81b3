#include "base/arena.h"
#include "fixture.h"
#include "mesh/dump.h"

static const char *uid_at(const struct mesh_index *mesh, const char *network, const char *address)
{
    struct ip_addr wanted = ip(address);
    const struct workload *workload = mesh_workload_at(mesh, network, &wanted);
    return workload ? workload->uid : "";
}

static const char *key_at(const struct mesh_index *mesh, const char *address, const char *client_namespace)
{
    struct ip_addr wanted = ip(address);
    const struct service *service = mesh_service_at(mesh, "", &wanted, client_namespace);
    return service ? service->key : "";
}

TEST(test_workloads_that_share_an_address)
{
    NEW_MESH;
    WORKLOAD("a", AT("10.0.0.1"));
    POD("b", AT("10.0.0.1"));
    WORKLOAD("c", AT("10.0.0.1"), .uid = "k//Pod/shop/c");
    POD("host", AT("10.0.0.1"), .uid = "k//Pod/shop/host", .host_network = true);
    POD("far", AT("10.0.0.1"), .network = "far");
    static const char *const winners[] = {"k//Pod/shop/c", "b", "a", ""};
    for (size_t i = 0; i < ARRAY_LEN(winners); i++) {
        assert_string_equal(uid_at(mesh, "", "10.0.0.1"), winners[i]);
        mesh_remove_address(mesh, winners[i]);
    }
    assert_string_equal(uid_at(mesh, "far", "10.0.0.1"), "far");
}

TEST(test_the_local_workload)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new_for_node("n1");
    const struct workload *pod = POD("a", .service_account = "default", .node = "n1");
    POD("b", .service_account = "default", .node = "n2");
    assert_ptr_equal(mesh_local_workload(mesh, "shop", "a", "default"), pod);
    assert_ptr_equal(mesh_local_workload(mesh, "shop", "a", ""), pod);
    assert_null(mesh_local_workload(mesh, "shop", "b", "default"));
    assert_null(mesh_local_workload(mesh, "shop", "a", "admin"));
    assert_null(mesh_local_workload(mesh, "bank", "a", "default"));
    POD("a", .service_account = "default", .node = "n2");
    assert_null(mesh_local_workload(mesh, "shop", "a", "default"));
}

TEST(test_with_no_node_every_workload_is_local)
{
    NEW_MESH;
    const struct workload *pod = POD("a", .service_account = "default", .node = "n1");
    assert_ptr_equal(mesh_local_workload(mesh, "shop", "a", ""), pod);
}

TEST(test_services_by_address)
{
    NEW_MESH;
    SERVICE("vip", VIP("10.96.0.1"), .namespace = "a");
    SERVICE("vip", VIP("10.96.0.1"), .namespace = "b", .canonical = true);
    SERVICE("hidden", VIP("10.96.0.2"), .namespace = "a", .namespace_only = true);
    SERVICE("wide", VIP("10.0.0.0/8"), .namespace = "c");
    SERVICE("narrow", VIP("10.96.0.9/16"), .namespace = "d");
    SERVICE("all", VIP("::/0"));
    SERVICE("far", VIPS({"far", range("11.0.0.1")}));
    static const struct {
        const char *address, *client, *key;
    } cases[] = {
        {"10.96.0.1", "a", "a/vip"},    {"10.96.0.1", "c", "b/vip"},  {"10.96.0.2", "a", "a/hidden"},
        {"10.96.0.2", "b", "d/narrow"}, {"10.96.0.2", "c", "c/wide"}, {"10.1.0.1", "d", "c/wide"},
        {"fd00::1", "a", "shop/all"},   {"11.0.0.1", "a", ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_string_equal(key_at(mesh, cases[i].address, cases[i].client), cases[i].key);
    assert_string_equal(mesh_service_named(mesh, SLICE_LITERAL("vip"), "c")->key, "b/vip");
    assert_null(mesh_service_named(mesh, SLICE_LITERAL("hidden"), "c"));
    assert_string_equal(mesh_service_named(mesh, SLICE_LITERAL("vip"), "a")->key, "a/vip");
    mesh_remove_address(mesh, "b/vip");
    assert_string_equal(mesh_service_named(mesh, SLICE_LITERAL("vip"), "b")->key, "a/vip");
    assert_string_equal(key_at(mesh, "10.96.0.1", "b"), "a/vip");
}

TEST(test_endpoints_outlast_their_service)
{
    NEW_MESH;
    POD("a", MEMBER_OF("shop/cart"));
    SERVICE("cart");
    mesh_remove_address(mesh, "shop/cart");
    assert_null(mesh_service(mesh, "shop/cart"));
    assert_int_equal(mesh_endpoints(mesh, SERVICE("cart")).count, 1);
}

TEST(test_a_policy_that_changes_scope)
{
    NEW_MESH;
    POLICY("b", .scope = POLICY_NAMESPACE);
    POLICY("a", .scope = POLICY_NAMESPACE);
    assert_string_equal(mesh_namespace_policies(mesh, "shop").items[0]->name, "a");
    POLICY("a", .scope = POLICY_SELECTOR);
    POLICY("b", .scope = POLICY_GLOBAL);
    assert_int_equal(mesh_namespace_policies(mesh, "shop").count, 0);
    assert_int_equal(mesh_global_policies(mesh).count, 1);
    assert_non_null(mesh_policy(mesh, "shop/a"));
}

TEST(test_a_held_resource_outlasts_the_index)
{
    struct mesh_index *mesh = mesh_index_new();
    AUTO(workload_release) const struct workload *held = workload_hold(POD("a", MEMBER_OF("shop/cart")));
    mesh_index_free(mesh);
    assert_string_equal(held->services[0].service_key, "shop/cart");
}

/* Few enough names and addresses that they often clash. */
enum { NAMES = 40, ADDRESSES = 12, HOSTS = 4 };
static const char *const namespaces[] = {"a", "b", "c"};

static void change_at_random(struct mesh_index *mesh)
{
    AUTO_ARENA struct arena arena = {0};
    const char *name = arena_printf(&arena, "n%d", (int)random_below(NAMES));
    const char *address = arena_printf(&arena, "10.0.0.%d/%d", (int)random_below(ADDRESSES), 29 + (int)random_below(4));
    const char *namespace = namespaces[random_below(ARRAY_LEN(namespaces))];
    const char *host = arena_printf(&arena, "h%d", (int)random_below(HOSTS));
    const char *key = arena_printf(&arena, "%s/%s", namespace, host);
    bool flag = random_below(2), other = random_below(4) == 0;
    uint64_t change = random_below(8);
    if (change < 3)
        WORKLOAD(name, AT(address), MEMBERSHIPS({.service_key = key}, {.service_key = "a/h0"}), .hbone = flag,
                 .host_network = other, .hostname = flag ? host : NULL);
    else if (change == 3)
        SERVICE(host, VIP(address), .namespace = namespace, .canonical = flag, .namespace_only = other);
    else if (change == 4)
        POLICY(host, .namespace = namespace, .scope = random_below(3));
    else if (change == 5)
        mesh_remove_policy(mesh, key);
    else
        mesh_remove_address(mesh, flag ? name : key);
}

static void describe_policies(struct policies policies, struct buffer *out)
{
    for (size_t i = 0; i < policies.count; i++)
        buffer_printf(out, "%s,", policies.items[i]->key);
}

/* All that look-ups can tell. */
static char *describe(const struct mesh_index *mesh)
{
    struct buffer out = {0};
    mesh_dump(mesh, MESH_SERVICES, NULL, JSON_COMPACT, &out);
    describe_policies(mesh_global_policies(mesh), &out);
    for (size_t i = 0; i < ARRAY_LEN(namespaces); i++) {
        describe_policies(mesh_namespace_policies(mesh, namespaces[i]), &out);
        for (int j = 0; j < ADDRESSES; j++) {
            AUTO_FREE char *address = xasprintf("10.0.0.%d", j);
            AUTO_FREE char *host = xasprintf("h%d", j);
            const struct service *named = mesh_service_named(mesh, slice_of_text(host), namespaces[i]);
            const struct workload *gateway = mesh_gateway(mesh, GATEWAY(BY_NAME(host)), "a").workload;
            buffer_printf(&out, "%s %s %s %s\n", uid_at(mesh, "", address), key_at(mesh, address, namespaces[i]),
                          named ? named->key : "", gateway ? gateway->uid : "");
        }
    }
    return buffer_take_text(&out);
}

TEST(test_history_does_not_show)
{
    random_seed(2);
    NEW_MESH;
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 40; i++)
            change_at_random(mesh);
        AUTO(mesh_index_free) struct mesh_index *fresh = mesh_index_new();
        size_t cursors[3] = {0};
        for (const struct workload *workload; (workload = mesh_next_workload(mesh, &cursors[0]));)
            mesh_put_workload(fresh, workload_hold(workload));
        for (const struct service *service; (service = mesh_next_service(mesh, &cursors[1]));)
            mesh_put_service(fresh, service_hold(service));
        for (const struct policy *policy; (policy = mesh_next_policy(mesh, &cursors[2]));)
            mesh_put_policy(fresh, policy_hold(policy));
        AUTO_FREE char *lived = describe(mesh);
        AUTO_FREE char *rebuilt = describe(fresh);
        assert_string_equal(lived, rebuilt);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_workloads_that_share_an_address),      cmocka_unit_test(test_the_local_workload),
        cmocka_unit_test(test_with_no_node_every_workload_is_local), cmocka_unit_test(test_services_by_address),
        cmocka_unit_test(test_endpoints_outlast_their_service),      cmocka_unit_test(test_a_policy_that_changes_scope),
        cmocka_unit_test(test_a_held_resource_outlasts_the_index),   cmocka_unit_test(test_history_does_not_show),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
