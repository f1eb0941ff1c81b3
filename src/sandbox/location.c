#include "sandbox/location.h"

#include "base/fd.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define SUPERVISOR_LOCK "supervisor.lock"

enum { MAX_NAME_LEN = 128 };

static const char *sandbox_name(void)
{
    return text_or(getenv("LATEEN_SANDBOX"), "default");
}

/* Anyone can make a name in /tmp. */
static struct error *check_private(const char *directory, const struct stat *status)
{
    if (!S_ISDIR(status->st_mode) || status->st_uid != geteuid() || (status->st_mode & 077) != 0)
        return error_new(EACCES, "%s is not a private directory of this user; remove it, or set LATEEN_SANDBOX",
                         directory);
    return NULL;
}

struct error *sandbox_locate(char **ret_directory)
{
    const char *name = sandbox_name();
    if (name[strspn(name, NAME_CHARACTERS)] != '\0' || strlen(name) > MAX_NAME_LEN)
        return error_new(EINVAL, "LATEEN_SANDBOX must be a name of at most %d letters, digits and \"._-\"",
                         MAX_NAME_LEN);
    /* Not $TMPDIR or $XDG_RUNTIME_DIR, which differ between the shells of one user. */
    AUTO_FREE char *directory = xasprintf("/tmp/lateen-sandbox-%u-%s", geteuid(), name);
    struct stat status;
    if (lstat(directory, &status) == 0)
        TRY(check_private(directory, &status));
    *ret_directory = TAKE_PTR(directory);
    return NULL;
}

struct error *sandbox_not_running(void)
{
    return error_new(ESRCH, "the sandbox \"%s\" is not running; start it with 'lateen sandbox up'", sandbox_name());
}

struct error *sandbox_locate_running(char **ret_directory)
{
    AUTO_FREE char *directory = NULL;
    TRY(sandbox_locate(&directory));
    if (sandbox_supervisor_pid(directory) < 0)
        return sandbox_not_running();
    *ret_directory = TAKE_PTR(directory);
    return NULL;
}

struct error *sandbox_find_store(char **ret_directory)
{
    AUTO_FREE char *directory = NULL;
    TRY(sandbox_locate_running(&directory));
    *ret_directory = xasprintf("%s/" SANDBOX_STORE, directory);
    return NULL;
}

struct error *sandbox_claim(const char *directory, int *ret_fd)
{
    for (;;) { /* Again if the holder before us removed the directory. */
        if (mkdir(directory, 0700) < 0 && errno != EEXIST)
            return error_from_errno(errno, "create %s", directory);
        AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        struct stat held, named;
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0 || fstat(fd, &held) < 0)
            return error_from_errno(errno, "open %s", directory);
        TRY(check_private(directory, &held));
        if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
            return error_from_errno(errno, "lock %s", directory);
        if (lstat(directory, &named) == 0 && named.st_ino == held.st_ino) {
            *ret_fd = take_fd(&fd);
            return NULL;
        }
    }
}

/* A record lock ends with its process, is not inherited, and tells who holds it: a PID file that cannot go stale. */
struct error *sandbox_mark_supervisor(const char *directory)
{
    AUTO_FREE char *path = xasprintf("%s/" SUPERVISOR_LOCK, directory);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return error_from_errno(errno, "lock %s", path);
    take_fd(&fd);
    return NULL;
}

pid_t sandbox_supervisor_pid(const char *directory)
{
    AUTO_FREE char *path = xasprintf("%s/" SUPERVISOR_LOCK, directory);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_RDLCK};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : -1;
}

char *sandbox_log_path(const char *directory, const char *role, const char *node)
{
    return xasprintf("%s/" SANDBOX_LOGS "/%s%s%s.log", directory, role, node ? "-" : "", text_or(node, ""));
}
