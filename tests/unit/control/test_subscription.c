#include "../unit.h"

#include "base/random.h"
#include "base/text.h"
#include "control/xds/pages.h"
#include "control/xds/subscription.h"
#include "mesh/codec.h"

#include <stdio.h>

enum { NAME_COUNT = 12, CLIENT_COUNT = 4 };

static char *const names[NAME_COUNT] = {
    (char[]){"a"}, (char[]){"b"}, (char[]){"c"}, (char[]){"d"}, (char[]){"e"}, (char[]){"f"},
    (char[]){"g"}, (char[]){"h"}, (char[]){"i"}, (char[]){"j"}, (char[]){"k"}, (char[]){"l"},
};

struct client {
    struct subscription subscription;
    char versions[NAME_COUNT][17]; /* Empty if it lacks the resource. */
};

/* Joins the pieces and applies them as a proxy would. Returns the number of resources, and frees the delta. */
static size_t apply(struct client *client, struct delta *delta)
{
    AUTO_BUFFER struct buffer bytes = {0};
    VECTOR_FOR_EACH (piece, &delta->changed)
        buffer_add(&bytes, blob_slice(*piece));
    VECTOR_FOR_EACH (piece, &delta->removed)
        buffer_add(&bytes, blob_slice(*piece));
    size_t counted = delta->changed_count;
    delta_done(delta);
    Xds__DeltaResponse *response = xds__delta_response__unpack(NULL, bytes.len, (const uint8_t *)buffer_text(&bytes));
    size_t count = response->n_resources;
    assert_int_equal(count, counted);
    for (size_t i = 0; i < count; i++)
        snprintf(client->versions[response->resources[i]->name[0] - 'a'], 17, "%s", response->resources[i]->version);
    for (size_t i = 0; i < response->n_removed; i++) {
        if (response->removed[i][0] != '/') /* An address. */
            client->versions[response->removed[i][0] - 'a'][0] = '\0';
    }
    xds__delta_response__free_unpacked(response, NULL);
    return count;
}

static const char *version_of(const struct catalog *catalog, size_t index)
{
    const struct resource *resource = catalog_find(catalog, names[index]);
    return resource ? resource->version : "";
}

static void reconnect(struct client *client, struct catalog *catalog)
{
    Xds__HeldVersion held[NAME_COUNT], *pointers[NAME_COUNT];
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.held_versions = pointers;
    size_t outdated = 0;
    for (size_t i = 0; i < NAME_COUNT; i++) {
        held[i] = (Xds__HeldVersion){.name = names[i], .version = client->versions[i]};
        if (client->versions[i][0])
            pointers[request.n_held_versions++] = &held[i];
        outdated += version_of(catalog, i)[0] && !text_equal(version_of(catalog, i), client->versions[i]);
    }
    subscription_done(&client->subscription);
    client->subscription = (struct subscription){.catalog = catalog};
    struct delta delta = {0};
    assert_ok(subscription_request(&client->subscription, &request, "", &delta));
    assert_true(delta.is_first);
    assert_int_equal(apply(client, &delta), outdated);
}

static void prune(struct catalog *catalog, const struct client *clients)
{
    uint64_t slowest = UINT64_MAX;
    for (size_t i = 0; i < CLIENT_COUNT; i++)
        slowest = clients[i].subscription.sequence < slowest ? clients[i].subscription.sequence : slowest;
    catalog_prune(catalog, slowest);
}

TEST(test_clients_at_any_pace_end_up_with_the_catalog)
{
    random_seed(1);
    struct catalog catalog;
    catalog_init(&catalog, MESH_POLICY_TYPE_URL);
    struct client clients[CLIENT_COUNT] = {0};
    for (size_t i = 0; i < CLIENT_COUNT; i++)
        reconnect(&clients[i], &catalog);
    for (int step = 0; step < 5000; step++) {
        const char *name = names[random_below(NAME_COUNT)];
        uint64_t content = random_below(4);
        if (content == 0)
            catalog_remove(&catalog, name);
        else
            catalog_put(&catalog, name, slice_of(&content, sizeof(content)));
        prune(&catalog, clients);

        size_t index = random_below(CLIENT_COUNT);
        if (random_below(1 + 5 * index) > 0)
            continue;
        struct delta delta = {0};
        uint64_t luck = random_below(10);
        if (luck == 0) /* It has restarted. */
            memset(clients[index].versions, 0, sizeof(clients[index].versions));
        if (luck <= 1)
            reconnect(&clients[index], &catalog);
        subscription_catch_up(&clients[index].subscription, &delta);
        assert_in_range(apply(&clients[index], &delta), 0, catalog.live_count);
        for (size_t i = 0; i < NAME_COUNT; i++)
            assert_string_equal(clients[index].versions[i], version_of(&catalog, i));
    }
    catalog_prune(&catalog, UINT64_MAX);
    assert_int_equal(catalog.by_name.len, catalog.live_count);
    for (size_t i = 0; i < CLIENT_COUNT; i++)
        subscription_done(&clients[i].subscription);
    catalog_done(&catalog);
}

