#include "fixture.h"
#include "mesh/route.h"

#define CART "shop/cart"

static struct mesh_index *mesh_with_client(void)
{
    struct mesh_index *mesh = mesh_index_new();
    POD("client", IPS(ip("10.0.0.100"), ip("fd00::100")), .node = "n1", .locality = {"r1", "z1"});
    return mesh;
}
#define MESH_WITH_CLIENT AUTO(mesh_index_free) struct mesh_index *mesh = mesh_with_client()

static struct route_request request_from(const struct mesh_index *mesh, const char *client, const char *destination)
{
    const struct workload *workload = mesh_workload(mesh, client);
    return (struct route_request){workload, workload->addresses[0], .destination = ip_and_port(destination)};
}

static char *describe(const struct route *route)
{
    if (route->refusal)
        return xstrdup(route_refusal_text(route->refusal));
    struct address_text hop = ip_port_to_text(&route->next_hop);
    if (route->protocol == ROUTE_TCP)
        return xasprintf("tcp %s", hop.text);
    return xasprintf("%s %s %s", route->protocol == ROUTE_HBONE ? "hbone" : "double", hop.text,
                     route_authority(route).text);
}

/* `expected` is every possible route, sorted, with "; " between. Draws must give each of them and no other. */
static void assert_routes_for(const struct mesh_index *mesh, struct route_request request, const char *expected)
{
    AUTO_VECTOR struct route_list all = {0};
    AUTO_TEXT_LIST struct text_list listed = {0};
    AUTO_TEXT_LIST struct text_list drawn = {0};
    if (request.avoid_count == 0)
        route_outbound_all(mesh, &request, &all);
    VECTOR_FOR_EACH (route, &all)
        VECTOR_PUSH(&listed, describe(route));
    for (request.random = 0; request.random < 200; request.random++) {
        struct route route = route_outbound(mesh, &request);
        AUTO_FREE char *text = describe(&route);
        if (!text_list_contains(&drawn, text))
            VECTOR_PUSH(&drawn, TAKE_PTR(text));
    }
    struct text_list *lists[] = {&drawn, request.avoid_count == 0 ? &listed : &drawn};
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        VECTOR_SORT(lists[i], text_compare_indirect);
        AUTO_BUFFER struct buffer joined = {0};
        VECTOR_FOR_EACH (text, lists[i])
            buffer_printf(&joined, "%s%s", joined.len > 0 ? "; " : "", *text);
        assert_string_equal(buffer_text(&joined), expected);
    }
}

#define assert_routes(destination, expected)                                                                           \
    assert_routes_for(mesh, request_from(mesh, "client", destination), expected)
#define assert_refuses(destination, refusal) assert_routes(destination, route_refusal_text(refusal))

TEST(test_by_address)
{
    MESH_WITH_CLIENT;
    POD("a", IPS(ip("10.0.0.1"), ip("fd00::1")), .unhealthy = true);
    WORKLOAD("plain", AT("10.0.0.2"));
    POD("host", AT("10.0.0.3"), .host_network = true);
    assert_routes("10.0.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:80");
    assert_routes("[fd00::1]:80", "hbone [fd00::1]:15008 [fd00::1]:80");
    assert_routes("10.0.0.2:80", "tcp 10.0.0.2:80");
    assert_routes("10.0.0.3:80", "tcp 10.0.0.3:80");
    assert_routes("192.0.2.1:15008", "tcp 192.0.2.1:15008");
    assert_refuses("127.0.0.1:15001", ROUTE_RESERVED_PORT);
    assert_refuses("[::1]:15008", ROUTE_RESERVED_PORT);
    assert_refuses("[fd00::100]:15001", ROUTE_RESERVED_PORT);
}

TEST(test_a_proxy_with_no_network_takes_the_clients)
{
    NEW_MESH;
    POD("client", AT("10.0.0.100"), .network = "east");
    POD("a", AT("10.0.0.1"), .network = "east");
    assert_routes("10.0.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:80");
}

