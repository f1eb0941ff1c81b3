/* A group set-up for tests that use the kernel: the program gets a user and a network namespace of its own, in which
 * it is root, and works in an empty directory. */
#pragma once

#include "unit.h"

#include "tests/namespaces.h"

#include <fcntl.h>
#include <ftw.h>
#include <linux/nsfs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static char isolated_directory[] = "/tmp/lateen-test-XXXXXX";

static inline int isolate(void **state UNUSED)
{
    assert_ok(enter_new_namespaces(CLONE_NEWNET));
    return mkdtemp(isolated_directory) ? chdir(isolated_directory) : -1;
}

/* For a test that opens a namespace. qemu-user does not pass on the ioctl that tells what kind it is. */
static inline void skip_if_emulated(void)
{
    int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    assert_return_code(fd, errno);
    int kind = ioctl(fd, NS_GET_NSTYPE);
    close(fd);
    if (kind < 0)
        skip();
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
