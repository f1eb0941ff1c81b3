#include "sandbox/lifecycle.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/file_tree.h"
#include "base/log.h"
#include "base/process.h"
#include "sandbox/channel.h"
#include "sandbox/location.h"
#include "sandbox/mounts.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    NAMESPACES = CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWUTS,
    REPORT_FD = 3,
    CLEAR_AGAIN_MS = 10,
    EXIT_LIMIT_MS = SUPERVISOR_STOP_LIMIT_MS + 2000,
};

static bool sysctl_is(const char *name, const char *value)
{
    AUTO_FREE char *path = xasprintf("/proc/sys/%s", name);
    AUTO_BUFFER struct buffer content = {0};
    AUTO_ERROR struct error *error = file_read(path, KIB, &content);
    return !error && slice_is(slice_trim(buffer_slice(&content)), value);
}

static const char *remedy_for(int code)
{
    if (code == ENOSPC && sysctl_is("user/max_user_namespaces", "0"))
        return "User namespaces are turned off. Run as root, or: sudo sysctl user.max_user_namespaces=10000";
    if (code == ENOSPC)
        return "A limit on namespaces is in the way. 'sysctl user' lists them; raise one as in: "
               "sudo sysctl user.max_net_namespaces=10000";
    if (code == EINVAL || code == ENOSYS)
        return "The sandbox needs Linux 5.10 or later, with user, mount, network, PID and UTS namespaces.";
    if (code != EPERM && code != EACCES)
        return NULL;
    if (sysctl_is("kernel/unprivileged_userns_clone", "0"))
        return "Only root may create user namespaces here. Run as root, or: "
               "sudo sysctl kernel.unprivileged_userns_clone=1";
    if (sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1"))
        return "AppArmor restricts user namespaces here. Run as root, or: "
               "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0";
    return "The sandbox needs root or unprivileged user namespaces, and something here forbids them. "
           "A container must be started with --privileged.";
}

/* The machine is at fault, so the result is never EINVAL. */
static struct error *with_remedy(struct error *cause)
{
    const char *remedy = cause ? remedy_for(cause->code) : NULL;
    if (!remedy)
        return cause;
    AUTO_ERROR struct error *owned UNUSED = cause;
    return error_new(EPERM, "%s\n%s", cause->text, remedy);
}

static struct error *map_to_root(const char *path, unsigned id)
{
    AUTO_FREE char *line = xasprintf("0 %u 1", id);
    return file_write_existing(path, slice_of_text(line));
}

static struct error *unshare_namespaces(void)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    if (uid == 0 && unshare(NAMESPACES) == 0)
        return NULL;
    if (uid == 0 && errno != EPERM) /* Root without CAP_SYS_ADMIN goes on as any user would. */
        return error_from_errno(errno, "create namespaces");
    if (unshare(CLONE_NEWUSER) < 0)
        return error_from_errno(errno, "create a user namespace");
    TRY(file_write_existing("/proc/self/setgroups", SLICE_LITERAL("deny")));
    TRY(map_to_root("/proc/self/uid_map", uid));
    TRY(map_to_root("/proc/self/gid_map", gid));
    return unshare(NAMESPACES) < 0 ? error_from_errno(errno, "create namespaces") : NULL;
}

