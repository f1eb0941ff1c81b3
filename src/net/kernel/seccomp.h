/* Limits a process, and the programs that it runs, to a list of system calls.
 *
 * Any other call fails with ENOSYS, as on an older kernel, so a C library that tries a newer one falls back. */
#pragma once

#include "base/error.h"

/* What is allowed beyond memory, threads, time, files and sockets. */
enum seccomp_extra {
    SECCOMP_ENTER_NETWORKS = 1 << 0,
    SECCOMP_MAKE_NETWORKS = 1 << 1,
    SECCOMP_RUN_PROGRAMS = 1 << 2,
};

/* It holds for every thread, and cannot be undone. PR_SET_NO_NEW_PRIVS must be set. */
struct error *seccomp_confine(unsigned extras) MUST_USE;