TEST(test_endpoints)
{
    MESH_WITH_CLIENT;
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 8080));
    WORKLOAD("sick", AT("10.0.0.3"), MEMBER_OF(CART), .unhealthy = true);
    WORKLOAD("drained", AT("10.0.0.4"), MEMBER_OF(CART), WEIGHT(0));
    WORKLOAD("nowhere", MEMBER_OF(CART), .network_gateway = GATEWAY(BY_IP("10.0.0.9")));
    assert_refuses("10.96.0.1:80", ROUTE_NO_ENDPOINT);
    POD("a", AT("10.0.0.1"), MEMBER_OF(CART));
    WORKLOAD("b", AT("10.0.0.2"), MEMBERSHIPS({CART, PORT(80, 81)}), .host_network = true);
    assert_routes("10.96.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:8080; tcp 10.0.0.2:81");
    assert_refuses("10.96.0.1:8080", ROUTE_NO_SUCH_PORT);

    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 0));
    assert_routes("10.96.0.1:80", "tcp 10.0.0.2:81");
    mesh_remove_address(mesh, "a");
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 8080), .balancing.allow_unhealthy = true);
    assert_routes("10.96.0.1:80", "tcp 10.0.0.2:81; tcp 10.0.0.3:8080");
    SERVICE("cart", VIP("10.96.0.1"), .balancing.mode = BALANCING_PASSTHROUGH);
    assert_routes("10.96.0.1:80", "tcp 10.96.0.1:80");
}

TEST(test_families)
{
    MESH_WITH_CLIENT;
    WORKLOAD("a", IPS(ip("10.0.0.1"), ip("fd00::1")), MEMBER_OF(CART));
    WORKLOAD("b", AT("10.0.0.2"), MEMBER_OF(CART));
    SERVICE("cart", VIPS({"", range("10.96.0.1")}, {"", range("fd96::1")}), PORT(80, 80));
    assert_routes("10.96.0.1:80", "tcp 10.0.0.1:80; tcp 10.0.0.2:80");
    assert_routes("[fd96::1]:80", "tcp 10.0.0.2:80; tcp [fd00::1]:80");
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 80), .ip_families = IP_FAMILIES_V6);
    assert_routes("10.96.0.1:80", "tcp [fd00::1]:80");
}

TEST(test_an_endpoint_by_host_name)
{
    MESH_WITH_CLIENT;
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 8080));
    POD("a", .hostname = "a.example", MEMBER_OF(CART));
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    struct route route = route_outbound(mesh, &request);
    route_hold(&route);
    mesh_index_free(TAKE_PTR(mesh));
    assert_string_equal(route.resolve, "a.example");
    route_set_resolved(&route, ip("192.0.2.1"));
    AUTO_FREE char *text = describe(&route);
    assert_string_equal(text, "hbone 192.0.2.1:15008 192.0.2.1:8080");
    assert_string_equal(route.service->hostname, "cart");
    route_release(&route);
    route_release(&route);
}

TEST(test_draws_follow_capacity)
{
    MESH_WITH_CLIENT;
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 80));
    WORKLOAD("0", AT("10.0.0.1"), MEMBER_OF(CART));
    WORKLOAD("1", AT("10.0.0.2"), MEMBER_OF(CART), WEIGHT(3));
    WORKLOAD("2", AT("10.0.0.3"), MEMBER_OF(CART), WEIGHT(6));
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    unsigned counts[3] = {0};
    for (request.random = 0; request.random < 10000; request.random++)
        counts[route_outbound(mesh, &request).workload->name[0] - '0']++;
    assert_in_range(counts[0], 850, 1150);
    assert_in_range(counts[1], 2800, 3200);
    assert_in_range(counts[2], 5800, 6200);
}

TEST(test_locality)
{
    MESH_WITH_CLIENT;
    WORKLOAD("zone", AT("10.0.0.1"), MEMBER_OF(CART), .locality = {"r1", "z1"});
    WORKLOAD("region", AT("10.0.0.2"), MEMBER_OF(CART), .locality = {"r1", "z2"});
    WORKLOAD("namesake", AT("10.0.0.3"), MEMBER_OF(CART), .locality = {"r2", "z1"});
    struct service cart = {
        .hostname = "cart", VIP("10.96.0.1"), PORT(80, 80), .balancing = {PREFER(SCOPE_REGION, SCOPE_ZONE)}};
    put_service(mesh, cart);
    assert_routes("10.96.0.1:80", "tcp 10.0.0.1:80; tcp 10.0.0.2:80; tcp 10.0.0.3:80");

    cart.balancing.mode = BALANCING_FAILOVER;
    put_service(mesh, cart);
    const struct workload *failed[] = {mesh_workload(mesh, "zone"), mesh_workload(mesh, "region"),
                                       mesh_workload(mesh, "namesake")};
    const char *expected[] = {"tcp 10.0.0.1:80", "tcp 10.0.0.2:80", "tcp 10.0.0.3:80",
                              route_refusal_text(ROUTE_ALREADY_TRIED)};
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    for (request.avoid = failed; request.avoid_count < ARRAY_LEN(expected); request.avoid_count++)
        assert_routes_for(mesh, request, expected[request.avoid_count]);

    cart.balancing.mode = BALANCING_STRICT;
    put_service(mesh, cart);
    assert_routes("10.96.0.1:80", "tcp 10.0.0.1:80");
    mesh_remove_address(mesh, "zone");
    assert_refuses("10.96.0.1:80", ROUTE_NO_ENDPOINT);
}

