#include "sandbox/supervisor/role.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#define READY_LIMIT_MS SECONDS(25)
#define KEPT_LOG_SIZE ((off_t)(32 * MIB))
enum { LOG_TAIL_SIZE = 1500 };

void role_done(struct role *role)
{
    replica_free(role->serving);
    replica_free(role->incoming);
    replica_free(role->outgoing);
    error_free(role->failure);
}

void role_describe(const struct role *role, struct buffer *out)
{
    if (role->kind == ROLE_CONTROL)
        buffer_add_text(out, "the control plane");
    else
        buffer_printf(out, "the %s on %s", role_kind_name(role->kind), role->node->name);
}

static int open_log(const struct role *role, int flags, struct stat *ret_status)
{
    AUTO_FREE char *path = role->serving ? replica_log_path(role->serving) : NULL;
    AUTO_CLOSE int fd = path ? open(path, flags | O_CLOEXEC) : -1;
    return fd >= 0 && fstat(fd, ret_status) == 0 ? take_fd(&fd) : -1;
}

void role_add_log_tail(const struct role *role, struct buffer *out)
{
    struct stat status;
    AUTO_CLOSE int fd = open_log(role, O_RDONLY, &status);
    if (fd < 0)
        return;
    uint8_t bytes[LOG_TAIL_SIZE];
    off_t start = status.st_size > LOG_TAIL_SIZE ? status.st_size - LOG_TAIL_SIZE : 0;
    ssize_t len = pread(fd, bytes, sizeof(bytes), start);
    struct slice rest = slice_of(bytes, len > 0 ? (size_t)len : 0), line;
    if (start > 0)
        slice_take_until(&rest, '\n', &line);
    while (slice_take_field(&rest, '\n', &line)) {
        buffer_add_text(out, "\n  |");
        for (struct slice field; slice_take_field(&line, '\t', &field);) /* A message would show tabs escaped. */
            buffer_printf(out, " %.*s", SLICE_ARGS(field));
    }
}

/* Takes `cause`. */
static void note_failure(struct role *role, struct error *cause)
{
    AUTO_BUFFER struct buffer text = {0};
    role_describe(role, &text);
    buffer_printf(&text, " did not start: %s", cause->text);
    log_warn("sandbox", "%s", buffer_text(&text));
    role_add_log_tail(role, &text);
    error_free(cause);
    error_free(role->failure);
    role->failure = error_new(EIO, "%s", buffer_text(&text));
}

static struct error *describe_end(const struct replica *replica)
{
    AUTO_FREE char *end = process_describe_end(&replica->process);
    return error_new(EIO, "it %s", end);
}

static void drop_incoming(struct role *role, struct error *cause)
{
    note_failure(role, cause);
    replica_free(TAKE_PTR(role->incoming));
}

void role_roll_out(struct role *role, const char *binary)
{
    error_free(TAKE_PTR(role->failure));
    struct replica *replica = NULL;
    struct error *error = replica_new(role->cluster, role->kind, role->node, role->generation, binary, &replica);
    if (error) {
        note_failure(role, error);
    } else if (role->serving && role->kind != ROLE_AGENT) {
        role->incoming = replica;
        role->give_up_at_ms = clock_monotonic_ms() + READY_LIMIT_MS;
        if ((error = replica_start(replica)))
            drop_incoming(role, error);
    } else {
        role->outgoing = role->serving;
        role->serving = replica;
        role->generation++;
        role->start_at_ms = 0;
        role->started = false;
        role->backoff = (struct backoff){.first_ms = 100, .longest_ms = 5000};
    }
}

bool role_is_rolling(const struct role *role)
{
    return role->incoming || role->outgoing;
}

bool role_is_ready(const struct role *role)
{
    return role->serving && role->serving->ready && !role->incoming;
}

static void step_incoming(struct role *role)
{
    replica_poll_readiness(role->incoming);
    if (!role->incoming->process.pid) {
        drop_incoming(role, describe_end(role->incoming));
    } else if (role->incoming->ready) {
        role->outgoing = role->serving;
        role->serving = TAKE_PTR(role->incoming);
        role->generation++;
        role->started = true;
        backoff_reset(&role->backoff);
    } else if (clock_monotonic_ms() > role->give_up_at_ms) {
        drop_incoming(role, error_new(ETIMEDOUT, "it was not ready within %d s", (int)(READY_LIMIT_MS / 1000)));
    }
}

static void step_outgoing(struct role *role, bool may_stop)
{
    if (!role->outgoing->process.pid) {
        replica_free(TAKE_PTR(role->outgoing));
        role->kill_at_ms = 0;
    } else if (!role->kill_at_ms && may_stop) {
        process_signal(&role->outgoing->process, SIGTERM);
        role->kill_at_ms = clock_monotonic_ms() + SECONDS(REPLICA_GRACE_SECONDS);
    } else if (role->kill_at_ms && clock_monotonic_ms() > role->kill_at_ms) {
        process_signal(&role->outgoing->process, SIGKILL);
    }
}

static void schedule_restart(struct role *role)
{
    struct replica *replica = role->serving;
    AUTO_ERROR struct error *end = describe_end(replica);
    log_warn("sandbox", "%s has ended: %s", replica->name, end->text);
    if (!replica->was_ready)
        note_failure(role, TAKE_PTR(end));
    if (replica->ready) /* So it is not in a crash loop, and starts again at once. */
        backoff_reset(&role->backoff);
    else
        role->start_at_ms = clock_monotonic_ms() + backoff_next_ms(&role->backoff);
    role->started = false;
    replica->ready = false;
}

static void step_serving(struct role *role)
{
    struct replica *replica = role->serving;
    if (replica->process.pid) {
        replica_poll_readiness(replica);
        return;
    }
    if (role->started)
        schedule_restart(role);
    if (clock_monotonic_ms() < role->start_at_ms || (role->kind == ROLE_AGENT && role->outgoing))
        return;
    struct error *error = replica_start(replica);
    if (error) {
        note_failure(role, error);
        role->start_at_ms = clock_monotonic_ms() + backoff_next_ms(&role->backoff);
    } else {
        role->started = true;
    }
}

void role_step(struct role *role, bool may_stop)
{
    if (role->outgoing)
        step_outgoing(role, may_stop);
    if (role->incoming)
        step_incoming(role);
    if (role->serving)
        step_serving(role);
}

/* The processes append to the log themselves, so its old part is released in place. */
static void bound_log(const struct role *role)
{
    struct stat status;
    AUTO_CLOSE int fd = open_log(role, O_WRONLY, &status);
    if (fd >= 0 && status.st_blocks * S_BLKSIZE > 2 * KEPT_LOG_SIZE)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  (status.st_size / (off_t)MIB * (off_t)MIB) - KEPT_LOG_SIZE);
}

void role_maintain(struct role *role)
{
    if (role->serving)
        log_failure(LOG_LEVEL_WARN, "sandbox", replica_renew_credentials(role->serving));
    bound_log(role);
}

bool role_signal(const struct role *role, int signal_number)
{
    bool any = false;
    const struct replica *const replicas[] = {role->serving, role->incoming, role->outgoing};
    for (size_t i = 0; i < ARRAY_LEN(replicas); i++) {
        if (replicas[i] && replicas[i]->process.pid) {
            process_signal(&replicas[i]->process, signal_number);
            any = true;
        }
    }
    return any;
}
