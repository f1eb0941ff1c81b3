/* The messages are spelt out, so that the schema is checked too. */
#include "../isolation.h"

#include "agent/zds/server.h"
#include "base/clock.h"
#include "base/fd.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"

#define HELLO SLICE_LITERAL("\x08\x01")
#define ACK SLICE_LITERAL("\x0a\x00")
#define REFUSAL SLICE_LITERAL("\x0a\x04\x0a\x02no")
#define ADD(uid) SLICE_LITERAL("\x0a\x0e\x0a\x01" uid "\x12\x09\x0a\x01p\x12\x01n\x1a\x01s")
#define KEEP(uid) SLICE_LITERAL("\x2a\x03\x0a\x01" uid)
#define DELETE(uid) SLICE_LITERAL("\x12\x03\x12\x01" uid)
#define SNAPSHOT_SENT SLICE_LITERAL("\x1a\x00")
#define HANG_UP SLICE_LITERAL("")
#define NEVER HOURS(1)

static struct event_base *loop;
static struct zds_server *server;

static void ignore_change(void *context UNUSED)
{
}

static void start(int64_t answer_limit_ms, int64_t absence_limit_ms)
{
    const struct zds_options options = {"run/zds", answer_limit_ms, absence_limit_ms, ignore_change, NULL};
    loop = loop_new();
    assert_ok(zds_server_open(loop, &options, &server));
    zds_server_start(server);
}

static int stop(void **state UNUSED)
{
    zds_server_free(TAKE_PTR(server));
    loop_free(TAKE_PTR(loop));
    return 0;
}

/* What is sent on a Unix socket is there at once, so a few passes do all that can be done. */
static void run(void)
{
    for (int i = 0; i < 4; i++)
        event_base_loop(loop, EVLOOP_NONBLOCK);
}

static void say(int proxy, struct slice message)
{
    assert_ok(unix_socket_send(proxy, message, NULL, 0));
    run();
}

static void hear(int proxy, struct slice expected)
{
    uint8_t data[64];
    int fd;
    struct unix_message message = {.data = data, .capacity = sizeof(data), .fds = &fd, .fd_capacity = 1};
    run();
    assert_ok(unix_socket_receive(proxy, &message));
    assert_int_equal(message.len, expected.len);
    assert_memory_equal(data, expected.data, expected.len);
    assert_int_equal(message.fd_count, slice_starts_with(expected, "\x0a"));
    unix_message_close_fds(&message);
}

static void hear_nothing(int proxy)
{
    run();
    assert_true(recv(proxy, &(char){0}, 1, 0) < 0 && errno == EAGAIN);
}

static void acknowledge(int proxy, struct slice expected)
{
    hear(proxy, expected);
    say(proxy, ACK);
}

static int connect_silently(void)
{
    int proxy = -1;
    assert_ok(unix_socket_connect("run/zds", SOCK_SEQPACKET | SOCK_NONBLOCK, &proxy));
    run();
    return proxy;
}

static int connect_proxy(void)
{
    int proxy = connect_silently();
    say(proxy, HELLO);
    return proxy;
}

static void offer(const char *uid)
{
    assert_ok(zds_server_offer(server, &(struct zds_pod){uid, "n", "p", "s", STDERR_FILENO}));
}

#define assert_state(uid, expected) assert_int_equal(zds_server_state(server, uid), expected)

TEST(test_changes_wait_behind_the_snapshot)
{
    start(NEVER, NEVER);
    zds_server_keep(server, "k");
    AUTO_CLOSE int proxy = connect_proxy();
    hear(proxy, KEEP("k"));
    offer("a");
    offer("b");
    zds_server_withdraw(server, "b");
    hear_nothing(proxy);
    say(proxy, ACK);
    acknowledge(proxy, SNAPSHOT_SENT);
    hear(proxy, ADD("a"));
    assert_state("a", OFFER_WAITING);
    say(proxy, REFUSAL);
    assert_string_equal(zds_server_refusal(server, "a"), "no");
    acknowledge(proxy, DELETE("b"));
    assert_state("b", OFFER_NONE);
    offer("a");
    zds_server_keep(server, "a"); /* A keep after the snapshot would end ztunnel. */
    hear_nothing(proxy);
}

