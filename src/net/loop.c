#include "net/loop.h"

#include "base/log.h"

#include <signal.h>

struct timer {
    struct event *event;
    void (*on_expiry)(void *context);
    void *context;
};

struct signal_target {
    struct event_base *loop;
    void (*on_signal)(void *context);
    void *context;
};

static void log_for_libevent(int severity, const char *message)
{
    log_printf(severity >= EVENT_LOG_WARN ? LOG_LEVEL_WARN : LOG_LEVEL_DEBUG, "net", "libevent: %s", message);
}

/* Before any thread starts, because libevent keeps the callback in a plain global. */
__attribute__((constructor)) static void route_libevent_log(void)
{
    event_set_log_callback(log_for_libevent);
}

struct event_base *loop_new(void)
{
    signal(SIGPIPE, SIG_IGN);
    struct event_config *config = must_allocate(event_config_new());
    /* With a cached time, a timer that is started late in a long callback would fire early. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *loop = must_allocate(event_base_new_with_config(config));
    event_config_free(config);
    return loop;
}

void loop_free(struct event_base *loop)
{
    if (loop)
        event_base_free(loop);
}

static void on_stop_signal(evutil_socket_t number UNUSED, short what UNUSED, void *context)
{
    struct signal_target *target = context;
    if (target->on_signal)
        target->on_signal(target->context);
    else
        loop_stop(target->loop);
}

void loop_run(struct event_base *loop, void (*on_signal)(void *context), void *context)
{
    struct signal_target target = {loop, on_signal, context};
    struct event *terminate = must_allocate(evsignal_new(loop, SIGTERM, on_stop_signal, &target));
    struct event *interrupt = must_allocate(evsignal_new(loop, SIGINT, on_stop_signal, &target));
    evsignal_add(terminate, NULL);
    evsignal_add(interrupt, NULL);
    event_base_loop(loop, EVLOOP_NO_EXIT_ON_EMPTY);
    event_free(terminate);
    event_free(interrupt);
}

void loop_stop(struct event_base *loop)
{
    event_base_loopbreak(loop);
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    struct timer *timer = context;
    timer->on_expiry(timer->context);
}

struct timer *timer_new(struct event_base *loop, void (*on_expiry)(void *context), void *context)
{
    struct timer *timer = NEW(struct timer);
    *timer = (struct timer){must_allocate(evtimer_new(loop, on_timer, timer)), on_expiry, context};
    return timer;
}

void timer_free(struct timer *timer)
{
    if (!timer)
        return;
    event_free(timer->event);
    free(timer);
}

void timer_start(struct timer *timer, int64_t delay_ms)
{
    struct timeval delay = {0};
    if (delay_ms > 0)
        delay = (struct timeval){.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000};
    evtimer_add(timer->event, &delay);
}

void timer_stop(struct timer *timer)
{
    evtimer_del(timer->event);
}

bool timer_is_running(const struct timer *timer)
{
    return evtimer_pending(timer->event, NULL);
}
