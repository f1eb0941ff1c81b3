/* Finds and removes a chain of legacy iptables, which nftables cannot see. The kernel hands a table out whole and takes
 * it back whole, so the counters of the table's other rules start again. There is no lock: this is for pods, where
 * nothing else is writing. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct xtables_chain {
    int family; /* AF_INET or AF_INET6. */
    const char *table, *name;
};

/* Neither creates a table or loads a module. */
struct error *xtables_has_chain(int netns_fd, struct xtables_chain chain, bool *ret) MUST_USE;
/* Along with the rules that jump to it. A chain that is not there is a success. */
struct error *xtables_delete_chain(int netns_fd, struct xtables_chain chain) MUST_USE;