TEST(test_a_lone_destination_is_not_tried_twice)
{
    MESH_WITH_CLIENT;
    const struct workload *failed[] = {POD("a", AT("10.0.0.1")), NULL};
    static const char *const destinations[] = {"10.0.0.1:80", "192.0.2.1:80"};
    for (size_t i = 0; i < ARRAY_LEN(destinations); i++) {
        struct route_request request = request_from(mesh, "client", destinations[i]);
        request.avoid = &failed[i];
        request.avoid_count = 1;
        assert_int_equal(route_outbound(mesh, &request).refusal, ROUTE_ALREADY_TRIED);
    }
}

TEST(test_service_waypoints)
{
    MESH_WITH_CLIENT;
    POD("a", AT("10.0.0.1"), MEMBER_OF(CART));
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 80), .waypoint = GATEWAY(BY_NAME("way")));
    assert_refuses("10.96.0.1:80", ROUTE_WAYPOINT_UNKNOWN);
    SERVICE("way", VIP("10.96.0.2"), PORT(15008, 15008));
    assert_refuses("10.96.0.1:80", ROUTE_WAYPOINT_UNAVAILABLE);
    WORKLOAD("envoy", IPS(ip("fd00::2"), ip("10.0.0.2")), MEMBER_OF("shop/way"));
    assert_routes("10.96.0.1:99", "hbone 10.0.0.2:15008 10.96.0.1:99");
    assert_routes("10.0.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:80");
    struct route_request outsider = request_from(mesh, "client", "10.96.0.1:80");
    outsider.from_waypoint = true;
    assert_routes_for(mesh, outsider, "hbone 10.0.0.1:15008 10.0.0.1:80");

    SERVICE("cart", VIP("fd96::1"), .waypoint = GATEWAY(BY_IP("10.96.0.2")));
    assert_routes("[fd96::1]:80", "hbone 10.0.0.2:15008 [fd96::1]:80");

    SERVICE("way", VIP("10.96.0.2"), PORT(80, 80));
    assert_refuses("[fd96::1]:80", ROUTE_WAYPOINT_UNAVAILABLE);
    POD("sandwich", AT("10.0.0.3"), MEMBER_OF("shop/way"), .application_tunnel = {true, true, 15088});
    assert_routes("[fd96::1]:80", "hbone 10.0.0.3:15008 [fd96::1]:80");
}

TEST(test_weighted_waypoints)
{
    MESH_WITH_CLIENT;
    const struct workload *first = POD("w1", AT("10.0.0.1"));
    POD("w2", AT("10.0.0.2"));
    POD("w3", AT("10.0.0.3"));
    SERVICE("cart", VIP("10.96.0.1"), .waypoint = GATEWAY(BY_IP("10.0.0.3")),
            WEIGHTED({BY_IP("10.0.0.1"), 90}, {BY_IP("10.0.0.3"), 0}, {BY_IP("10.0.0.2"), 10}));
    assert_routes("10.96.0.1:80", "hbone 10.0.0.1:15008 10.96.0.1:80; hbone 10.0.0.2:15008 10.96.0.1:80");
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    unsigned count = 0;
    for (request.random = 0; request.random < 2000; request.random++)
        count += route_outbound(mesh, &request).workload == first;
    assert_in_range(count, 1740, 1860);
    request.avoid = &first;
    request.avoid_count = 1;
    assert_routes_for(mesh, request, "hbone 10.0.0.2:15008 10.96.0.1:80");

    SERVICE("cart", VIP("10.96.0.1"), .waypoint = GATEWAY(BY_IP("10.0.0.3")), WEIGHTED({BY_IP("10.0.0.1"), 0}));
    assert_routes("10.96.0.1:80", "hbone 10.0.0.3:15008 10.96.0.1:80");
}

