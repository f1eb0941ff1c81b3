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

static bool holds_terminal(void)
{
    return tcgetpgrp(STDIN_FILENO) == getpid();
}

/* Whether this command is all of a shell's foreground job. The program then gets a process group of its own and the
 * terminal, because an interactive shell fails in a group whose leader it cannot see. */
static bool is_interactive_job(void)
{
    return holds_terminal() && isatty(STDOUT_FILENO);
}

static void give_terminal_to(pid_t group)
{
    void (*previous)(int) = signal(SIGTTOU, SIG_IGN);
    tcsetpgrp(STDIN_FILENO, group);
    signal(SIGTTOU, previous);
}

/* For an interactive job. If the terminal has come back to this process, the child stopped only for lack of it. */
static void stop_along_with(pid_t child)
{
    if (!holds_terminal())
        raise(SIGSTOP);
    if (holds_terminal())
        give_terminal_to(child);
    kill(-child, SIGCONT);
}

static _Noreturn void stand_in_for(pid_t child, const sigset_t *signals, bool interactive)
{
    closefrom(interactive ? STDOUT_FILENO : STDIN_FILENO); /* So that the child's closing of a stream is noticed. */
    for (;;) {
        siginfo_t info;
        int status;
        if (sigwaitinfo(signals, &info) < 0)
            continue;
        if (info.si_signo != SIGCHLD) {
            /* A terminal signals a whole process group, except that a hang-up goes to the session's leader. */
            if (interactive || info.si_code != SI_KERNEL || info.si_signo == SIGHUP)
                kill(child, info.si_signo);
        } else if (waitpid(child, &status, WNOHANG | (interactive ? WUNTRACED : 0)) == child) {
            if (!WIFSTOPPED(status))
                end_as(status);
            stop_along_with(child);
        }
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
    sigdelset(&passed, SIGTSTP); /* The shell must see this process stop, by any of these three. */
    sigdelset(&passed, SIGTTIN);
    sigdelset(&passed, SIGTTOU);
    sigprocmask(SIG_BLOCK, &passed, &original);
    signal(SIGCHLD, SIG_DFL);
    bool interactive = is_interactive_job();
    AUTO_CLOSE int parent = pidfd_open(getpid(), 0);
    pid_t child = parent < 0 || setns(pid_namespace, CLONE_NEWPID) < 0 ? -1 : fork();
    if (child < 0)
        return error_from_errno(errno, "start a process in the sandbox");
    if (child > 0)
        stand_in_for(child, &passed, interactive);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* The one signal that cannot be passed on. */
    if (poll(&(struct pollfd){.fd = parent, .events = POLLIN}, 1, 0) > 0)
        _exit(EXIT_FAILURE);
    if (interactive && setpgid(0, 0) == 0)
        give_terminal_to(getpid());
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
