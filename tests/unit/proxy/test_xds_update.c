#include "base/message.h"
#include "proxy/feeds/xds_update.h"
#include "tests/unit/unit.h"

enum { MAX_ITEMS = 32 };

struct response {
    Xds__DeltaResponse message;
    Xds__Resource resources[MAX_ITEMS], *pointers[MAX_ITEMS];
    Xds__Any contents[MAX_ITEMS];
    struct buffer bytes[MAX_ITEMS];
    char *removed[1];
};

static void response_done(struct response *response)
{
    for (size_t i = 0; i < MAX_ITEMS; i++)
        buffer_done(&response->bytes[i]);
}
#define AUTO_RESPONSE __attribute__((cleanup(response_done)))

static void add_resource(struct response *response, const char *name, const char *version, const struct workload *draft)
{
    size_t i = response->message.n_resources++;
    struct buffer *bytes = &response->bytes[i];
    if (draft)
        workload_encode(draft, bytes);
    else
        buffer_add_text(bytes, "\x0a\x7f");
    xds__any__init(&response->contents[i]);
    response->contents[i].value = message_bytes(buffer_slice(bytes));
    xds__resource__init(&response->resources[i]);
    response->resources[i].name = (char *)name;
    response->resources[i].version = (char *)version;
    response->resources[i].resource = &response->contents[i];
    response->pointers[i] = &response->resources[i];
    response->message.resources = response->pointers;
}

/* With no node, the resource is damaged. */
static void add_workload(struct response *response, const char *uid, const char *version, const char *node)
{
    const struct workload draft = {.uid = uid, .name = uid, .namespace = "ns", .node = node};
    add_resource(response, uid, version, node ? &draft : NULL);
}

static bool decode_message(struct xds_update *update, struct slice message, const struct mesh_index *mesh, bool whole)
{
    AUTO_XDS_RESPONSE struct xds_response opened = {0};
    return xds_response_open(message, &opened) &&
           xds_update_decode(update, &opened, &(struct xds_receipt){mesh, "", 1, .is_whole = whole});
}

static void decode(struct xds_update *update, struct response *response, const struct mesh_index *mesh, bool whole)
{
    AUTO_BUFFER struct buffer message = {0};
    response->message.base.descriptor = &xds__delta_response__descriptor;
    message_add_packed(&message, &response->message.base);
    assert_true(decode_message(update, buffer_slice(&message), mesh, whole));
}

/* Puts a workload on `node`, or removes it if that is NULL. Says whether that concerned node "here". */
static bool change(struct mesh_index *mesh, const char *uid, const char *node)
{
    AUTO_RESPONSE struct response response = {.removed = {(char *)uid}};
    if (node)
        add_workload(&response, uid, "v1", node);
    else
        response.message = (Xds__DeltaResponse){.removed = response.removed, .n_removed = 1};
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_ADDRESSES};
    decode(&update, &response, mesh, false);
    AUTO_REACH struct reach reach = {0};
    xds_update_add_reach(&update, mesh, "here", &reach);
    xds_update_apply(&update, mesh);
    return !reach_is_empty(&reach);
}

TEST(test_a_bad_resource_keeps_its_old_version_and_stops_no_other)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    change(mesh, "bad", "here");
    AUTO_RESPONSE struct response response = {0};
    add_workload(&response, "bad", "v2", NULL);
    add_workload(&response, "good", "v2", "here");
    add_workload(&response, "empty\xff", "v2", "here");
    response.resources[2].resource = NULL;
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_ADDRESSES};
    decode(&update, &response, mesh, false);
    assert_null(mesh_workload(mesh, "good"));
    xds_update_apply(&update, mesh);

    assert_string_equal(mesh_workload(mesh, "good")->version, "v2");
    assert_string_equal(mesh_workload(mesh, "bad")->version, "v1");
    assert_int_equal(update.rejected_count, 2);
    assert_true(slice_starts_with(buffer_slice(&update.rejections), "bad: "));
    assert_true(slice_ends_with(buffer_slice(&update.rejections), ": the resource has no content"));
    assert_true(text_is_utf8(buffer_slice(&update.rejections)));
}

TEST(test_a_nack_counts_what_it_does_not_name)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    AUTO_RESPONSE struct response response = {0};
    for (int i = 0; i < 25; i++)
        add_workload(&response, "bad", "", NULL);
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_POLICIES};
    decode(&update, &response, mesh, false);
    assert_true(slice_ends_with(buffer_slice(&update.rejections), "; and 5 more"));
    assert_int_equal(update.policies.len, 0);
}