TEST(test_workload_waypoints)
{
    MESH_WITH_CLIENT;
    POD("a", AT("10.0.0.1"), MEMBER_OF(CART), .waypoint = GATEWAY(BY_NAME("way")));
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 80));
    SERVICE("way", PORT(15008, 15008));
    POD("envoy", AT("10.0.0.2"), MEMBER_OF("shop/way"));
    assert_routes("10.0.0.1:80", "hbone 10.0.0.2:15008 10.0.0.1:80");
    assert_routes("10.96.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:80");
    assert_routes_for(mesh, request_from(mesh, "envoy", "10.0.0.1:80"), "hbone 10.0.0.1:15008 10.0.0.1:80");
    POD("envoy", AT("10.0.0.2"), MEMBER_OF("shop/way"), .network = "far");
    assert_refuses("10.0.0.1:80", ROUTE_REMOTE_WORKLOAD);
}

TEST(test_an_address_of_both_a_workload_and_a_service)
{
    MESH_WITH_CLIENT;
    POD("a", AT("10.0.0.1"), MEMBER_OF(CART));
    POD("envoy", AT("10.0.0.2"));
    SERVICE("everything", VIP("10.0.0.0/8"), PORT(80, 80), .balancing.mode = BALANCING_PASSTHROUGH);
    assert_routes("10.0.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:80");
    SERVICE("cart", VIP("10.0.0.1"), PORT(80, 8080));
    assert_routes("10.0.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:8080");
    assert_routes("10.0.0.1:22", "hbone 10.0.0.1:15008 10.0.0.1:22");
    SERVICE("cart", VIP("10.0.0.1"), PORT(80, 80), .waypoint = GATEWAY(BY_IP("10.0.0.2")));
    assert_routes("10.0.0.1:80", "hbone 10.0.0.2:15008 10.0.0.1:80");
    assert_routes_for(mesh, request_from(mesh, "envoy", "10.0.0.1:80"), "hbone 10.0.0.1:15008 10.0.0.1:80");
}

TEST(test_other_networks)
{
    MESH_WITH_CLIENT;
    const struct gateway gateway = {.network = "far", .ip = ip("192.0.2.1"), .hbone_port = 15009};
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 8080), ALT_NAMES("spiffe://td/ns/shop/sa/cart"),
            .balancing = {BALANCING_FAILOVER, PREFER(SCOPE_NETWORK, SCOPE_REGION, SCOPE_ZONE)});
    POD("cut-off", AT("10.0.0.1"), MEMBER_OF(CART), .network = "island");
    assert_refuses("10.96.0.1:80", ROUTE_NO_GATEWAY);
    POD("remote", MEMBER_OF(CART), .network = "far", .network_gateway = &gateway, .locality = {"r1", "z1"});
    assert_refuses("10.96.0.1:80", ROUTE_NO_GATEWAY);
    WORKLOAD("gateway", AT("192.0.2.1"), .network = "far");
    assert_routes("10.96.0.1:80", "double 192.0.2.1:15009 cart:80");

    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    struct route route = route_outbound(mesh, &request);
    AUTO_BUFFER struct buffer names = {0};
    server_identities_describe(&route.server, &names);
    buffer_add_text(&names, " then ");
    server_identities_describe(&route.inner, &names);
    assert_string_equal(buffer_text(&names),
                        "spiffe://cluster.local/ns/shop/sa/gateway then spiffe://td/ns/shop/sa/cart");

    /* With none on the client's network, region and zone still rank the rest. */
    POD("other-zone", MEMBER_OF(CART), .network = "far", .network_gateway = &gateway, .locality = {"r1", "z2"});
    POD("other-region", MEMBER_OF(CART), .network = "far", .network_gateway = &gateway, .locality = {"r2", "z1"});
    static const char *const nearest[] = {"remote", "other-zone"};
    for (size_t i = 0; i < ARRAY_LEN(nearest); i++) {
        for (request.random = 0; request.random < 50; request.random++)
            assert_string_equal(route_outbound(mesh, &request).remote->name, nearest[i]);
        mesh_remove_address(mesh, nearest[i]);
    }

    POD("remote", MEMBER_OF(CART), .network = "far", .network_gateway = &gateway, .locality = {"r1", "z1"});
    WORKLOAD("local", AT("10.0.0.2"), MEMBER_OF(CART), .locality = {"r9", "z9"});
    assert_routes("10.96.0.1:80", "tcp 10.0.0.2:8080");
}

