/* A group set-up for tests that use the kernel: the program gets a user and a network namespace of its own, in which
 * it is root, and works in an empty directory. */
#pragma once

#include "unit.h"

#include "base/file.h"

#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static char isolated_directory[] = "/tmp/lateen-test-XXXXXX";

static inline int isolate(void **state UNUSED)
{
    AUTO_FREE char *users = xasprintf("0 %u 1", geteuid()), *groups = xasprintf("0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
        fail_msg("these tests need user namespaces: %s", strerror(errno));
    assert_ok(file_write_existing("/proc/self/setgroups", SLICE_LITERAL("deny")));
    assert_ok(file_write_existing("/proc/self/uid_map", slice_of_text(users)));
    assert_ok(file_write_existing("/proc/self/gid_map", slice_of_text(groups)));
    return mkdtemp(isolated_directory) ? chdir(isolated_directory) : -1;
}

static inline int remove_isolated_file(const char *path, const struct stat *status UNUSED, int type UNUSED,
                                       struct FTW *position UNUSED)
{
    return remove(path);
}

static inline int end_isolation(void **state UNUSED)
{
    return nftw(isolated_directory, remove_isolated_file, 8, FTW_DEPTH | FTW_PHYS);
}
