#include "fixture.h"
#include "mesh/inbound.h"

/* `expected` is a status, or the target, the service and what a PROXY header would say. */
struct row {
    const char *authority, *expected, *forwarded_host;
};

static void assert_target(struct inbound_target target, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    if (target.status != INBOUND_OK) {
        assert_non_null(target.reason);
        buffer_add_decimal(&text, target.status);
    } else {
        buffer_add_text(&text, ip_port_to_text(&target.address).text);
    }
    if (target.service)
        buffer_printf(&text, " %s", target.service->hostname);
    if (target.proxy_protocol)
        buffer_printf(&text, " for %s", ip_port_to_text(&target.requested).text);
    assert_string_equal(buffer_text(&text), expected);
}

static void assert_rows(const struct mesh_index *mesh, const struct workload *local, const struct row *rows,
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct inbound_request request = {local, "", local->addresses[0], slice_of_text(rows[i].authority),
                                          slice_of_text(rows[i].forwarded_host)};
        assert_target(inbound_hbone(mesh, &request), rows[i].expected);
    }
}

TEST(test_an_ordinary_pod)
{
    NEW_MESH;
    const struct workload *local =
        POD("a", AT("10.0.0.1"), MEMBERSHIPS({"shop/cart", PORT(80, 8080)}, {.service_key = "shop/till"}));
    POD("b", AT("10.0.0.2"));
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 0));
    SERVICE("till", PORT(80, 8080));
    SERVICE("stranger", PORT(80, 90));
    SERVICE("named-port", PORT(80, 0));
    SERVICE("loop", PORT(80, 15001));
    SERVICE("hidden", PORT(80, 80), .namespace = "bank", .namespace_only = true);
    static const struct row rows[] = {
        {"10.0.0.1:22", .expected = "10.0.0.1:22"},
        {"10.0.0.1:8080", .expected = "10.0.0.1:8080 cart"},
        {"10.0.0.1:8080", "10.0.0.1:8080 till", "till"},
        {"10.0.0.1:8080", "10.0.0.1:8080 cart", "stranger"},
        {"cart:80", .expected = "10.0.0.1:8080 cart"},
        {"stranger:80", .expected = "10.0.0.1:90 stranger"},
        {"10.0.0.2:80", .expected = "400"},
        {"10.96.0.1:80", .expected = "400"},
        {"127.0.0.1:80", .expected = "400"},
        {"10.0.0.1", .expected = "400"},
        {"10.0.0.1:0", .expected = "400"},
        {"", .expected = "400"},
        {"10.0.0.1:15008", .expected = "503"},
        {"loop:80", .expected = "503"},
        {"cart:81", .expected = "503"},
        {"named-port:80", .expected = "503"},
        {"hidden:80", .expected = "503"},
        {"unknown:80", .expected = "503"},
    };
    assert_rows(mesh, local, rows, ARRAY_LEN(rows));
    assert_target(inbound_plaintext(mesh, local, ip_and_port("10.0.0.1:8080")), "10.0.0.1:8080 cart");
    assert_target(inbound_plaintext(mesh, local, ip_and_port("10.0.0.1:15006")), "503");
}

TEST(test_a_waypoint_takes_what_is_bound_to_it)
{
    NEW_MESH;
    const struct workload *local = POD("way", AT("10.0.0.1"), MEMBER_OF("shop/way"));
    SERVICE("way");
    POD("bound", AT("10.0.0.2"), .waypoint = GATEWAY(BY_IP("10.0.0.1")));
    POD("elsewhere", AT("10.0.0.3"), .waypoint = GATEWAY(BY_IP("10.0.0.2")));
    SERVICE("cart", VIP("10.96.0.1"), .waypoint = GATEWAY(BY_NAME("way")));
    SERVICE("canary", VIP("10.96.0.2"), .waypoint = GATEWAY(BY_IP("10.0.0.2")), WEIGHTED({BY_NAME("way"), 1}));
    static const struct row rows[] = {
        {"10.0.0.2:80", .expected = "10.0.0.1:80"},
        {"10.96.0.1:80", .expected = "10.0.0.1:80 cart"},
        {"10.96.0.2:80", .expected = "10.0.0.1:80 canary"},
        {"10.0.0.3:80", .expected = "400"},
    };
    assert_rows(mesh, local, rows, ARRAY_LEN(rows));
}

TEST(test_an_application_tunnel)
{
    NEW_MESH;
    const struct workload *local = POD("way", AT("10.0.0.1"), .application_tunnel = {true, true, 15088});
    SERVICE("cart", VIPS({"far", range("10.97.0.1")}, {"", range("fd96::1")}, {"", range("10.96.0.1")}), PORT(80, 0));
    SERVICE("headless", PORT(80, 80));
    static const struct row rows[] = {
        {"192.0.2.1:443", .expected = "10.0.0.1:15088 for 192.0.2.1:443"},
        {"cart:80", .expected = "10.0.0.1:15088 cart for 10.96.0.1:80"},
        {"cart:81", .expected = "503"},
        {"headless:80", .expected = "503"},
        {"192.0.2.1:15008", .expected = "503"},
    };
    assert_rows(mesh, local, rows, ARRAY_LEN(rows));
    assert_target(inbound_plaintext(mesh, local, ip_and_port("10.0.0.1:80")), "10.0.0.1:80");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_ordinary_pod),
        cmocka_unit_test(test_a_waypoint_takes_what_is_bound_to_it),
        cmocka_unit_test(test_an_application_tunnel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
