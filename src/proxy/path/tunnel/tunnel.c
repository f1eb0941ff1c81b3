#include "proxy/path/tunnel/tunnel.h"

#include "base/clock.h"
#include "hbone/revocations.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/telemetry/access_log.h"
#include "proxy/path/tunnel/pool.h"
#include "proxy/path/tunnel/receiver.h"
#include "proxy/path/tunnel/streams.h"

enum {
    CLOSE_TIMEOUT_MS = 60000,
    CLOSE_AFTER_FAILURE_MS = 1000,
};

void tunnel_enter(struct tunnel *tunnel, enum tunnel_state state, void (*run)(struct task *task), int64_t limit_ms)
{
    tunnel->state = state;
    tunnel->receive_task.run = run;
    deadline_start(&tunnel->shard->worker->reactor, &tunnel->deadline, limit_ms);
}

static void end_handshake(struct tunnel *tunnel)
{
    handshake_free(TAKE_PTR(tunnel->handshake));
    workload_release(TAKE_PTR(tunnel->expected.workload));
    service_release(TAKE_PTR(tunnel->expected.service));
    if (list_is_linked(&tunnel->handshake_link))
        tunnel->shard->worker->handshake_count--;
    list_remove(&tunnel->handshake_link);
}

void tunnel_free(struct tunnel *tunnel, enum socket_end end)
{
    struct shard *shard = tunnel->shard;
    pool_leave(tunnel);
    end_handshake(tunnel);
    shard_close_socket(shard, &tunnel->socket, end);
    if (tunnel->inbound)
        shard_forget_accepted(shard, PORT_HBONE);
    h2_done(&tunnel->h2);
    records_wipe(&tunnel->records);
    aead_forget(shard->worker->aead);
    queue_clear(&tunnel->partial_record, &shard->worker->chunks);
    queue_clear(&tunnel->unsent, &shard->worker->chunks);
    list_remove(&tunnel->link);
    task_cancel(&tunnel->receive_task);
    task_cancel(&tunnel->send_task);
    deadline_stop(&tunnel->deadline);
    deadline_stop(&tunnel->retirement);
    handshake_peer_done(&tunnel->peer);
    free(tunnel);
}

void tunnel_write(struct tunnel *tunnel, struct slice wire)
{
    struct iovec span = {(void *)wire.data, wire.len};
    if (wire.len > 0 && tunnel->unsent.len == 0)
        slice_skip(&wire, socket_write(&tunnel->socket, &span, 1, wire.len));
    queue_add(&tunnel->unsent, &tunnel->shard->worker->chunks, wire);
}

static struct error *send_batch(struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    struct slice wire;
    TRY(records_seal(&tunnel->records, worker->aead, worker->batch, &wire));
    tunnel_write(tunnel, wire);
    return NULL;
}

static void run_closing(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, receive_task);
    struct worker *worker = tunnel->shard->worker;
    struct watch *socket = &tunnel->socket;
    if (socket->fd < 0 || socket->error != 0 || deadline_take_expiry(&tunnel->deadline)) {
        tunnel_free(tunnel, END_RESET);
        return;
    }
    queue_write(&tunnel->unsent, &worker->chunks, socket);
    if (tunnel->unsent.len == 0 && !tunnel->shut) {
        tunnel->shut = true;
        shutdown(socket->fd, SHUT_WR);
    }
    if (!socket->readable && !socket->read_to_end)
        return;
    if (socket_read(socket, &(struct iovec){worker->input, WORKER_INPUT_LEN}, 1, WORKER_INPUT_LEN) == 0 && tunnel->shut)
        tunnel_free(tunnel, END_CLEAN);
    else if (socket->readable)
        tunnel_wake(tunnel);
}

/* Sends what is still queued, such as a GOAWAY or an alert. */
static void begin_closing(struct tunnel *tunnel, int64_t limit_ms)
{
    if (tunnel->state == TUNNEL_OPEN) {
        h2_write_control(&tunnel->h2, tunnel->shard->worker->batch);
        records_close(&tunnel->records);
        error_free(send_batch(tunnel));
    }
    pool_leave(tunnel);
    end_handshake(tunnel);
    tunnel_enter(tunnel, TUNNEL_CLOSING, run_closing, limit_ms);
    tunnel_wake(tunnel);
}