TEST(test_all_clients_share_one_encoding)
{
    struct catalog catalog;
    catalog_init(&catalog, MESH_POLICY_TYPE_URL);
    catalog_put(&catalog, "a", SLICE_LITERAL("old"));
    struct client clients[2] = {0};
    reconnect(&clients[0], &catalog);
    reconnect(&clients[1], &catalog);
    catalog_put(&catalog, "b", SLICE_LITERAL("first"));
    catalog_put(&catalog, "b", SLICE_LITERAL("second"));
    for (size_t i = 0; i < ARRAY_LEN(clients); i++) {
        struct delta delta = {0};
        subscription_catch_up(&clients[i].subscription, &delta);
        assert_int_equal(delta.changed.len, 1);
        assert_ptr_equal(delta.changed.items[0], catalog_find(&catalog, "b")->encoding);
        delta_done(&delta);
        subscription_done(&clients[i].subscription);
    }
    catalog_done(&catalog);
}

static struct delta ask_for_everything(struct catalog *catalog)
{
    struct subscription subscription = {.catalog = catalog};
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.subscribe = (char *[]){(char[]){"*"}, (char[]){"0"}}; /* The second must not come twice. */
    request.n_subscribe = 2;
    struct delta delta = {0};
    assert_ok(subscription_request(&subscription, &request, "", &delta));
    assert_int_equal(delta.changed_count, catalog->live_count);
    subscription_done(&subscription);
    return delta;
}

TEST(test_new_clients_share_the_pages_that_no_change_has_touched)
{
    struct catalog catalog;
    catalog_init(&catalog, MESH_POLICY_TYPE_URL);
    for (int i = 0; i < 3 * PAGE_MAX_RESOURCES; i++) {
        AUTO_FREE char *name = xasprintf("%d", i);
        catalog_put(&catalog, name, SLICE_LITERAL("old"));
    }
    struct delta before = ask_for_everything(&catalog);
    assert_int_equal(before.changed.len, 3);
    catalog_put(&catalog, "100", SLICE_LITERAL("new"));
    assert_true(pages_discard_idle(&catalog));
    struct delta after = ask_for_everything(&catalog);
    assert_int_equal(after.changed.len, 4);
    assert_ptr_equal(after.changed.items[0], before.changed.items[0]);
    assert_ptr_not_equal(after.changed.items[1], before.changed.items[1]);
    assert_ptr_equal(after.changed.items[2], before.changed.items[2]);
    delta_done(&before);
    delta_done(&after);
    assert_false(pages_discard_idle(&catalog));
    catalog_done(&catalog);
}

static void put_workload(struct catalog *catalog, const char *uid, const char *ip, const char *service_key)
{
    struct ip_addr address;
    assert_true(ip_addr_parse(slice_of_text(ip), &address));
    const struct membership membership = {.service_key = service_key};
    const struct workload draft = {.uid = uid,
                                   .addresses = &address,
                                   .address_count = 1,
                                   .services = &membership,
                                   .service_count = service_key ? 1 : 0};
    AUTO_BUFFER struct buffer content = {0};
    workload_encode(&draft, &content);
    catalog_put(catalog, uid, buffer_slice(&content));
}

static size_t ask(struct client *client, const char *subscribe, const char *unsubscribe)
{
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.subscribe = (char *[]){(char *)subscribe};
    request.unsubscribe = (char *[]){(char *)unsubscribe};
    request.n_subscribe = subscribe != NULL;
    request.n_unsubscribe = unsubscribe != NULL;
    struct delta delta = {0};
    assert_ok(subscription_request(&client->subscription, &request, "node", &delta));
    return apply(client, &delta);
}

TEST(test_on_demand_follows_what_was_sent_until_it_is_unsubscribed)
{
    struct catalog catalog;
    catalog_init(&catalog, MESH_ADDRESS_TYPE_URL);
    put_workload(&catalog, "a", "10.0.0.1", "ns/host");
    put_workload(&catalog, "b", "10.0.0.1", NULL);
    put_workload(&catalog, "c", "10.0.0.3", "ns/host");
    struct client client = {.subscription.catalog = &catalog};
    assert_int_equal(ask(&client, "*", "*"), 0);
    assert_int_equal(ask(&client, "/10.0.0.1", NULL), 2);

    put_workload(&catalog, "a", "10.0.0.2", NULL);
    put_workload(&catalog, "c", "10.0.0.4", NULL);
    assert_int_equal(ask(&client, NULL, "a"), 1);
    assert_string_equal(client.versions[0], version_of(&catalog, 0));

    put_workload(&catalog, "a", "10.0.0.5", NULL);
    catalog_remove(&catalog, "b");
    assert_int_equal(ask(&client, NULL, NULL), 0);
    assert_string_equal(client.versions[1], "");
    assert_int_equal(client.subscription.names.len, 1);
    subscription_done(&client.subscription);
    catalog_done(&catalog);
}

