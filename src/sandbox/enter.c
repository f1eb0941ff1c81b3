#include "sandbox/enter.h"

#include "base/fd.h"
#include "sandbox/channel.h"
#include "sandbox/mounts.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* Not exit(): a process that has joined a PID namespace can no longer start the threads that exit handlers may need. */
static _Noreturn void end_as(int status)
{
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    prctl(PR_SET_DUMPABLE, 0); /* The core that matters is the child's. */
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    _exit(128 + WTERMSIG(status));
}

static _Noreturn void stand_in_for(pid_t child, const sigset_t *signals)
{
    closefrom(0); /* So that the other end of a stream learns when the child closes it. */
    for (;;) {
        siginfo_t info;
        int status;
        if (sigwaitinfo(signals, &info) < 0)
            continue;
        if (info.si_signo == SIGCHLD && waitpid(child, &status, WNOHANG) == child)
            end_as(status);
        /* A terminal signals the whole process group, except that a hang-up goes to the session's leader. */
        if (info.si_signo != SIGCHLD && (info.si_code != SI_KERNEL || info.si_signo == SIGHUP))
            kill(child, info.si_signo);
    }
}

static struct error *join_user_namespace(int fd)
{
    struct stat theirs, ours;
    if (fstat(fd, &theirs) == 0 && stat("/proc/self/ns/user", &ours) == 0 && theirs.st_ino == ours.st_ino)
        return NULL;
    return setns(fd, CLONE_NEWUSER) < 0 ? error_from_errno(errno, "enter the sandbox's user namespace") : NULL;
}

static struct error *continue_in_child(int pid_namespace)
{
    sigset_t passed, original;
    sigfillset(&passed);
    for (const int *stop = (const int[]){SIGTSTP, SIGTTIN, SIGTTOU, 0}; *stop; stop++)
        sigdelset(&passed, *stop); /* The shell must see this process stop. */
    sigprocmask(SIG_BLOCK, &passed, &original);
    signal(SIGCHLD, SIG_DFL);
    AUTO_CLOSE int parent = pidfd_open(getpid(), 0);
    pid_t child = parent < 0 || setns(pid_namespace, CLONE_NEWPID) < 0 ? -1 : fork();
    if (child < 0)
        return error_from_errno(errno, "start a process in the sandbox");
    if (child > 0)
        stand_in_for(child, &passed);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* The one signal that cannot be passed on. */
    if (poll(&(struct pollfd){.fd = parent, .events = POLLIN}, 1, 0) > 0)
        _exit(EXIT_FAILURE);
    sigprocmask(SIG_SETMASK, &original, NULL);
    return NULL;
}

struct error *sandbox_enter(const struct sandbox_place *place)
{
    AUTO_CHANNEL_MESSAGE struct channel_message entry = {0};
    TRY(channel_call(
        place->node ? json_pack("{ss ss}", "command", "enter", "node", place->node)
                    : json_pack("{ss ss ss}", "command", "enter", "namespace", place->namespace, "name", place->name),
        &entry));
    if (entry.fd_count != ENTRY_FD_COUNT)
        return error_new(EPROTO, "the sandbox did not send its namespaces");
    TRY(join_user_namespace(entry.fds[ENTRY_USER_NS]));
    TRY(continue_in_child(entry.fds[ENTRY_PID_NS]));
    TRY(mounts_isolate());
    TRY(mounts_own_proc());
    if (setns(entry.fds[ENTRY_NET_NS], CLONE_NEWNET) < 0 || setns(entry.fds[ENTRY_UTS_NS], CLONE_NEWUTS) < 0)
        return error_from_errno(errno, "enter the sandbox's network");
    return mounts_use_names(JSON_TEXT(entry.body, "directory"));
}
