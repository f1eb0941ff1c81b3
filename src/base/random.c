#include "base/random.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/random.h>

static _Thread_local uint64_t state;
static _Thread_local bool seeded;

void random_secret(void *out, size_t len)
{
    for (size_t filled = 0; filled < len;) {
        ssize_t got = getrandom((char *)out + filled, len - filled, 0);
        if (got > 0)
            filled += (size_t)got;
        else if (errno != EINTR)
            abort();
    }
}

void random_seed(uint64_t seed)
{
    state = seed;
    seeded = true;
}

/* The SplitMix64 generator. */
static uint64_t next(uint64_t *from)
{
    uint64_t mixed = *from += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static uint64_t *thread_state(void)
{
    if (!seeded) {
        random_secret(&state, sizeof(state));
        seeded = true;
    }
    return &state;
}

uint64_t random_u64(void)
{
    return next(thread_state());
}

uint64_t random_below(uint64_t bound)
{
    return random_below_from(thread_state(), bound);
}

uint64_t random_below_from(uint64_t *generator, uint64_t bound)
{
    return (uint64_t)((unsigned __int128)next(generator) * bound >> 64);
}