TEST(test_a_client_may_ask_for_only_so_many_names)
{
    struct catalog catalog;
    catalog_init(&catalog, MESH_ADDRESS_TYPE_URL);
    struct subscription subscription = {.catalog = &catalog};
    char name[16];
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.subscribe = (char *[]){name};
    request.n_subscribe = 1;
    for (int count = 1; count <= SUBSCRIPTION_MAX_NAMES + 1; count++) {
        struct delta delta = {0};
        snprintf(name, sizeof(name), "%d", count);
        if (count <= SUBSCRIPTION_MAX_NAMES)
            assert_ok(subscription_request(&subscription, &request, "", &delta));
        else
            assert_fails(subscription_request(&subscription, &request, "", &delta), "more than 200000 names");
        delta_done(&delta);
    }
    subscription_done(&subscription);
    catalog_done(&catalog);
}

static struct error *subscribe_to_long_name(struct subscription *subscription, int number, bool drops_the_last)
{
    AUTO_FREE char *name = xasprintf("%0960d", number), *last = xasprintf("%0960d", number - 1);
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.subscribe = &name;
    request.n_subscribe = 1;
    request.unsubscribe = &last;
    request.n_unsubscribe = drops_the_last;
    __attribute__((cleanup(delta_done))) struct delta delta = {0};
    return subscription_request(subscription, &request, "", &delta);
}

TEST(test_a_tenant_may_ask_for_fewer_bytes_than_a_node_proxy)
{
    enum { FITTING = 4096 }; /* Each counts as 1 KiB. */
    struct catalog catalog;
    catalog_init(&catalog, MESH_ADDRESS_TYPE_URL);
    struct subscription tenant = {&catalog, .is_tenants = true}, node = {&catalog, .is_tenants = false};
    for (int number = 0; number < FITTING; number++) {
        assert_ok(subscribe_to_long_name(&tenant, number, false));
        assert_ok(subscribe_to_long_name(&node, number, false));
    }
    assert_ok(subscribe_to_long_name(&node, FITTING, false));
    assert_ok(subscribe_to_long_name(&tenant, 0, false));
    assert_ok(subscribe_to_long_name(&tenant, FITTING, true));
    assert_fails(subscribe_to_long_name(&tenant, FITTING + 1, false), "more than 4 MiB");
    subscription_done(&tenant);
    subscription_done(&node);
    catalog_done(&catalog);
}

static void put_range(struct catalog *catalog, const char *name, const char *range)
{
    struct network_address address = {0};
    assert_true(ip_range_parse(slice_of_text(range), &address.range));
    AUTO_BUFFER struct buffer content = {0};
    service_encode(&(struct service){.hostname = name, .addresses = &address, .address_count = 1}, &content);
    catalog_put(catalog, name, buffer_slice(&content));
}

TEST(test_on_demand_sends_ranges_unasked_and_what_ztunnel_was_waiting_for)
{
    struct catalog catalog;
    catalog_init(&catalog, MESH_ADDRESS_TYPE_URL);
    put_range(&catalog, "a", "192.0.2.0/24");
    put_range(&catalog, "b", "192.0.2.1");
    put_range(&catalog, "c", "192.0.2.2");
    struct client client = {.subscription.catalog = &catalog};
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.subscribe = request.unsubscribe = (char *[]){(char *)"*"};
    request.held_versions = (Xds__HeldVersion *[]){&(Xds__HeldVersion){.name = (char *)"/192.0.2.2"}};
    request.n_subscribe = request.n_unsubscribe = request.n_held_versions = 1;
    struct delta delta = {0};
    assert_ok(subscription_request(&client.subscription, &request, "node", &delta));
    assert_int_equal(apply(&client, &delta), 2);
    assert_string_equal(client.versions[1], "");

    put_range(&catalog, "d", "2001:db8::/32");
    assert_int_equal(ask(&client, NULL, NULL), 1);
    subscription_done(&client.subscription);
    catalog_done(&catalog);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_clients_at_any_pace_end_up_with_the_catalog),
        cmocka_unit_test(test_all_clients_share_one_encoding),
        cmocka_unit_test(test_new_clients_share_the_pages_that_no_change_has_touched),
        cmocka_unit_test(test_on_demand_follows_what_was_sent_until_it_is_unsubscribed),
        cmocka_unit_test(test_on_demand_sends_ranges_unasked_and_what_ztunnel_was_waiting_for),
        cmocka_unit_test(test_a_client_may_ask_for_only_so_many_names),
        cmocka_unit_test(test_a_tenant_may_ask_for_fewer_bytes_than_a_node_proxy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
