/* How many worker threads to run. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

enum { MAX_WORKERS = 256 };

struct cpu_supply {
    uint32_t cores;       /* That this process may run on. */
    uint32_t limit_milli; /* Of its cgroup, in thousandths of a core; 0 for none. */
};

struct cpu_supply cpu_supply_measure(void);
/* The limit that "QUOTA PERIOD" gives, as in a cgroup's cpu.max; 0 for none. */
uint32_t cpu_quota_parse(struct slice text);

/* Decides from `supply` and the ZTUNNEL_* variables. */
struct error *workers_choose(struct cpu_supply supply, uint32_t *ret) MUST_USE;
