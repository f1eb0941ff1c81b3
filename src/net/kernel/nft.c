#include "net/kernel/nft.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "net/kernel/netns.h"

#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* Room for the first complaints, which are the ones that matter. */
enum { MAX_OUTPUT = 1024 };

struct nft_process {
    pid_t pid;
    int output_fd; /* Its end tells that nft has finished, on kernels with or without pidfd. */
    struct buffer output;
    int64_t deadline_ms;
};

struct nft_job {
    struct nft_process process;
    struct error *start_error;
    struct event *event;
    nft_done_fn *done;
    void *context;
};

/* A user's PATH often lacks the sbin directories. Returns NULL if there is no nft. */
static char *find_nft(void)
{
    AUTO_FREE char *search = xasprintf("%s:/usr/sbin:/sbin", text_or(getenv("PATH"), "/usr/bin"));
    for (struct slice rest = slice_of_text(search), directory; slice_take_field(&rest, ':', &directory);) {
        AUTO_FREE char *path = xasprintf("%.*s/nft", SLICE_ARGS(directory));
        if (path[0] == '/' && access(path, X_OK) == 0)
            return TAKE_PTR(path);
    }
    return NULL;
}

static struct error *spawn(const char *program, int netns_fd, int script_fd, int output_fd, pid_t *ret_pid)
{
    char *const arguments[] = {(char *)"nft", (char *)"-f", (char *)"-", NULL};
    TRY(netns_enter(netns_fd));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, script_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
    int code = posix_spawn(ret_pid, program, &actions, NULL, arguments, (char *const[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    netns_leave();
    return code ? error_from_errno(code, "run %s", program) : NULL;
}

static struct error *process_start(int netns_fd, struct slice script, struct nft_process *ret)
{
    AUTO_FREE char *program = find_nft();
    if (!program)
        return error_new(ENOENT, "nft is not in PATH, /usr/sbin or /sbin; install the nftables package");
    /* A file, unlike a pipe, takes any script without waiting, and nft never sees half of one. */
    AUTO_CLOSE int script_fd = memfd_create("nft-script", MFD_CLOEXEC);
    if (script_fd < 0)
        return error_from_errno(errno, "store a script for nft");
    TRY(file_write_fd(script_fd, "a script for nft", script));
    int ends[2];
    if (lseek(script_fd, 0, SEEK_SET) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(errno, "prepare to run nft");
    AUTO_CLOSE int reader = ends[0], writer = ends[1];
    pid_t pid = 0;
    TRY(spawn(program, netns_fd, script_fd, writer, &pid));
    *ret = (struct nft_process){
        .pid = pid, .output_fd = take_fd(&reader), .deadline_ms = clock_monotonic_ms() + NFT_TIME_LIMIT_MS};
    return NULL;
}

static int process_time_left_ms(const struct nft_process *process)
{
    int64_t left = process->deadline_ms - clock_monotonic_ms();
    return left > 0 ? (int)left : 0;
}

/* Call when the output is readable. Returns false at its end. */
static bool process_read(struct nft_process *process)
{
    uint8_t chunk[MAX_OUTPUT];
    ssize_t got = TEMP_FAILURE_RETRY(read(process->output_fd, chunk, sizeof(chunk)));
    if (got > 0)
        buffer_add(&process->output, slice_of(chunk, min_size((size_t)got, MAX_OUTPUT - process->output.len)));
    return got > 0;
}

/* Leaves out the lines with which nft underlines a mistake. */
static struct error *complaint(struct slice output)
{
    AUTO_BUFFER struct buffer text = {0};
    for (struct slice line; slice_take_field(&output, '\n', &line);) {
        line = slice_trim(line);
        slice_take_prefix(&line, "/dev/stdin:");
        if (line.len > 0 && !slice_starts_with(line, "^") && !slice_starts_with(line, "~"))
            buffer_printf(&text, "%s%.*s", text.len ? ": " : "", SLICE_ARGS(line));
    }
    return error_new(EIO, "nft: %s", text_or(buffer_text(&text), "failed without a message"));
}

static struct error *process_finish(struct nft_process *process, bool ended)
{
    AUTO_BUFFER struct buffer output = process->output;
    if (!ended)
        kill(process->pid, SIGKILL);
    close_fd(&process->output_fd);
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(process->pid, &status, 0)) < 0)
        return error_from_errno(errno, "wait for nft");
    if (!ended)
        return error_new(ETIMEDOUT, "nft did not finish within %d ms", NFT_TIME_LIMIT_MS);
    if (WIFSIGNALED(status))
        return error_new(EIO, "nft was killed by SIG%s", text_or(sigabbrev_np(WTERMSIG(status)), "RT"));
    return WEXITSTATUS(status) == 0 ? NULL : complaint(buffer_slice(&output));
}

struct error *nft_run(int netns_fd, struct slice script)
{
    struct nft_process process = {0};
    TRY(process_start(netns_fd, script, &process));
    struct pollfd wanted = {.fd = process.output_fd, .events = POLLIN};
    while (TEMP_FAILURE_RETRY(poll(&wanted, 1, process_time_left_ms(&process))) > 0) {
        if (!process_read(&process))
            return process_finish(&process, true);
    }
    return process_finish(&process, false);
}

static struct error *job_finish(struct nft_job *job, bool ended)
{
    event_free(job->event);
    struct error *error = job->start_error ? job->start_error : process_finish(&job->process, ended);
    free(job);
    return error;
}

static void job_wait(struct nft_job *job)
{
    int left = process_time_left_ms(&job->process);
    event_add(job->event, &(struct timeval){.tv_sec = left / 1000, .tv_usec = left % 1000 * 1000});
}

static void on_job_event(evutil_socket_t fd UNUSED, short what, void *context)
{
    struct nft_job *job = context;
    bool readable = what & EV_READ;
    if (readable && process_read(&job->process)) {
        job_wait(job);
        return;
    }
    nft_done_fn *done = job->done;
    void *done_context = job->context;
    done(done_context, job_finish(job, readable));
}

struct nft_job *nft_start(struct event_base *loop, int netns_fd, struct slice script, nft_done_fn *done, void *context)
{
    struct nft_job *job = NEW(struct nft_job);
    *job = (struct nft_job){.process.output_fd = -1, .done = done, .context = context};
    job->start_error = process_start(netns_fd, script, &job->process);
    /* A process that did not start has no time left, so its job ends in the next pass of the loop. */
    job->event =
        must_allocate(event_new(loop, job->process.output_fd, job->start_error ? 0 : EV_READ, on_job_event, job));
    job_wait(job);
    return job;
}

void nft_cancel(struct nft_job *job)
{
    if (job)
        error_free(job_finish(job, false));
}
