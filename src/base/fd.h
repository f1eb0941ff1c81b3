/* Ownership of file descriptors. -1 means none. */
#pragma once

#include <errno.h>
#include <unistd.h>

/* Closes *fd, if there is one, and leaves -1. Keeps errno, so that it is safe on an error path. */
static inline void close_fd(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(*fd);
    errno = saved;
    *fd = -1;
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
