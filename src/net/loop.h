/* The control path's event loop and its timers. The loop is libevent's, so its own calls work on it too.
 * A loop, and everything in src/net that is made on it, belongs to one thread. */
#pragma once

#include "base/memory.h"

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>

/* Also makes the process ignore SIGPIPE. */
struct event_base *loop_new(void) ALLOCATES;
/* Accepts NULL. Whatever was made on the loop must be freed first. */
void loop_free(struct event_base *loop);
DEFINE_AUTO(struct event_base *, loop_free)

/* Runs until loop_stop. SIGTERM and SIGINT call `on_signal`, or stop the loop if that is NULL. */
void loop_run(struct event_base *loop, void (*on_signal)(void *context), void *context);
void loop_stop(struct event_base *loop);

struct timer;

/* A timer fires once for each start. Its callback may start or free it. */
struct timer *timer_new(struct event_base *loop, void (*on_expiry)(void *context), void *context) ALLOCATES;
void timer_free(struct timer *timer); /* Accepts NULL. */
/* Replaces any earlier deadline. With no delay, it fires in the loop's next pass. */
void timer_start(struct timer *timer, int64_t delay_ms);
void timer_stop(struct timer *timer);
bool timer_is_running(const struct timer *timer);