TEST(test_server_identities)
{
    NEW_MESH;
    struct server_identities expected = {POD("a"), SERVICE("cart", ALT_NAMES("cart.example", "spiffe://td/ns/n/sa/b"))};
    static const struct {
        const char *uri;
        bool accepted;
    } cases[] = {
        {"spiffe://cluster.local/ns/shop/sa/a", true},
        {"spiffe://td/ns/n/sa/b", true},
        {"spiffe://cluster.local/ns/shop/sa/b", false},
        {"spiffe://cluster.local/ns/n/sa/a", false},
        {"spiffe://td/ns/shop/sa/a", false},
        {"spiffe://other/ns/n/sa/b", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct spiffe_id id;
        assert_true(spiffe_parse(slice_of_text(cases[i].uri), &id));
        if (server_identities_accept(&expected, &id) != cases[i].accepted)
            fail_msg("%s", cases[i].uri);
        assert_false(server_identities_accept(&(struct server_identities){0}, &id));
    }
}

TEST(test_a_client_outside_the_mesh_knows_only_services)
{
    MESH_WITH_CLIENT;
    SERVICE("cart.shop.svc.cluster.local", .name = "cart", VIP("10.96.0.1"), PORT(80, 80));
    SERVICE("api.example.com", .name = "api", VIP("240.240.0.1"), PORT(80, 80));
    WORKLOAD("a", AT("10.0.0.1"),
             MEMBERSHIPS({.service_key = "shop/cart.shop.svc.cluster.local"}, {.service_key = "shop/api.example.com"}));
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    request.uncaptured = true;
    assert_routes_for(mesh, request, "tcp 10.0.0.1:80");
    request.destination = ip_and_port("240.240.0.1:80");
    assert_routes_for(mesh, request, "tcp 240.240.0.1:80");
}

TEST(test_registry_only)
{
    static const struct {
        const char *destination;
        bool is_registered;
    } cases[] = {
        {"10.0.0.1:22", true},   {"10.0.0.2:22", true},       {"10.0.0.3:80", true},     {"10.0.0.3:22", false},
        {"10.0.0.4:80", true},   {"10.0.0.4:22", false},      {"192.0.2.1:443", true},   {"192.0.2.1:25", true},
        {"192.0.2.1:22", false}, {"192.0.3.1:443", false},    {"198.51.100.1:22", true}, {"203.0.113.1:22", false},
        {"10.96.0.1:80", true},  {"[2001:db8::1]:80", false},
    };
    NEW_MESH;
    POD("client", AT("10.0.0.100"), .outbound = OUTBOUND_REGISTRY_ONLY);
    POD("audited", AT("10.0.0.101"), .outbound = OUTBOUND_AUDIT);
    POD("meshed", AT("10.0.0.1"));
    WORKLOAD("plain", AT("10.0.0.2"), .uid = "Kubernetes//Pod/shop/plain");
    WORKLOAD("on-host", AT("10.0.0.3"), .host_network = true, MEMBER_OF(CART));
    WORKLOAD("entry", AT("10.0.0.4"), MEMBER_OF(CART));
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 80));
    SERVICE("web", VIP("192.0.2.0/24"), PORT(443, 443), .balancing.mode = BALANCING_PASSTHROUGH);
    SERVICE("mail", VIP("192.0.2.0/24"), PORT(25, 25), .balancing.mode = BALANCING_PASSTHROUGH);
    SERVICE("any-port", VIP("198.51.100.1"), .balancing.mode = BALANCING_PASSTHROUGH);
    SERVICE("hidden", VIP("203.0.113.1"), .namespace = "bank", .namespace_only = true,
            .balancing.mode = BALANCING_PASSTHROUGH);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct route_request request = request_from(mesh, "client", cases[i].destination);
        struct route enforced = route_outbound(mesh, &request);
        request = request_from(mesh, "audited", cases[i].destination);
        struct route audited = route_outbound(mesh, &request);
        if (enforced.refusal != (cases[i].is_registered ? ROUTE_NOT_REFUSED : ROUTE_UNREGISTERED) || enforced.audited ||
            audited.refusal || audited.audited == cases[i].is_registered)
            fail_msg("%s: %s", cases[i].destination, route_refusal_text(enforced.refusal));
    }
}

enum { STICKY_CLIENTS = 1200 };