/* Keeps nothing of the command's that could hold up whoever waits for it: no terminal, pipe or directory. */
static struct error *detach(const char *directory)
{
    AUTO_FREE char *logs = xasprintf("%s/" SANDBOX_LOGS, directory);
    TRY(file_make_directories(logs, 0700));
    AUTO_FREE char *path = sandbox_log_path(directory, "supervisor", NULL);
    int input = open("/dev/null", O_RDONLY), log = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (input < 0 || log < 0 || dup2(input, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 ||
        dup2(log, STDERR_FILENO) < 0 || setsid() < 0 || chdir("/") < 0)
        return error_from_errno(errno, "detach from the terminal");
    closefrom(REPORT_FD + 1);
    log_failure(LOG_LEVEL_WARN, "sandbox", process_raise_file_limit());
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return NULL;
}

static void report(struct error *error)
{
    AUTO_CHANNEL_MESSAGE struct channel_message message = {0};
    message.body = error ? channel_describe_error(error) : json_object();
    error_free(error);
    log_failure(LOG_LEVEL_WARN, "sandbox", channel_send(REPORT_FD, &message));
    close(REPORT_FD);
}

static struct error *prepare_supervisor(const struct sandbox_options *options, const char *directory,
                                        struct supervisor **ret)
{
    TRY(sandbox_mark_supervisor(directory));
    AUTO_CLOSE int outer_proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (outer_proc < 0)
        return error_from_errno(errno, "open /proc");
    TRY(with_remedy(mounts_isolate()));
    TRY(with_remedy(mounts_own_proc()));
    struct error *error = supervisor_new(options, directory, take_fd(&outer_proc), ret);
    return error && error->code == EINVAL ? error : with_remedy(error);
}

/* Runs in a child of the command. Only its own children are in the new PID namespace. */
static _Noreturn void launch(const struct sandbox_options *options, const char *directory)
{
    struct error *error = detach(directory);
    if (!error)
        error = with_remedy(unshare_namespaces());
    pid_t pid = error ? -1 : fork();
    if (pid < 0)
        report(error ? error : error_from_errno(errno, "start the supervisor"));
    if (pid != 0)
        _exit(EXIT_SUCCESS);
    struct supervisor *supervisor = NULL;
    report(prepare_supervisor(options, directory, &supervisor));
    if (!supervisor)
        _exit(EXIT_FAILURE);
    supervisor_run(supervisor);
    supervisor_free(supervisor);
    exit(EXIT_SUCCESS);
}

static struct error *launch_and_wait(const struct sandbox_options *options, const char *directory)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_from_errno(errno, "start the supervisor");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    fflush(NULL);
    pid_t pid = fork();
    if (pid < 0)
        return error_from_errno(errno, "start the supervisor");
    if (pid == 0) {
        close_fd(&ours);
        if (dup2(theirs, REPORT_FD) < 0)
            _exit(EXIT_FAILURE);
        launch(options, directory);
    }
    close_fd(&theirs);
    waitpid(pid, NULL, 0);
    AUTO_CHANNEL_MESSAGE struct channel_message outcome = {0};
    TRY(error_wrap(channel_receive(ours, &outcome), "start the supervisor"));
    return channel_error_in(outcome.body);
}

/* After a crash, the kernel may still be ending processes that write there. */
static struct error *clear(const char *directory, struct error *(*remover)(const char *path))
{
    for (int64_t deadline = clock_monotonic_ms() + EXIT_LIMIT_MS;; poll(NULL, 0, CLEAR_AGAIN_MS)) {
        struct error *error = remover(directory);
        if (!error || error->code != ENOTEMPTY || clock_monotonic_ms() > deadline)
            return error;
        error_free(error);
    }
}

struct error *sandbox_start(const struct sandbox_options *options)
{
    AUTO_FREE char *directory = NULL;
    AUTO_CLOSE int claim = -1;
    TRY(sandbox_locate(&directory));
    TRY(sandbox_claim(directory, &claim));
    if (sandbox_supervisor_pid(directory) >= 0)
        return error_new(EEXIST, "the sandbox is already running; change it with 'lateen sandbox apply', "
                                 "or end it with 'lateen sandbox down'");
    TRY(clear(directory, file_tree_empty));
    struct error *error = launch_and_wait(options, directory);
    if (error)
        error_free(clear(directory, file_tree_remove));
    return error;
}

static bool signal_and_wait(int pidfd, int signal_number)
{
    pidfd_send_signal(pidfd, signal_number, NULL, 0);
    pidfd_send_signal(pidfd, SIGCONT, NULL, 0);
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, EXIT_LIMIT_MS)) > 0;
}

static struct error *end_supervisor(const char *directory)
{
    pid_t pid = sandbox_supervisor_pid(directory);
    if (pid < 0)
        return NULL;
    if (pid == 0)
        return error_new(EPERM, "the sandbox runs in another PID namespace; end it from where it was started");
    AUTO_CLOSE int pidfd = pidfd_open(pid, 0);
    int code = errno;
    if (sandbox_supervisor_pid(directory) != pid) /* It has just ended, and the number may be another's by now. */
        return NULL;
    if (pidfd < 0)
        return error_from_errno(code, "find the supervisor");
    /* The kernel also waits for each 'sandbox exec' to collect its program, which one that is stopped cannot do. */
    if (!signal_and_wait(pidfd, SIGTERM) && !signal_and_wait(pidfd, SIGKILL) && sandbox_supervisor_pid(directory) >= 0)
        return error_new(ETIMEDOUT, "the supervisor, process %d, does not end", pid);
    return NULL;
}

struct error *sandbox_end(bool *ret_found)
{
    AUTO_FREE char *directory = NULL;
    AUTO_CLOSE int claim = -1;
    TRY(sandbox_locate(&directory));
    if (ret_found)
        *ret_found = access(directory, F_OK) == 0;
    TRY(sandbox_claim(directory, &claim));
    TRY(end_supervisor(directory));
    return clear(directory, file_tree_remove);
}
