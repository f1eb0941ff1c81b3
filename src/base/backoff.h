/* Delays between retries: doubling, capped, and spread by 20% either way so that clients do not retry in step. */
#pragma once

#include <stdint.h>

struct backoff {
    int64_t first_ms;
    int64_t longest_ms;
    int64_t last_ms; /* Zero until the first failure. */
};

int64_t backoff_next_ms(struct backoff *backoff);

static inline void backoff_reset(struct backoff *backoff)
{
    backoff->last_ms = 0;
}