/* The last byte of the address that each of many clients is sent to. */
static void find_choices(const struct mesh_index *mesh, const struct workload *failed, uint8_t choices[STICKY_CLIENTS])
{
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    request.avoid = &failed;
    request.avoid_count = failed != NULL;
    for (size_t i = 0; i < STICKY_CLIENTS; i++) {
        store_be(request.client_ip.bytes + 2, 2, 0x1000 + i);
        request.random = random_u64();
        choices[i] = route_outbound(mesh, &request).next_hop.ip.bytes[3];
    }
}

TEST(test_affinity_moves_only_the_clients_that_it_must)
{
    MESH_WITH_CLIENT;
    SERVICE("cart", VIP("10.96.0.1"), PORT(80, 80), .client_affinity = true);
    const struct workload *first = WORKLOAD("a", AT("10.0.0.1"), MEMBER_OF(CART));
    WORKLOAD("b", AT("10.0.0.2"), MEMBER_OF(CART));
    WORKLOAD("heavy", AT("10.0.0.3"), MEMBER_OF(CART), WEIGHT(4));
    uint8_t before[STICKY_CLIENTS], retried[STICKY_CLIENTS], grown[STICKY_CLIENTS], shrunk[STICKY_CLIENTS];
    find_choices(mesh, NULL, before);
    find_choices(mesh, first, retried);
    WORKLOAD("new", AT("10.0.0.4"), MEMBER_OF(CART));
    find_choices(mesh, NULL, grown);
    mesh_remove_address(mesh, "new");
    mesh_remove_address(mesh, "a");
    find_choices(mesh, NULL, shrunk);

    size_t counts[4] = {0};
    for (size_t i = 0; i < STICKY_CLIENTS; i++) {
        counts[before[i]]++;
        assert_true(grown[i] == before[i] || grown[i] == 4);
        assert_true(before[i] == 1 ? shrunk[i] != 1 : shrunk[i] == before[i]);
        assert_int_equal(retried[i], shrunk[i]);
    }
    assert_in_range(counts[1], 150, 250);
    assert_in_range(counts[3], 730, 870);
    /* Proxies of different releases must agree. */
    assert_memory_equal(before, "\2\2\3\2\3\3\1\3\3\3\3\3", 12);
    AUTO_VECTOR struct route_list all = {0};
    struct route_request request = request_from(mesh, "client", "10.96.0.1:80");
    route_outbound_all(mesh, &request, &all);
    assert_int_equal(all.len, 1);
    assert_ptr_equal(all.items[0].workload, route_outbound(mesh, &request).workload);
}

TEST(test_an_entry_takes_no_pod_of_another_namespace)
{
    MESH_WITH_CLIENT;
    POD("db", AT("10.0.0.1"), .namespace = "bank", .uid = "Kubernetes//Pod/bank/db");
    WORKLOAD("elsewhere", AT("192.0.2.1"), MEMBERSHIPS({.service_key = "aaa/x"}, {.service_key = "bank/x"}));
    SERVICE("x", VIP("10.0.0.1"), PORT(80, 80), .namespace = "aaa");
    assert_routes("10.0.0.1:80", "hbone 10.0.0.1:15008 10.0.0.1:80");
    SERVICE("x", VIP("10.0.0.1"), PORT(80, 81), .namespace = "bank");
    assert_routes("10.0.0.1:80", "tcp 192.0.2.1:81");
}

TEST(test_a_range_keeps_its_waypoint)
{
    MESH_WITH_CLIENT;
    POD("envoy", AT("10.0.0.2"));
    SERVICE("egress", VIP("203.0.0.0/16"), PORT(443, 443), .balancing.mode = BALANCING_PASSTHROUGH,
            .waypoint = GATEWAY(BY_IP("10.0.0.2")));
    SERVICE("near", VIP("203.0.113.0/24"), PORT(80, 80), .balancing.mode = BALANCING_PASSTHROUGH);
    SERVICE("one", VIP("203.0.113.2"), PORT(80, 80), .balancing.mode = BALANCING_PASSTHROUGH);
    assert_routes("203.0.113.1:80", "tcp 203.0.113.1:80");
    assert_routes("203.0.113.1:443", "hbone 10.0.0.2:15008 203.0.113.1:443");
    assert_routes("203.0.113.2:443", "hbone 10.0.0.2:15008 203.0.113.2:443");
    SERVICE("cart", VIP("203.0.113.3"), PORT(80, 80));
    assert_refuses("203.0.113.3:443", ROUTE_NO_SUCH_PORT);

    WORKLOAD("vm", AT("203.0.113.7"));
    assert_routes("203.0.113.7:443", "hbone 10.0.0.2:15008 203.0.113.7:443");
    assert_routes_for(mesh, request_from(mesh, "envoy", "203.0.113.7:443"), "tcp 203.0.113.7:443");
    POD("meshed", AT("203.0.113.8"));
    assert_routes("203.0.113.8:443", "hbone 203.0.113.8:15008 203.0.113.8:443");
    WORKLOAD("plain", AT("203.0.113.9"), .uid = "Kubernetes//Pod/shop/plain");
    assert_routes("203.0.113.9:443", "tcp 203.0.113.9:443");
}

