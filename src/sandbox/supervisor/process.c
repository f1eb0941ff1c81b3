#include "sandbox/supervisor/process.h"

#include "base/fd.h"
#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { MAX_REPORT = 8192 };

static struct error *execute(const struct program *program)
{
    for (int signal_number = 1; signal_number < NSIG; signal_number++)
        signal(signal_number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (setsid() < 0 || dup2(program->input_fd, STDIN_FILENO) < 0 || dup2(program->output_fd, STDOUT_FILENO) < 0 ||
        dup2(program->error_fd, STDERR_FILENO) < 0)
        return error_from_errno(errno, "prepare to run %s", program->argv[0]);
    TRY(program->prepare(program->context));
    VECTOR_FOR_EACH (variable, program->variables)
        putenv(*variable);
    execv(program->argv[0], (char *const *)program->argv);
    return error_from_errno(errno, "run %s", program->argv[0]);
}

/* Reports "<outer PID>\n", followed by the cause if the program could not be run. */
static _Noreturn void run_child(const struct process_table *table, const struct program *program, int report_fd)
{
    char outer_pid[16];
    ssize_t len = readlinkat(table->outer_proc, "self", outer_pid, sizeof(outer_pid));
    dprintf(report_fd, "%.*s\n", len > 0 ? (int)len : 0, outer_pid);
    dprintf(report_fd, "%s", execute(program)->text);
    _exit(EXIT_FAILURE);
}

struct error *process_start(struct process_table *table, const struct program *program, struct process *process)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(errno, "run %s", program->argv[0]);
    AUTO_CLOSE int reader = ends[0], writer = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_from_errno(errno, "run %s", program->argv[0]);
    if (pid == 0)
        run_child(table, program, writer);
    close_fd(&writer);
    AUTO_BUFFER struct buffer report = {0};
    TRY(file_read_fd(reader, "a new process's report", MAX_REPORT, &report));
    struct slice cause = buffer_slice(&report), digits;
    uint64_t outer_pid = 0;
    if (!slice_take_until(&cause, '\n', &digits) || !slice_parse_uint(digits, INT32_MAX, &outer_pid) || cause.len > 0)
        return error_new(ENOEXEC, "%s", cause.len > 0 ? (const char *)cause.data : "a new process has no ID in /proc");
    *process = (struct process){.pid = pid, .outer_pid = (pid_t)outer_pid};
    list_append(&table->running, &process->link);
    return NULL;
}

void process_signal(const struct process *process, int signal_number)
{
    if (process->pid)
        kill(process->pid, signal_number);
}

static void forget(struct process *process, int status)
{
    list_remove(&process->link);
    process->pid = 0;
    process->status = status;
}

void process_abandon(struct process *process)
{
    process_signal(process, SIGKILL);
    if (process->pid)
        forget(process, SIGKILL);
}

char *process_describe_end(const struct process *process)
{
    if (WIFEXITED(process->status))
        return xasprintf("exited with status %d", WEXITSTATUS(process->status));
    return xasprintf("was killed by SIG%s", text_or(sigabbrev_np(WTERMSIG(process->status)), "RT"));
}

void process_table_reap(struct process_table *table)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        LIST_FOR_EACH (struct process, process, &table->running, link) {
            if (process->pid == pid)
                forget(process, status);
        }
    }
}

void kill_processes_in(int uts_fd)
{
    struct stat wanted, found;
    DIR *proc = fstat(uts_fd, &wanted) == 0 ? opendir("/proc") : NULL;
    if (!proc)
        return;
    for (struct dirent *entry; (entry = readdir(proc));) {
        uint64_t pid;
        if (!slice_parse_uint(slice_of_text(entry->d_name), INT32_MAX, &pid))
            continue;
        AUTO_FREE char *path = xasprintf("%s/ns/uts", entry->d_name);
        if (fstatat(dirfd(proc), path, &found, 0) == 0 && found.st_ino == wanted.st_ino)
            kill((pid_t)pid, SIGKILL);
    }
    closedir(proc);
}