void tunnel_fail(struct tunnel *tunnel, enum datapath_event event, enum traffic_flag flag, struct error *error)
{
    struct worker *worker = tunnel->shard->worker;
    telemetry_count(worker->datapath->telemetry, event);
    if (tunnel->inbound && tunnel->connection_count == 0) {
        struct traffic traffic = {
            .inbound = true,
            .tunnelled = true,
            .source_address = tunnel->remote,
            .next_hop = tunnel->local,
            .peer_identity = tunnel->peer.identity,
        };
        buffer_truncate(&worker->scratch, 0);
        access_log_closed(&traffic, NULL, error, &worker->scratch);
        telemetry_write_log(worker->datapath->telemetry, buffer_slice(&worker->scratch));
    }
    begin_closing(tunnel, CLOSE_AFTER_FAILURE_MS);
    receiver_lose_streams(tunnel, flag, error);
    error_free(error);
}

static void fail_established(struct tunnel *tunnel, enum datapath_event event, struct error *error)
{
    tunnel_fail(
        tunnel, event, tunnel->h2.greeted ? FLAG_H2_HANDSHAKE_FAILURE : FLAG_CONNECT,
        error_wrap(error, "tunnel %s %s", tunnel->inbound ? "from" : "to", ip_port_to_text(&tunnel->remote).text));
}

void tunnel_check_revocations(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN ||
        !revocations_cover(tunnel->shard->worker->revocations, buffer_slice(&tunnel->peer.chain)))
        return;
    records_close_as_revoked(&tunnel->records);
    tunnel_fail(tunnel, tunnel->inbound ? EVENT_REVOKED_INBOUND : EVENT_REVOKED_OUTBOUND, FLAG_CERT_REVOKED,
                error_new(EKEYREVOKED, "a certificate of %s at %s is revoked", tunnel->peer.identity,
                          ip_port_to_text(&tunnel->remote).text));
}

struct error *tunnel_ending_error(const struct tunnel *tunnel)
{
    int code = tunnel->socket.error;
    return code != 0 ? error_from_errno(code, "the connection failed") : error_new(EPIPE, "the peer closed it");
}

static void lose_peer(struct tunnel *tunnel)
{
    if (tunnel->connection_count == 0)
        begin_closing(tunnel, CLOSE_AFTER_FAILURE_MS);
    else
        fail_established(tunnel, EVENT_TUNNEL_LOST, tunnel_ending_error(tunnel));
}

static void receive_records(struct tunnel *tunnel, struct slice wire)
{
    struct worker *worker = tunnel->shard->worker;
    struct error *error = receiver_take_records(tunnel, &wire);
    if (error) {
        enum datapath_event event = error->code == EPROTO    ? EVENT_TUNNEL_PROTOCOL_ERROR
                                    : error->code == ENOBUFS ? EVENT_TUNNEL_FLOODED
                                    : tunnel->h2.greeted     ? EVENT_TUNNEL_LOST
                                                             : EVENT_TUNNEL_HANDSHAKE_FAILED;
        fail_established(tunnel, event, error);
    } else if (tunnel->records.peer_closed) {
        lose_peer(tunnel);
    } else {
        queue_add(&tunnel->partial_record, &worker->chunks, wire);
    }
}

static void read_records(struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    size_t kept = tunnel->partial_record.len;
    struct iovec span = {worker->input + kept, WORKER_INPUT_LEN - kept};
    ssize_t got = socket_read(&tunnel->socket, &span, 1, span.iov_len);
    if (got == 0)
        lose_peer(tunnel);
    if (got <= 0)
        return;
    queue_copy(&tunnel->partial_record, worker->input);
    queue_clear(&tunnel->partial_record, &worker->chunks);
    receive_records(tunnel, slice_of(worker->input, kept + (size_t)got));
}

static bool has_output(const struct tunnel *tunnel)
{
    return tunnel->unsent.len > 0 || tunnel->h2.control.len > 0 || streams_can_send(tunnel) ||
           records_have_output(&tunnel->records);
}

static bool is_spent(const struct tunnel *tunnel)
{
    return (tunnel->h2.going_away || tunnel->is_inner) && tunnel->connection_count == 0;
}