#define PASSES .balancing.mode = BALANCING_PASSTHROUGH
#define BY_EGRESS "hbone 10.0.0.2:15008 203.0.113.7:443"

static struct mesh_index *mesh_with_egress(struct service egress)
{
    struct mesh_index *mesh = mesh_with_client();
    POD("envoy", AT("10.0.0.2"), .uid = "Kubernetes//Pod/infra/envoy", .namespace = "infra");
    egress.hostname = "egress";
    egress.namespace = "infra";
    egress.balancing.mode = BALANCING_PASSTHROUGH;
    egress.waypoint = GATEWAY(BY_IP("10.0.0.2"));
    put_service(mesh, egress);
    return mesh;
}

TEST(test_only_its_owner_or_the_client_lifts_a_waypoint)
{
    const struct service guarded[] = {
        {VIP("203.0.113.0/24"), PORT(443, 443)}, {VIP("0.0.0.0/0")}, {VIP("203.0.113.7")}};
    const struct service rivals[] = {
        {.hostname = "narrower", VIP("203.0.113.4/30"), PORT(443, 443), PASSES},
        {.hostname = "as-wide", VIP("203.0.113.0/24"), PASSES, .canonical = true},
        {.hostname = "exact", VIP("203.0.113.7"), PASSES},
        {.hostname = "static", VIP("203.0.113.7"), PORT(443, 443)},
        {.hostname = "other-port", VIP("203.0.113.7"), PORT(80, 80)},
        {.hostname = "x.aaa.svc.cluster.local", .name = "x", VIP("203.0.113.7"), PORT(443, 443), .canonical = true},
    };
    for (size_t i = 0; i < ARRAY_LEN(guarded); i++) {
        AUTO(mesh_index_free) struct mesh_index *mesh = mesh_with_egress(guarded[i]);
        for (size_t j = 0; j < ARRAY_LEN(rivals); j++) {
            struct service rival = rivals[j];
            rival.namespace = "aaa";
            AUTO_FREE char *key = xstrdup(put_service(mesh, rival)->key);
            assert_routes("203.0.113.7:443", BY_EGRESS);
            mesh_remove_address(mesh, key);
        }
        POD("vm", AT("203.0.113.7"), .namespace = "aaa");
        assert_routes("203.0.113.7:443", BY_EGRESS);
        POD("vm", AT("203.0.113.7"), .namespace = "aaa", .waypoint = GATEWAY(BY_IP("10.0.0.3")));
        assert_routes("203.0.113.7:443", BY_EGRESS);
    }
    for (const char *const *namespace = (const char *const[]){"infra", "shop", NULL}; *namespace; namespace ++) {
        AUTO(mesh_index_free) struct mesh_index *mesh = mesh_with_egress(guarded[0]);
        SERVICE("exception", VIP("203.0.113.4/30"), PASSES, .namespace = *namespace);
        assert_routes("203.0.113.7:443", "tcp 203.0.113.7:443");
        POD("vm", AT("203.0.113.9"), .namespace = *namespace);
        assert_routes("203.0.113.9:443", "hbone 203.0.113.9:15008 203.0.113.9:443");
    }
}

