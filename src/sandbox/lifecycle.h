/* Starting and ending a sandbox. Its supervisor is the first process of a PID namespace, so however that ends, the
 * kernel ends everything in the sandbox and releases its networks and mounts. Only its directory can outlive it. */
#pragma once

#include "sandbox/supervisor/supervisor.h"

/* Returns once the nodes exist. The roles start with the first "apply". EEXIST if the sandbox is running already.
 * The caller must have one thread. */
struct error *sandbox_start(const struct sandbox_options *options) MUST_USE;
/* Succeeds also if there is nothing to end. `ret_found` may be NULL. */
struct error *sandbox_end(bool *ret_found) MUST_USE;
