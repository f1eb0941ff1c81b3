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

/* With no node, the resource is damaged. */
static void add_workload(struct response *response, const char *uid, const char *version, const char *node)
{
    size_t i = response->message.n_resources++;
    struct buffer *bytes = &response->bytes[i];
    if (node)
        workload_encode(&(struct workload){.uid = uid, .name = uid, .namespace = "ns", .node = node}, bytes);
    else
        buffer_add_text(bytes, "\x0a\x7f");
    response->contents[i].value = (ProtobufCBinaryData){.data = bytes->data, .len = bytes->len};
    response->resources[i] =
        (Xds__Resource){.name = (char *)uid, .version = (char *)version, .resource = &response->contents[i]};
    response->pointers[i] = &response->resources[i];
    response->message.resources = response->pointers;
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
    xds_update_decode(&update, &response.message, 1, "");
    bool affects = xds_update_affects_node(&update, mesh, "here");
    xds_update_apply(&update, mesh);
    return affects;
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
    xds_update_decode(&update, &response.message, 1, "");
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
    AUTO_RESPONSE struct response response = {0};
    for (int i = 0; i < 25; i++)
        add_workload(&response, "bad", "", NULL);
    AUTO_XDS_UPDATE struct xds_update update = {.type = XDS_POLICIES};
    xds_update_decode(&update, &response.message, 1, "");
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
    xds_update_decode(&update, &response.message, 1, "");
    xds_update_remove_others(&update, &response.message, mesh);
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
    xds_update_decode(&update, &response.message, 1, "");
    xds_update_drop_held(&update, mesh);
    assert_int_equal(update.addresses.len, 3);
    assert_string_equal(update.addresses.items[0].workload->uid, "newer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_what_is_held_at_the_same_version_is_dropped),
        cmocka_unit_test(test_a_bad_resource_keeps_its_old_version_and_stops_no_other),
        cmocka_unit_test(test_a_nack_counts_what_it_does_not_name),
        cmocka_unit_test(test_only_workloads_that_are_or_were_here_affect_the_node),
        cmocka_unit_test(test_a_whole_state_removes_what_it_does_not_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
