/* For test programs that use the kernel. */
#pragma once

#include "base/file.h"

#include <sched.h>
#include <unistd.h>

/* Enters new namespaces of these `kinds`, as the root of a new user namespace. qemu-user has a thread of its own, which
 * rules that one out, so there the caller must be root already. */
static inline struct error *enter_new_namespaces(int kinds)
{
    AUTO_FREE char *users = xasprintf("0 %u 1", geteuid()), *groups = xasprintf("0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER | kinds) < 0) {
        bool is_isolated = errno == EINVAL && unshare(kinds) == 0;
        return is_isolated ? NULL : error_from_errno(errno, "these tests need user namespaces");
    }
    TRY(file_write_existing("/proc/self/setgroups", SLICE_LITERAL("deny")));
    TRY(file_write_existing("/proc/self/uid_map", slice_of_text(users)));
    return file_write_existing("/proc/self/gid_map", slice_of_text(groups));
}