TEST(test_a_range_with_a_waypoint_leaves_alone_what_it_cannot_mean)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_with_egress((struct service){VIP("0.0.0.0/0"), PORT(80, 80)});
    WORKLOAD("a", AT("192.0.2.1"),
             MEMBERSHIPS({.service_key = "bank/db.bank.svc.cluster.local"}, {.service_key = "bank/api"}));
    SERVICE("db.bank.svc.cluster.local", .name = "db", .namespace = "bank", VIP("10.96.0.1"), PORT(80, 81),
            .ip_families = IP_FAMILIES_V4);
    SERVICE("aaa.example", .namespace = "aaa", VIP("10.96.0.1"), PORT(80, 80), .canonical = true);
    SERVICE("api", .namespace = "bank", VIP("240.240.0.1"), PORT(80, 82));
    SERVICE("mail", .namespace = "bank", VIP("198.51.100.1"), PORT(25, 25), PASSES);
    assert_routes("10.96.0.1:80", "tcp 192.0.2.1:81");
    assert_routes("240.240.0.1:80", "tcp 192.0.2.1:82");
    assert_routes("198.51.100.1:25", "tcp 198.51.100.1:25");

    /* Nor does a WorkloadEntry draw such addresses to its own waypoint. */
    POD("vm", AT("10.96.0.1"), .namespace = "aaa", .waypoint = GATEWAY(BY_IP("10.0.0.2")));
    assert_routes("10.96.0.1:80", "tcp 192.0.2.1:81");
    POD("vm", AT("240.240.0.1"), .namespace = "aaa", .waypoint = GATEWAY(BY_IP("10.0.0.2")));
    assert_routes("240.240.0.1:80", "tcp 192.0.2.1:82");
    assert_routes_for(mesh, request_from(mesh, "Kubernetes//Pod/infra/envoy", "203.0.113.7:80"), "tcp 203.0.113.7:80");
}

TEST(test_another_namespace_takes_no_waypoint_from_a_workload)
{
    MESH_WITH_CLIENT;
    POD("envoy", AT("10.0.0.2"), .uid = "Kubernetes//Pod/infra/envoy", .namespace = "infra");
    WORKLOAD("vm", AT("203.0.113.7"), .namespace = "infra", .waypoint = GATEWAY(BY_IP("10.0.0.2")));
    POD("double", AT("203.0.113.7"), .namespace = "aaa", MEMBER_OF("aaa/x"));
    assert_routes("203.0.113.7:443", BY_EGRESS);
    SERVICE("x", VIP("203.0.113.7"), PORT(443, 443), .namespace = "aaa");
    assert_routes("203.0.113.7:443", BY_EGRESS);
    SERVICE("x", VIP("10.0.0.2"), PORT(15008, 15008), .namespace = "aaa");
    assert_routes("203.0.113.7:443", BY_EGRESS);
}

TEST(test_an_endpoint_with_a_tunnel_is_registered_only_by_its_entry)
{
    NEW_MESH;
    POD("client", AT("10.0.0.100"), .outbound = OUTBOUND_REGISTRY_ONLY);
    POD("x", AT("203.0.113.5"), MEMBER_OF("aaa/x"),
        .uid = "Kubernetes/networking.istio.io/ServiceEntry/aaa/x/203.0.113.5");
    SERVICE("x", PORT(80, 80), .namespace = "aaa", .namespace_only = true);
    assert_refuses("203.0.113.5:80", ROUTE_UNREGISTERED);
    SERVICE("x", PORT(80, 80), .namespace = "aaa");
    assert_routes("203.0.113.5:80", "hbone 203.0.113.5:15008 203.0.113.5:80");
    assert_refuses("203.0.113.5:22", ROUTE_UNREGISTERED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_by_address),
        cmocka_unit_test(test_a_proxy_with_no_network_takes_the_clients),
        cmocka_unit_test(test_endpoints),
        cmocka_unit_test(test_families),
        cmocka_unit_test(test_an_endpoint_by_host_name),
        cmocka_unit_test(test_draws_follow_capacity),
        cmocka_unit_test(test_locality),
        cmocka_unit_test(test_a_lone_destination_is_not_tried_twice),
        cmocka_unit_test(test_service_waypoints),
        cmocka_unit_test(test_weighted_waypoints),
        cmocka_unit_test(test_workload_waypoints),
        cmocka_unit_test(test_an_address_of_both_a_workload_and_a_service),
        cmocka_unit_test(test_other_networks),
        cmocka_unit_test(test_server_identities),
        cmocka_unit_test(test_a_client_outside_the_mesh_knows_only_services),
        cmocka_unit_test(test_registry_only),
        cmocka_unit_test(test_affinity_moves_only_the_clients_that_it_must),
        cmocka_unit_test(test_an_entry_takes_no_pod_of_another_namespace),
        cmocka_unit_test(test_a_range_keeps_its_waypoint),
        cmocka_unit_test(test_only_its_owner_or_the_client_lifts_a_waypoint),
        cmocka_unit_test(test_a_range_with_a_waypoint_leaves_alone_what_it_cannot_mean),
        cmocka_unit_test(test_another_namespace_takes_no_waypoint_from_a_workload),
        cmocka_unit_test(test_an_endpoint_with_a_tunnel_is_registered_only_by_its_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
