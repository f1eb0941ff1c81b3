/* A library to preload. It puts the wall clock ahead by one second for each byte of $CLOCK_STEP_FILE, and leaves the
 * other clocks alone, as a suspend does. */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved. */
EXPORTED int clock_gettime(clockid_t clock, struct timespec *ret)
{
    if (syscall(SYS_clock_gettime, clock, ret) != 0)
        return -1;
    const char *path = clock == CLOCK_REALTIME ? getenv("CLOCK_STEP_FILE") : NULL;
    struct stat file;
    if (path && stat(path, &file) == 0)
        ret->tv_sec += file.st_size;
    return 0;
}

EXPORTED time_t time(time_t *ret)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    if (ret)
        *ret = now.tv_sec;
    return now.tv_sec;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
