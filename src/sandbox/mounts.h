/* A process's private view of the file system. None of it is seen outside that process and its children. */
#pragma once

#include "base/error.h"

/* Moves the caller to a mount namespace of its own, which still receives the mounts of the one that it left. */
struct error *mounts_isolate(void) MUST_USE;
/* With the mounts below `source`. */
struct error *mounts_bind(const char *source, const char *target) MUST_USE;
/* A /proc that shows the caller's PID namespace. */
struct error *mounts_own_proc(void) MUST_USE;
/* Makes names resolve by the resolv.conf, hosts and nsswitch.conf in `directory`, and by nothing of the machine's. */
struct error *mounts_use_names(const char *directory) MUST_USE;
