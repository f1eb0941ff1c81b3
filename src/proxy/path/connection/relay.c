#include "proxy/path/connection/relay.h"

#include "proxy/path/loop/socket.h"
#include "proxy/path/tunnel/streams.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* After one side is reset, what it sent before is still delivered, unless the other takes none for this long. */
    AFTER_RESET_MS = 5000,
    UNDELIVERED_FIRST_POLL_MS = 10,
    UNDELIVERED_POLL_MS = 250,
};

static void copy_some(struct connection *connection, struct side *from, struct side *to)
{
    struct iovec span = {connection->shard->worker->input, 2 * BULK_READ_LEN};
    ssize_t got = socket_read(&from->socket, &span, 1, span.iov_len);
    if (got == 0)
        side_note_drained(from);
    if (got <= 0)
        return;
    span.iov_len = (size_t)got;
    from->bulk = span.iov_len >= BULK_READ_LEN;
    connection_count_bytes(connection, from, span.iov_len);
    size_t taken = socket_write(&to->socket, &span, 1, span.iov_len);
    if (taken < span.iov_len)
        connection_queue_rest(connection, to, &span, 1, taken);
}

/* Whatever the receiver does not take is copied out of the pipe, so that one pipe serves every connection. Returns
 * false if a plain read must say what the matter is. */
static bool splice_some(struct connection *connection, struct side *from, struct side *to)
{
    struct worker *worker = connection->shard->worker;
    if (!from->bulk || worker->pipe[0] < 0)
        return false;
    ssize_t got = splice(from->socket.fd, NULL, worker->pipe[1], NULL, WORKER_PIPE_LEN, SPLICE_F_NONBLOCK);
    if (got < 0)
        socket_note_errno(&from->socket);
    if (got <= 0)
        return false;
    from->bulk = got >= BULK_READ_LEN;
    connection_count_bytes(connection, from, (size_t)got);
    ssize_t taken = splice(worker->pipe[0], NULL, to->socket.fd, NULL, (size_t)got, SPLICE_F_NONBLOCK);
    if (taken < 0)
        socket_note_errno(&to->socket);
    if (taken == got)
        return true;
    ssize_t rest = read(worker->pipe[0], worker->input, WORKER_PIPE_LEN);
    if (rest < 0)
        abort(); /* The bytes would go to the next connection. */
    bool had_ended = to->socket.read_to_end;
    connection_queue_rest(connection, to, &(struct iovec){worker->input, (size_t)rest}, 1, 0);
    connection_flush(connection, to);
    /* A splice that moves some bytes and then meets a reset swallows the error, and leaves only EPIPE. */
    if (taken > 0 && !had_ended && to->socket.error == EPIPE)
        to->socket.error = ECONNRESET;
    return true;
}

static bool can_move(const struct side *from, const struct side *to)
{
    return from->socket.readable && !from->drained && to->backlog.len == 0 && to->socket.writable &&
           to->socket.error == 0;
}

static void relay_plaintext(struct connection *connection, struct side *from, struct side *to)
{
    connection_flush(connection, to);
    if (!can_move(from, to))
        return;
    if (!splice_some(connection, from, to))
        copy_some(connection, from, to);
    connection_flush(connection, to);
}

static void pass_end(const struct side *from, struct side *to)
{
    if (!from->ended || to->shut || to->backlog.len > 0 || to->socket.fd < 0 || to->socket.error != 0)
        return;
    to->shut = true;
    /* If it has ended too, closing it is about to do the same. */
    if (!to->ended || !from->shut)
        shutdown(to->socket.fd, SHUT_WR);
}

/* Says whether no byte has moved for `limit_ms`, and arranges to look again. */
static bool is_stalled(struct connection *connection, enum closing_wait wait, int64_t limit_ms)
{
    struct reactor *reactor = connection_reactor(connection);
    bool changed = connection->wait != wait;
    if (!changed && !deadline_take_expiry(&connection->deadline))
        return false;
    if (changed)
        connection->moved_ms = reactor->now_ms;
    connection->wait = wait;
    int64_t poll_ms = changed ? UNDELIVERED_FIRST_POLL_MS : UNDELIVERED_POLL_MS;
    deadline_start(reactor, &connection->deadline, wait == WAIT_UNSENT ? poll_ms : limit_ms);
    return reactor->now_ms - connection->moved_ms >= limit_ms;
}

/* A reset destroys what is unsent, so it is passed on last. */
static bool may_pass_reset(struct connection *connection, const struct side *broken, const struct side *other)
{
    if (other->socket.error != 0)
        return true;
    bool forwarded = broken->drained && other->backlog.len == 0;
    uint32_t undelivered = other->socket.fd < 0 ? 0 : socket_undelivered(&other->socket);
    if (forwarded && undelivered == 0)
        return true;
    if (undelivered != connection->undelivered)
        connection->moved_ms = connection_reactor(connection)->now_ms;
    connection->undelivered = undelivered;
    /* A complete reply deserves a slow reader's time, unless that reader is writing to nobody. */
    bool patient = broken->ended && (other->ended || !other->socket.readable);
    int64_t limit_ms = patient ? connection->shard->pod->datapath->settings.half_closed_idle_ms : AFTER_RESET_MS;
    return is_stalled(connection, forwarded ? WAIT_UNSENT : patient ? WAIT_HALF_CLOSED : WAIT_AFTER_RESET, limit_ms);
}

static void settle(struct connection *connection)
{
    struct side *app = &connection->app, *peer = &connection->peer;
    pass_end(app, peer);
    pass_end(peer, app);
    if (app->shut && peer->shut) {
        connection_finish(connection, END_CLEAN);
    } else if (app->socket.error != 0 || peer->socket.error != 0) {
        if (app->socket.error != 0 ? may_pass_reset(connection, app, peer) : may_pass_reset(connection, peer, app))
            connection_finish(connection, END_RESET);
    } else if ((app->ended || peer->ended) &&
               is_stalled(connection, WAIT_HALF_CLOSED,
                          connection->shard->pod->datapath->settings.half_closed_idle_ms)) {
        connection_abort(connection, FLAG_CONNECT, error_new(ETIMEDOUT, "it was half closed and silent for too long"));
    }
}

static void run_relay(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    if (connection->state == CONNECTION_DOOMED) {
        connection_finish(connection, END_RESET);
        return;
    }
    struct side *app = &connection->app, *peer = &connection->peer;
    if (connection->traffic.tunnelled) {
        stream_note_delivered(connection, connection_flush(connection, app));
        stream_offer(connection);
    } else {
        relay_plaintext(connection, app, peer);
        relay_plaintext(connection, peer, app);
        if (can_move(app, peer) || can_move(peer, app))
            connection_wake(connection);
    }
    if (connection->state == CONNECTION_OPEN)
        settle(connection);
}

void relay_start(struct connection *connection)
{
    connection_open(connection);
    connection_run_with(connection, run_relay);
}

void relay_resume(struct connection *connection)
{
    connection_reopen(connection);
    connection_run_with(connection, run_relay);
}
