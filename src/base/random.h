/* Random numbers. Safe on any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* From the kernel; fit for keys and tokens. */
void random_secret(void *out, size_t len);
/* Fast and predictable: for balancing, jitter and trace IDs only. */
uint64_t random_u64(void);
/* Uniform in [0, bound); `bound` is above zero. */
uint64_t random_below(uint64_t bound);
/* The same for pure code: any value seeds `*generator`, and each call advances it. */
uint64_t random_below_from(uint64_t *generator, uint64_t bound);
/* Makes the calling thread's random_u64 repeatable, for tests. */
void random_seed(uint64_t seed);