static void run_open(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, receive_task);
    if (tunnel->socket.readable)
        read_records(tunnel);
    if (tunnel->state != TUNNEL_OPEN)
        return;
    if (deadline_take_expiry(&tunnel->deadline)) {
        deadline_start(&tunnel->shard->worker->reactor, &tunnel->deadline, H2_TICK_MS);
        if (clock_wall_ms() >= tunnel->peer.expires_ms) /* Its streams go on, but new ones need a new handshake. */
            h2_go_away(&tunnel->h2);
        if (!h2_tick(&tunnel->h2)) {
            fail_established(tunnel, EVENT_TUNNEL_TIMED_OUT, error_new(ETIMEDOUT, "the peer does not answer pings"));
            return;
        }
    }
    /* A draining client still sends the requests that were waiting for this tunnel. */
    bool draining = tunnel->shard->pod->datapath->draining &&
                    (tunnel->inbound || tunnel->connection_count == tunnel->h2.streams.len);
    if (deadline_take_expiry(&tunnel->retirement) || draining)
        h2_go_away(&tunnel->h2);
    if (tunnel->socket.readable)
        tunnel_wake(tunnel);
    if ((has_output(tunnel) && tunnel->socket.writable) || is_spent(tunnel))
        tunnel_send_soon(tunnel);
}

static void run_sender(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, send_task);
    if (tunnel->state != TUNNEL_OPEN)
        return;
    struct worker *worker = tunnel->shard->worker;
    queue_write(&tunnel->unsent, &worker->chunks, &tunnel->socket);
    if (tunnel->unsent.len == 0) {
        streams_fill(tunnel, worker->batch);
        struct error *error = send_batch(tunnel);
        if (error) {
            fail_established(tunnel, EVENT_TUNNEL_LOST, error);
            return;
        }
    }
    if (tunnel->socket.error != 0) {
        tunnel_wake(tunnel); /* The peer's last words may say why. */
    } else if (is_spent(tunnel) && tunnel->h2.control.len == 0) {
        h2_queue_last_goaway(&tunnel->h2, H2_NO_ERROR);
        begin_closing(tunnel, CLOSE_TIMEOUT_MS);
    } else if (has_output(tunnel) && tunnel->socket.writable) {
        tunnel_send_soon(tunnel);
    }
}

struct tunnel *tunnel_new(struct shard *shard, const struct ip_port *remote, const struct ip_port *local)
{
    struct tunnel *tunnel = NEW(struct tunnel);
    tunnel->shard = shard;
    tunnel->remote = *remote;
    tunnel->inbound = local != NULL;
    if (local)
        tunnel->local = *local;
    tunnel->socket = (struct watch){.task = &tunnel->receive_task, .fd = -1};
    list_append(&shard->tunnels, &tunnel->link);
    task_init(&tunnel->receive_task, NULL);
    task_init(&tunnel->send_task, run_sender);
    deadline_init(&tunnel->deadline, &tunnel->receive_task);
    deadline_init(&tunnel->retirement, &tunnel->receive_task);
    list_init(&tunnel->handshake_link);
    list_init(&tunnel->connections);
    list_init(&tunnel->senders);
    list_init(&tunnel->pool_link);
    return tunnel;
}

void tunnel_open(struct tunnel *tunnel, struct slice early_records)
{
    struct datapath *datapath = tunnel->shard->pod->datapath;
    end_handshake(tunnel);
    telemetry_count(datapath->telemetry, tunnel->inbound ? EVENT_TUNNEL_OPENED_INBOUND : EVENT_TUNNEL_OPENED_OUTBOUND);
    tunnel_enter(tunnel, TUNNEL_OPEN, run_open, H2_TICK_MS);
    tunnel_check_revocations(tunnel);
    if (tunnel->state != TUNNEL_OPEN)
        return;
    h2_init(&tunnel->h2, !tunnel->inbound, &datapath->h2_limits);
    streams_wake_all(tunnel);
    tunnel_wake(tunnel);
    tunnel_send_soon(tunnel);
    receive_records(tunnel, early_records);
}

void tunnel_resume(struct tunnel *tunnel, enum tunnel_state state)
{
    if (state == TUNNEL_OPEN)
        tunnel_enter(tunnel, TUNNEL_OPEN, run_open, H2_TICK_MS);
    else
        tunnel_enter(tunnel, TUNNEL_CLOSING, run_closing, CLOSE_TIMEOUT_MS);
}
