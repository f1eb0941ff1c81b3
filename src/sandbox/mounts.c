#include "sandbox/mounts.h"

#include "base/fd.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

struct error *mounts_isolate(void)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return error_from_errno(errno, "create a mount namespace");
    return NULL;
}

struct error *mounts_bind(const char *source, const char *target)
{
    if (mount(source, target, NULL, MS_BIND | MS_REC, NULL) < 0)
        return error_from_errno(errno, "mount %s on %s", source, target);
    return NULL;
}

struct error *mounts_own_proc(void)
{
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_from_errno(errno, "mount /proc");
    return NULL;
}

/* Unlike mount(2), this covers a symbolic link itself. /etc/resolv.conf is often one, to a file that is replaced
 * from time to time or that a role cannot see. `harmless` is an errno to pass over, or zero. */
static struct error *cover_etc_file(const char *directory, const char *name, int harmless)
{
    AUTO_FREE char *source = xasprintf("%s/%s", directory, name), *target = xasprintf("/etc/%s", name);
    AUTO_CLOSE int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0)
        return error_from_errno(errno, "open %s", source);
    if (move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0 && errno != harmless)
        return error_from_errno(errno, "mount over %s%s", target, errno == ENOENT ? " (an empty file would do)" : "");
    return NULL;
}

struct error *mounts_use_names(const char *directory)
{
    TRY(cover_etc_file(directory, "resolv.conf", 0));
    TRY(cover_etc_file(directory, "hosts", ENOENT));
    /* Desktops give ".local" to multicast DNS, and others give every name to a daemon outside the sandbox. */
    TRY(cover_etc_file(directory, "nsswitch.conf", ENOENT));
    if (mount("tmpfs", "/var/run/nscd", "tmpfs", MS_RDONLY, NULL) < 0 && errno != ENOENT)
        return error_from_errno(errno, "hide /var/run/nscd");
    return NULL;
}