TEST(test_an_answer_counts_only_for_the_offer_that_it_answers)
{
    start(NEVER, NEVER);
    offer("a");
    AUTO_CLOSE int proxy = connect_proxy();
    hear(proxy, ADD("a"));
    offer("a");
    say(proxy, ACK);
    acknowledge(proxy, SNAPSHOT_SENT);
    assert_state("a", OFFER_WAITING);
    acknowledge(proxy, ADD("a"));
    assert_state("a", OFFER_SERVED);
    close_fd(&proxy);
    run();
    assert_state("a", OFFER_WAITING);
}

TEST(test_adds_go_to_the_newest_and_deletes_to_all)
{
    start(NEVER, NEVER);
    AUTO_CLOSE int old = connect_proxy(), new = connect_proxy(), silent = connect_silently();
    acknowledge(old, SNAPSHOT_SENT);
    acknowledge(new, SNAPSHOT_SENT);
    assert_int_equal(zds_server_count_proxies(server), 2);
    offer("a");
    offer("b");
    acknowledge(new, ADD("a"));
    acknowledge(new, ADD("b"));
    zds_server_withdraw(server, "a");
    acknowledge(new, DELETE("a"));
    assert_state("a", OFFER_WITHDRAWING);
    acknowledge(old, DELETE("a"));
    assert_state("a", OFFER_NONE);
    close_fd(&new);
    acknowledge(old, ADD("b"));
    assert_state("b", OFFER_SERVED);
    hear_nothing(silent);
}

TEST(test_a_withdrawal_waits_for_a_proxy_to_return)
{
    start(NEVER, NEVER);
    zds_server_keep(server, "a");
    zds_server_withdraw(server, "a");
    AUTO_CLOSE int proxy = connect_proxy();
    acknowledge(proxy, SNAPSHOT_SENT);
    assert_state("a", OFFER_WITHDRAWING);
    acknowledge(proxy, DELETE("a"));
    assert_state("a", OFFER_NONE);
}

TEST(test_but_not_for_ever)
{
    start(NEVER, 0);
    zds_server_keep(server, "a");
    zds_server_withdraw(server, "a");
    assert_state("a", OFFER_WITHDRAWING);
    run();
    assert_state("a", OFFER_NONE);
}

TEST(test_a_proxy_that_breaks_the_protocol_is_dropped)
{
    static const uint8_t oversized[1025] = {0x0a};
    const struct slice answers[] = {SLICE_LITERAL("\xff"), HELLO, slice_of(oversized, sizeof(oversized))};
    start(NEVER, NEVER);
    for (size_t i = 0; i < ARRAY_LEN(answers); i++) {
        AUTO_CLOSE int proxy = connect_proxy();
        hear(proxy, SNAPSHOT_SENT);
        say(proxy, answers[i]);
        hear(proxy, HANG_UP);
    }
    AUTO_CLOSE int talkative = connect_proxy();
    acknowledge(talkative, SNAPSHOT_SENT);
    say(talkative, ACK);
    hear(talkative, HANG_UP);
    assert_int_equal(zds_server_count_proxies(server), 0);
}

TEST(test_so_is_a_silent_one)
{
    start(0, NEVER);
    AUTO_CLOSE int proxy = connect_silently();
    hear(proxy, HANG_UP);
}

TEST(test_limits)
{
    int proxies[17];
    AUTO_FREE char *name = xasprintf("%01024d", 0);
    start(NEVER, NEVER);
    assert_fails(zds_server_offer(server, &(struct zds_pod){"a", "n", name, "s", STDERR_FILENO}), "limit of 1024");
    assert_state("a", OFFER_NONE);
    for (size_t i = 0; i < ARRAY_LEN(proxies); i++)
        proxies[i] = connect_silently();
    hear_nothing(proxies[15]);
    hear(proxies[16], HANG_UP);
    for (size_t i = 0; i < ARRAY_LEN(proxies); i++)
        close(proxies[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_changes_wait_behind_the_snapshot, stop),
        cmocka_unit_test_teardown(test_an_answer_counts_only_for_the_offer_that_it_answers, stop),
        cmocka_unit_test_teardown(test_adds_go_to_the_newest_and_deletes_to_all, stop),
        cmocka_unit_test_teardown(test_a_withdrawal_waits_for_a_proxy_to_return, stop),
        cmocka_unit_test_teardown(test_but_not_for_ever, stop),
        cmocka_unit_test_teardown(test_a_proxy_that_breaks_the_protocol_is_dropped, stop),
        cmocka_unit_test_teardown(test_so_is_a_silent_one, stop),
        cmocka_unit_test_teardown(test_limits, stop),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
