#include "../unit.h"

#include "base/fd.h"
#include "net/listener.h"
#include "net/resolver.h"
#include "support.h"

#include <signal.h>

static void count(void *context)
{
    ++*(int *)context;
}

TEST(test_a_timer_fires_once_for_its_last_start)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    int fired = 0, stopped_fired = 0;
    struct timer *stopped = timer_new(loop, count, &stopped_fired), *timer = timer_new(loop, count, &fired);
    timer_start(stopped, 0);
    timer_stop(stopped);
    timer_start(timer, 3600000);
    timer_start(timer, 1);
    assert_true(timer_is_running(timer));
    RUN_UNTIL(loop, fired > 0);
    assert_false(timer_is_running(timer));
    assert_int_equal(stopped_fired, 0);
    timer_free(timer);
    timer_free(stopped);
}

static void terminate(void *context UNUSED)
{
    raise(SIGTERM);
}

static int signals_seen;

static void stop_on_signal(void *loop)
{
    signals_seen++;
    loop_stop(loop);
}

TEST(test_a_signal_reaches_its_callback)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct timer *timer = timer_new(loop, terminate, NULL);
    timer_start(timer, 0);
    loop_run(loop, stop_on_signal, loop);
    assert_int_equal(signals_seen, 1);
    timer_free(timer);
}

TEST(test_listen_addresses)
{
    uint16_t port;
    int taken = listen_on_loopback(&port), fd = -1;
    AUTO_FREE char *address = xasprintf("localhost:%u", port);
    assert_fails(listen_tcp(address, &fd), "Address already in use");
    close_fd(&taken);
    assert_ok(listen_tcp(address, &fd));
    assert_int_equal(socket_local_address(fd).port, port);
    close_fd(&fd);
    static const char *const bad[] = {"", ":", "80", ":65536", "name:80", "127.0.0.1", "::1:80"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_fails(listen_tcp(bad[i], &fd), "is not an address to listen on");
}

static void count_loopback(void *context, const struct error *error, const struct ip_addr *addresses, size_t len)
{
    assert_null(error);
    assert_true(len > 0 && ip_addr_is_loopback(&addresses[0]));
    count(context);
}

TEST(test_look_ups_answer_from_the_loop_unless_cancelled)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    int answered = 0, cancelled_answered = 0;
    static const char *const hosts[] = {"localhost", "127.0.0.1", "::1"};
    for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
        resolution_cancel(resolution_start(loop, hosts[i], count_loopback, &cancelled_answered));
        assert_non_null(resolution_start(loop, hosts[i], count_loopback, &answered));
    }
    assert_int_equal(answered, 0);
    RUN_UNTIL(loop, answered == ARRAY_LEN(hosts));
    assert_int_equal(cancelled_answered, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_timer_fires_once_for_its_last_start),
        cmocka_unit_test(test_a_signal_reaches_its_callback),
        cmocka_unit_test(test_listen_addresses),
        cmocka_unit_test(test_look_ups_answer_from_the_loop_unless_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
