#include "proxy/feeds/xds_demand.h"
#include "tests/unit/unit.h"

#define ADDRESS "/10.0.0.1"

static void note_change(void *changes, const char *address UNUSED, bool is_met)
{
    buffer_add_text(changes, is_met ? "met " : "unmet ");
}

static void review_at(struct xds_demand *demand, int64_t now_ms)
{
    struct xds_demand_review review = {now_ms, .is_connected = true};
    xds_demand_review(demand, &review);
    text_list_done(&review.subscribe);
    text_list_done(&review.unsubscribe);
}

TEST(test_a_demand_that_comes_as_its_answer_expires_is_sent_back)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new();
    AUTO_BUFFER struct buffer changes = {0};
    struct xds_demand demand = {mesh, "node", note_change, .context = &changes};
    xds_demand_init(&demand);
    xds_demand_add(&demand, ADDRESS);
    review_at(&demand, 0);
    struct xds_update answer = {.type = XDS_ADDRESSES};
    text_list_add(&answer.removed, SLICE_LITERAL(ADDRESS));
    xds_demand_note_answers(&demand, &answer, 0);
    review_at(&demand, 0);
    assert_string_equal(buffer_text(&changes), "met ");

    xds_demand_add(&demand, ADDRESS);
    review_at(&demand, XDS_UNKNOWN_HOLDS_MS);
    assert_string_equal(buffer_text(&changes), "met unmet ");
    text_list_done(&answer.removed);
    xds_demand_done(&demand);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_demand_that_comes_as_its_answer_expires_is_sent_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
