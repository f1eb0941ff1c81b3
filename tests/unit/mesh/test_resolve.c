#include "fixture.h"
#include "mesh/resolve.h"

#define LOCAL ".svc.cluster.local"

static struct name_query query_for(const struct mesh_index *mesh, const char *name, int family)
{
    return (struct name_query){slice_of_text(name), family,     mesh_workload(mesh, "client"),
                               "cluster.local",     "favoured", 1};
}

/* `expected` is "forward", or any alias and then the addresses, sorted. */
static void assert_answer(const struct mesh_index *mesh, const char *name, int family, const char *expected)
{
    struct name_query query = query_for(mesh, name, family);
    struct ip_addr addresses[8];
    struct name_answer answer = {0};
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text,
                    mesh_resolve(mesh, &query, addresses, ARRAY_LEN(addresses), &answer) ? answer.alias : "forward");
    AUTO_TEXT_LIST struct text_list sorted = {0};
    for (size_t i = 0; i < answer.address_count; i++)
        text_list_add(&sorted, slice_of_text(ip_addr_to_text(&addresses[i]).text));
    VECTOR_SORT(&sorted, text_compare_indirect);
    VECTOR_FOR_EACH (address, &sorted)
        buffer_printf(&text, "%s%s", text.len > 0 ? " " : "", *address);
    if (!text_equal(buffer_text(&text), expected))
        fail_msg("%s: got \"%s\", not \"%s\"", name, buffer_text(&text), expected);
}

TEST(test_names)
{
    NEW_MESH;
    POD("client", .hostname = "client.example");
    SERVICE("cart.shop" LOCAL, VIP("10.96.0.1"));
    SERVICE("vault.bank" LOCAL, VIP("10.96.0.2"), .namespace = "bank");
    SERVICE("secret.bank" LOCAL, VIP("10.96.0.3"), .namespace = "bank", .namespace_only = true);
    SERVICE("api.example", VIP("240.0.0.1"), .namespace = "bank");
    SERVICE("api.example", VIP("240.0.0.2"), .namespace = "favoured");
    SERVICE("*.wild.test", VIP("240.0.0.3"));
    SERVICE("*.deep.wild.test", VIP("240.0.0.4"));
    SERVICE("bare.example");
    POD("vm", AT("10.0.0.9"), MEMBER_OF("shop/bare.example"));
    SERVICE("range.example", VIP("192.0.2.0/24"));
    static const char *const cases[][2] = {
        {"cart", "10.96.0.1"},
        {"cart.shop", "10.96.0.1"},
        {"cart.shop.svc", "10.96.0.1"},
        {"CART.Shop" LOCAL ".", "10.96.0.1"},
        {"vault", "forward"},
        {"vault.bank", "10.96.0.2"},
        {"vault.bank.shop" LOCAL, "vault.bank 10.96.0.2"},
        {"cart.shop" LOCAL LOCAL, "cart.shop" LOCAL " 10.96.0.1"},
        {"api.example", "240.0.0.2"},
        {"api.example.cluster.local", "api.example 240.0.0.2"},
        {"a.b.wild.test", "240.0.0.3"},
        {"a.deep.wild.test", "240.0.0.4"},
        {"a.wild.test.shop" LOCAL, "240.0.0.3"},
        {"wild.test", "forward"},
        {"secret.bank", "forward"},
        {"bare.example", "forward"},
        {"range.example", "forward"},
        {"client.example", "forward"},
        {"cart-0.cart.shop" LOCAL, "forward"},
        {"", "forward"},
        {"..", "forward"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_answer(mesh, cases[i][0], AF_INET, cases[i][1]);
}

TEST(test_names_of_every_length)
{
    NEW_MESH;
    POD("client");
    SERVICE("*.test", VIP("240.0.0.1"));
    for (int len = 6; len < 300; len++) {
        AUTO_FREE char *name = xasprintf("%0*d.test", len - 5, 0);
        assert_answer(mesh, name, AF_INET, len <= RESOLVE_MAX_NAME_LEN ? "240.0.0.1" : "forward");
        name[len - 1] = 'x';
        assert_answer(mesh, name, AF_INET, "forward");
    }
}

TEST(test_addresses)
{
    NEW_MESH;
    POD("client");
    SERVICE("cart.shop" LOCAL, VIPS({"", range("10.96.0.1")}, {"", range("fd96::1")}, {"far", range("10.97.0.1")}));
    assert_answer(mesh, "cart", AF_INET, "10.96.0.1");
    assert_answer(mesh, "cart", AF_INET6, "fd96::1");

    POD("a", IPS(ip("10.0.0.1"), ip("fd00::1")), MEMBER_OF("shop/db.shop" LOCAL));
    POD("b", AT("10.0.0.2"), MEMBER_OF("shop/db.shop" LOCAL));
    POD("sick", AT("10.0.0.3"), MEMBER_OF("shop/db.shop" LOCAL), .unhealthy = true);
    SERVICE("db.shop" LOCAL);
    assert_answer(mesh, "db", AF_INET, "10.0.0.1 10.0.0.2");
    assert_answer(mesh, "db", AF_INET6, "fd00::1");
    SERVICE("db.shop" LOCAL, .ip_families = IP_FAMILIES_V4, .balancing.allow_unhealthy = true);
    assert_answer(mesh, "db", AF_INET, "10.0.0.1 10.0.0.2 10.0.0.3");
    assert_answer(mesh, "db", AF_INET6, "");
}

TEST(test_a_short_answer_is_a_fair_sample)
{
    enum { ENDPOINTS = 5, ROOM = 2, ROUNDS = 50000 };
    NEW_MESH;
    POD("client");
    SERVICE("db.shop" LOCAL);
    for (int i = 0; i < ENDPOINTS; i++) {
        AUTO_FREE char *address = xasprintf("10.0.0.%d", i);
        POD(address, AT(address), MEMBER_OF("shop/db.shop" LOCAL));
    }
    unsigned counts[ROOM][ENDPOINTS] = {0};
    struct name_query query = query_for(mesh, "db", AF_INET);
    for (query.random = 0; query.random < ROUNDS; query.random++) {
        struct ip_addr addresses[ROOM];
        struct name_answer answer;
        assert_true(mesh_resolve(mesh, &query, addresses, ROOM, &answer));
        assert_int_equal(answer.address_count, ROOM);
        assert_false(ip_addr_equal(&addresses[0], &addresses[1]));
        for (int place = 0; place < ROOM; place++)
            counts[place][addresses[place].bytes[3]]++;
    }
    for (int i = 0; i < ROOM * ENDPOINTS; i++)
        assert_in_range(counts[i / ENDPOINTS][i % ENDPOINTS], 9600, 10400);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names),
        cmocka_unit_test(test_names_of_every_length),
        cmocka_unit_test(test_addresses),
        cmocka_unit_test(test_a_short_answer_is_a_fair_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
