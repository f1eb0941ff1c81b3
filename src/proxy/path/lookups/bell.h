/* How a worker gets the main thread's attention, without waiting for it. */
#pragma once

#include "base/error.h"

struct bell;
struct event_base;

/* `on_ring` runs from the loop, once for any number of rings. */
struct error *bell_new(struct event_base *loop, void (*on_ring)(void *context), void *context, struct bell **ret)
    MUST_USE;
void bell_free(struct bell *bell);
void bell_ring(const struct bell *bell); /* From any thread. */
