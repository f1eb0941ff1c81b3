#include "../isolation.h"

#include "base/fd.h"
#include "net/kernel/netns.h"
#include "net/kernel/nft.h"
#include "net/loop.h"

#include <sys/wait.h>

struct result {
    int calls;
    struct error *error;
};

static void keep_result(void *context, struct error *error)
{
    struct result *result = context;
    *result = (struct result){result->calls + 1, error};
}

TEST(test_a_script_is_one_transaction_in_one_namespace)
{
    skip_if_emulated();
    AUTO_CLOSE int other = -1;
    assert_ok(netns_create(&other));
    assert_ok(nft_run(other, SLICE_LITERAL("add table inet first\n")));
    assert_fails(nft_run(NETNS_CURRENT, SLICE_LITERAL("delete table inet first\n")), "No such file or directory");
    assert_fails(nft_run(other, SLICE_LITERAL("delete table inet first\ndelete table inet absent\n")), "inet absent");
    assert_ok(nft_run(other, SLICE_LITERAL("delete table inet first\n")));
}

TEST(test_a_job_reports_from_the_loop)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct result good = {0}, bad = {0}, unstarted = {0};
    nft_start(loop, NETNS_CURRENT, SLICE_LITERAL("add table inet job\n"), keep_result, &good);
    nft_start(loop, NETNS_CURRENT, SLICE_LITERAL("nonsense\n"), keep_result, &bad);
    nft_start(loop, STDERR_FILENO, SLICE_LITERAL(""), keep_result, &unstarted);
    assert_int_equal(good.calls + bad.calls + unstarted.calls, 0);
    event_base_dispatch(loop);
    assert_true(good.calls == 1 && bad.calls == 1 && unstarted.calls == 1);
    assert_ok(good.error);
    assert_fails(bad.error, "syntax error");
    assert_fails(unstarted.error, "enter a network namespace");
    assert_ok(nft_run(NETNS_CURRENT, SLICE_LITERAL("delete table inet job\n")));
}

TEST(test_cancelling_leaves_no_callback_and_no_child)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct result result = {0};
    nft_cancel(nft_start(loop, NETNS_CURRENT, SLICE_LITERAL("add table inet cancelled\n"), keep_result, &result));
    event_base_dispatch(loop);
    assert_int_equal(result.calls, 0);
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_script_is_one_transaction_in_one_namespace),
        cmocka_unit_test(test_a_job_reports_from_the_loop),
        cmocka_unit_test(test_cancelling_leaves_no_callback_and_no_child),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
