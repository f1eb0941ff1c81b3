#include "base/backoff.h"

#include "base/random.h"

int64_t backoff_next_ms(struct backoff *backoff)
{
    int64_t delay = backoff->last_ms > 0 ? backoff->last_ms * 2 : backoff->first_ms;
    if (delay > backoff->longest_ms)
        delay = backoff->longest_ms;
    backoff->last_ms = delay;
    int64_t spread = delay / 5;
    return delay - spread + (int64_t)random_below((uint64_t)(2 * spread + 1));
}
