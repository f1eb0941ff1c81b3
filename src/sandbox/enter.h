/* Entering a pod or a node of the running sandbox. */
#pragma once

#include "base/error.h"

/* Either a node, or a pod or workload with its namespace. */
struct sandbox_place {
    const char *node;
    const char *namespace;
    const char *name;
};

/* Returns in a child process that has the place's network, names and host name, and that ends with the place. The
 * calling process never returns from a success: it passes signals on to the child, and then ends as the child did.
 * The caller must have one thread. */
struct error *sandbox_enter(const struct sandbox_place *place) MUST_USE;