TEST(test_only_workloads_that_are_or_were_here_affect_the_node)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    assert_false(change(mesh, "a", "there"));
    assert_true(change(mesh, "a", "here"));
    assert_true(change(mesh, "a", "there"));
    assert_false(change(mesh, "a", NULL));
    assert_null(mesh_workload(mesh, "a"));
    assert_true(change(mesh, "b", "here"));
    assert_true(change(mesh, "b", NULL));
    assert_false(change(mesh, "unknown", NULL));
}

TEST(test_a_whole_state_removes_what_it_does_not_name)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    change(mesh, "gone", "here");
    change(mesh, "damaged", "here");
    mesh_put_service(mesh, service_seal(&(struct service){.namespace = "ns", .hostname = "gone.example"}));
    AUTO_RESPONSE struct response response = {0};
    add_workload(&response, "damaged", "v2", NULL);
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_ADDRESSES};
    decode(&update, &response, mesh, true);
    xds_update_apply(&update, mesh);

    AUTO_VECTOR struct xds_held_list held = {0};
    xds_list_held(mesh, XDS_ADDRESSES, &held);
    assert_int_equal(held.len, 1);
    assert_string_equal(held.items[0].name, "damaged");
}

TEST(test_only_what_is_held_at_the_same_version_is_dropped)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    change(mesh, "same", "here");
    change(mesh, "newer", "here");
    mesh_put_workload(mesh, workload_seal(&(struct workload){.uid = "unversioned"}));
    AUTO_RESPONSE struct response response = {0};
    add_workload(&response, "same", "v1", "here");
    add_workload(&response, "newer", "v2", "here");
    add_workload(&response, "unversioned", "", "here");
    add_workload(&response, "unheld", "v1", "here");
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_ADDRESSES};
    decode(&update, &response, mesh, true);
    assert_int_equal(update.addresses.len, 3);
    const char *changed[] = {"newer", "unversioned", "unheld"};
    for (size_t i = 0; i < min_size(update.addresses.len, ARRAY_LEN(changed)); i++)
        assert_string_equal(update.addresses.items[i].workload->uid, changed[i]);
}

TEST(test_a_damaged_response_is_refused_whole)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    /* A field that is cut short, the same within a resource, and a nonce that is a number. */
    static const char *const messages[] = {"\x12\x05x", "\x12\x02\x0a\x7f", "\x28\x01"};
    for (size_t i = 0; i < ARRAY_LEN(messages); i++) {
        AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_ADDRESSES};
        assert_false(decode_message(&update, slice_of_text(messages[i]), mesh, true));
    }
}

static void put_replicas(struct mesh_index *mesh, const char *names, const char *revision, uint16_t target_port)
{
    AUTO_RESPONSE struct response response = {0};
    char uids[MAX_ITEMS][2] = {0};
    const struct membership membership = {"ns/cart.example", &(struct port_mapping){80, target_port, 0}, 1};
    for (size_t i = 0; (uids[i][0] = names[i]); i++) {
        add_resource(&response, uids[i], "v1",
                     &(struct workload){.uid = uids[i],
                                        .workload_name = "cart",
                                        .canonical_revision = revision,
                                        .services = &membership,
                                        .service_count = 1});
    }
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_ADDRESSES};
    decode(&update, &response, mesh, false);
    xds_update_apply(&update, mesh);
}

TEST(test_replicas_share_what_is_equal_and_outlive_each_other)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    mesh_put_service(mesh, service_seal(&(struct service){.namespace = "ns", .hostname = "cart.example"}));
    put_replicas(mesh, "xy", "one", 8080);
    const struct workload *first = mesh_workload(mesh, "x"), *second = mesh_workload(mesh, "y");
    assert_ptr_equal(second->workload_name, first->workload_name);
    assert_ptr_equal(second->services, first->services);

    mesh_remove_address(mesh, "x");
    put_replicas(mesh, "z", "two", 9090);
    const struct workload *later = mesh_workload(mesh, "z");
    assert_ptr_equal(later->workload_name, second->workload_name);
    assert_int_equal(second->services[0].ports[0].target_port, 8080);
    mesh_remove_address(mesh, "y");
    assert_string_equal(later->workload_name, "cart");
    assert_string_equal(later->canonical_revision, "two");
    assert_int_equal(later->services[0].ports[0].target_port, 9090);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_what_is_held_at_the_same_version_is_dropped),
        cmocka_unit_test(test_a_bad_resource_keeps_its_old_version_and_stops_no_other),
        cmocka_unit_test(test_a_damaged_response_is_refused_whole),
        cmocka_unit_test(test_replicas_share_what_is_equal_and_outlive_each_other),
        cmocka_unit_test(test_a_nack_counts_what_it_does_not_name),
        cmocka_unit_test(test_only_workloads_that_are_or_were_here_affect_the_node),
        cmocka_unit_test(test_a_whole_state_removes_what_it_does_not_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
