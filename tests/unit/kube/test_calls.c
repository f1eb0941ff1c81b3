/* The loop never runs here, so no request leaves: the server is as slow as can be. */
#include "support.h"

#include "kube/api/backend.h"
#include "net/loop.h"

static void on_reviewed(void *context UNUSED, const struct error *error UNUSED, const struct token_owner *owner UNUSED)
{
    fail_msg("a review has ended");
}

static struct store_call *review(struct store *store)
{
    return store_review_token(store, SLICE_LITERAL("token"), "istio-ca", on_reviewed, NULL);
}

TEST(test_abandoned_reviews_do_not_pile_up_behind_a_slow_server)
{
    enum { WANTED = 100, ABANDONED = 1000 };
    AUTO(loop_free) struct event_base *loop = loop_new();
    AUTO_API_ACCESS struct api_access access = {.server = {"127.0.0.1", 1, ""}};
    struct store *store = NULL;
    assert_ok(api_store_open(loop, &access, false, &store));
    for (int i = 0; i < WANTED; i++)
        review(store);
    for (int i = 0; i < ABANDONED; i++)
        store_call_cancel(review(store));

    struct api_store *api = CONTAINER_OF(store, struct api_store, store);
    api_calls_send(api);
    size_t waiting = 0;
    LIST_FOR_EACH (struct store_call, call, &api->lanes[LANE_READS].waiting, link)
        waiting++;
    assert_in_range(waiting, 1, WANTED - 1);
    assert_int_equal(waiting + api->lanes[LANE_READS].sent_count, WANTED);
    store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_abandoned_reviews_do_not_pile_up_behind_a_slow_server)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
