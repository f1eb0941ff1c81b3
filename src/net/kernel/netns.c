#include "net/kernel/netns.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define CURRENT_PATH "/proc/thread-self/ns/net"

static _Atomic int home_fd = -1;
static _Thread_local bool away;

static void forget_home(void)
{
    int fd = atomic_exchange(&home_fd, -1);
    close_fd(&fd);
    away = false;
}

static void forget_home_after_fork(void)
{
    pthread_atfork(NULL, NULL, forget_home);
}

/* Sets errno on failure. */
static bool remember_home(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (home_fd >= 0)
        return true;
    pthread_once(&once, forget_home_after_fork);
    AUTO_CLOSE int fd = open(CURRENT_PATH, O_RDONLY | O_CLOEXEC);
    /* In a user namespace a thread may be allowed to leave but not to return. Find out while that is harmless. */
    if (fd < 0 || setns(fd, CLONE_NEWNET) < 0)
        return false;
    if (atomic_compare_exchange_strong(&home_fd, &(int){-1}, fd))
        take_fd(&fd);
    return true;
}

static bool visit(int fd)
{
    if (fd == NETNS_CURRENT)
        return true;
    if (!remember_home() || setns(fd, CLONE_NEWNET) < 0)
        return false;
    away = true;
    return true;
}

struct error *netns_enter(int fd)
{
    return visit(fd) ? NULL : error_from_errno(errno, "enter a network namespace");
}

void netns_leave(void)
{
    if (!away)
        return;
    int saved = errno;
    if (setns(home_fd, CLONE_NEWNET) < 0) {
        log_error("netns", "a thread cannot return to its own network namespace: %s", strerror(errno));
        abort();
    }
    away = false;
    errno = saved;
}

int netns_socket(int fd, int domain, int type, int protocol)
{
    if (fd == NETNS_CURRENT)
        return socket(domain, type | SOCK_CLOEXEC, protocol);
    if (!visit(fd))
        return -1;
    int made = socket(domain, type | SOCK_CLOEXEC, protocol);
    netns_leave();
    return made;
}

static struct error *identify(int fd, const char *name, struct netns_id *ret)
{
    struct stat status;
    struct statfs file_system;
    if (fstat(fd, &status) < 0 || fstatfs(fd, &file_system) < 0)
        return error_from_errno(errno, "examine %s", name);
    /* A runtime that unmounts a namespace can leave an ordinary empty file behind. The file system is checked
     * first because the ioctl's number could mean anything to a device. */
    if (file_system.f_type != NSFS_MAGIC || ioctl(fd, NS_GET_NSTYPE) != CLONE_NEWNET)
        return error_new(EINVAL, "%s is not a network namespace", name);
    if (ret)
        *ret = (struct netns_id){.device = status.st_dev, .inode = status.st_ino};
    return NULL;
}

struct error *netns_open(const char *path, int *ret_fd, struct netns_id *ret_id)
{
    /* Without O_NONBLOCK, a FIFO at that path would hold the caller for ever. */
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return error_from_errno(errno, "open %s", path);
    TRY(identify(fd, path, ret_id));
    *ret_fd = take_fd(&fd);
    return NULL;
}

struct error *netns_identify(int fd, struct netns_id *ret)
{
    if (fd != NETNS_CURRENT)
        return identify(fd, "the descriptor", ret);
    AUTO_CLOSE int current = -1;
    return netns_open(CURRENT_PATH, &current, ret);
}

struct error *netns_create(int *ret_fd)
{
    if (!remember_home() || unshare(CLONE_NEWNET) < 0)
        return error_from_errno(errno, "create a network namespace");
    away = true;
    struct error *error = netns_open(CURRENT_PATH, ret_fd, NULL);
    netns_leave();
    return error;
}

struct error *netns_set_sysctl(int fd, const char *name, const char *value)
{
    AUTO_FREE char *path = xasprintf("/proc/sys/%s", name);
    TRY(netns_enter(fd));
    struct error *error = file_write_existing(path, slice_of_text(value));
    netns_leave();
    return error;
}
