#include "proxy/path/tunnel/tunnel.h"

#include "base/clock.h"
#include "hbone/revocations.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/telemetry/access_log.h"
#include "proxy/path/tunnel/pool.h"
#include "proxy/path/tunnel/streams.h"

enum {
    /* It includes the wait for a new pod's certificate. */
    HANDSHAKE_TIMEOUT_MS = 15000,
    /* For each worker. One that has begun takes some 60 KiB; the oldest makes way for a new one. */
    MAX_INBOUND_HANDSHAKES = 1024,
    CLOSE_TIMEOUT_MS = 60000,
    CLOSE_AFTER_FAILURE_MS = 1000,
};

static struct reactor *reactor_of(const struct tunnel *tunnel)
{
    return &tunnel->shard->worker->reactor;
}

static void enter(struct tunnel *tunnel, enum tunnel_state state, int64_t limit_ms)
{
    tunnel->state = state;
    deadline_start(reactor_of(tunnel), &tunnel->deadline, limit_ms);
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

void tunnel_free(struct tunnel *tunnel, bool reset)
{
    struct shard *shard = tunnel->shard;
    pool_leave(tunnel);
    end_handshake(tunnel);
    shard_close_socket(shard, &tunnel->socket, reset);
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

static void write_wire(struct tunnel *tunnel, struct slice wire)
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
    write_wire(tunnel, wire);
    return NULL;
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
    enter(tunnel, TUNNEL_CLOSING, limit_ms);
    tunnel_wake(tunnel);
}

static void run_closing(struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    struct watch *socket = &tunnel->socket;
    if (socket->fd < 0 || socket->error != 0 || deadline_take_expiry(&tunnel->deadline)) {
        tunnel_free(tunnel, true);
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
        tunnel_free(tunnel, false);
    else if (socket->readable)
        tunnel_wake(tunnel);
}

/* Takes over `error`. A tunnel that has connections is reported through them. */
static void fail(struct tunnel *tunnel, enum datapath_event event, enum traffic_flag flag, struct error *error)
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
    streams_lose_all(tunnel, flag, error);
    error_free(error);
}

static void fail_open(struct tunnel *tunnel, enum datapath_event event, struct error *error)
{
    fail(tunnel, event, tunnel->h2.greeted ? FLAG_H2_HANDSHAKE_FAILURE : FLAG_CONNECT,
         error_wrap(error, "tunnel %s %s", tunnel->inbound ? "from" : "to", ip_port_to_text(&tunnel->remote).text));
}

void tunnel_check_revocations(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN ||
        !revocations_cover(tunnel->shard->worker->revocations, buffer_slice(&tunnel->peer.chain)))
        return;
    records_close_as_revoked(&tunnel->records);
    fail(tunnel, tunnel->inbound ? EVENT_REVOKED_INBOUND : EVENT_REVOKED_OUTBOUND, FLAG_CERT_REVOKED,
         error_new(EKEYREVOKED, "a certificate of %s at %s is revoked", tunnel->peer.identity,
                   ip_port_to_text(&tunnel->remote).text));
}

static struct error *ending_error(const struct tunnel *tunnel)
{
    int code = tunnel->socket.error;
    return code != 0 ? error_from_errno(code, "the connection failed") : error_new(EPIPE, "the peer closed it");
}

static void lose_peer(struct tunnel *tunnel)
{
    if (tunnel->connection_count == 0)
        begin_closing(tunnel, CLOSE_AFTER_FAILURE_MS);
    else
        fail_open(tunnel, EVENT_TUNNEL_LOST, ending_error(tunnel));
}

static void receive_records(struct tunnel *tunnel, struct slice wire)
{
    struct worker *worker = tunnel->shard->worker;
    struct error *error = streams_receive(tunnel, &wire);
    if (error) {
        enum datapath_event event = error->code == EPROTO    ? EVENT_TUNNEL_PROTOCOL_ERROR
                                    : error->code == ENOBUFS ? EVENT_TUNNEL_FLOODED
                                    : tunnel->h2.greeted     ? EVENT_TUNNEL_LOST
                                                             : EVENT_TUNNEL_HANDSHAKE_FAILED;
        fail_open(tunnel, event, error);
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

static void run_open(struct tunnel *tunnel)
{
    if (tunnel->socket.readable)
        read_records(tunnel);
    if (tunnel->state != TUNNEL_OPEN)
        return;
    if (deadline_take_expiry(&tunnel->deadline)) {
        enter(tunnel, TUNNEL_OPEN, H2_TICK_MS);
        if (clock_wall_ms() >= tunnel->peer.expires_ms) /* Its streams go on, but new ones need a new handshake. */
            h2_go_away(&tunnel->h2);
        if (!h2_tick(&tunnel->h2)) {
            fail_open(tunnel, EVENT_TUNNEL_TIMED_OUT, error_new(ETIMEDOUT, "the peer does not answer pings"));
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
            fail_open(tunnel, EVENT_TUNNEL_LOST, error);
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

static void fail_handshake(struct tunnel *tunnel, enum traffic_flag flag, struct error *error)
{
    if (error->code == EACCES && !tunnel->inbound) {
        AUTO_BUFFER struct buffer expected = {0};
        server_identities_describe(&tunnel->expected, &expected);
        error = error_wrap(error, "expected %s", buffer_text(&expected));
    }
    fail(tunnel, error->code == ETIMEDOUT ? EVENT_TUNNEL_TIMED_OUT : EVENT_TUNNEL_HANDSHAKE_FAILED, flag,
         error_wrap(error, "TLS handshake with %s", ip_port_to_text(&tunnel->remote).text));
}

static void open_tunnel(struct tunnel *tunnel, struct slice early_records)
{
    struct datapath *datapath = tunnel->shard->pod->datapath;
    struct error *error = handshake_take_result(tunnel->handshake, &tunnel->records, &tunnel->peer);
    if (error) {
        fail_handshake(tunnel, FLAG_TLS_FAILURE, error);
        return;
    }
    end_handshake(tunnel);
    telemetry_count(datapath->telemetry, tunnel->inbound ? EVENT_TUNNEL_OPENED_INBOUND : EVENT_TUNNEL_OPENED_OUTBOUND);
    enter(tunnel, TUNNEL_OPEN, H2_TICK_MS);
    tunnel_check_revocations(tunnel);
    if (tunnel->state != TUNNEL_OPEN)
        return;
    h2_init(&tunnel->h2, !tunnel->inbound, &datapath->h2_limits);
    streams_wake_all(tunnel);
    tunnel_wake(tunnel);
    tunnel_send_soon(tunnel);
    receive_records(tunnel, early_records);
}

static bool is_expected(const void *expected, const struct spiffe_id *presented)
{
    return server_identities_accept(expected, presented);
}

/* Returns false if the handshake cannot begin, now or ever. */
static bool begin_handshake(struct tunnel *tunnel)
{
    struct shard *shard = tunnel->shard;
    if (shard->no_credentials) {
        fail_handshake(tunnel, FLAG_IDENTITY_ERROR,
                       error_new(ENOKEY, "the pod has no certificate: %s", shard->no_credentials));
        return false;
    }
    if (!shard->credentials || shard->pod->datapath->holds_handshakes) {
        worker_park(shard->worker, &tunnel->receive_task);
        return false;
    }
    struct error *error =
        tunnel->inbound ? handshake_new_server(shard->credentials, &tunnel->handshake)
                        : handshake_new_client(shard->credentials, is_expected, &tunnel->expected, &tunnel->handshake);
    if (error)
        fail_handshake(tunnel, FLAG_TLS_FAILURE, error);
    return !error;
}

static void advance_handshake(struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    struct slice in = {0};
    if (tunnel->socket.readable) {
        ssize_t got =
            socket_read(&tunnel->socket, &(struct iovec){worker->input, WORKER_INPUT_LEN}, 1, WORKER_INPUT_LEN);
        if (got == 0) {
            fail_handshake(tunnel, FLAG_CONNECT, ending_error(tunnel));
            return;
        }
        in = slice_of(worker->input, got > 0 ? (size_t)got : 0);
    }
    AUTO_BUFFER struct buffer out = {0};
    struct error *error = handshake_advance(tunnel->handshake, &in, &out);
    write_wire(tunnel, buffer_slice(&out));
    if (error)
        fail_handshake(tunnel, FLAG_CONNECT, error);
    else if (handshake_is_done(tunnel->handshake))
        open_tunnel(tunnel, in);
    else if (tunnel->socket.readable)
        tunnel_wake(tunnel);
}

static void run_handshake(struct tunnel *tunnel)
{
    queue_write(&tunnel->unsent, &tunnel->shard->worker->chunks, &tunnel->socket);
    if (deadline_take_expiry(&tunnel->deadline)) {
        if (tunnel->shard->credentials)
            fail_handshake(tunnel, FLAG_CONNECT, error_new(ETIMEDOUT, "it took too long"));
        else
            fail_handshake(tunnel, FLAG_IDENTITY_ERROR, error_new(ETIMEDOUT, "the pod has no certificate yet"));
    } else if (tunnel->is_inner && tunnel->connection_count == 0) {
        tunnel_free(tunnel, true);
    } else if (tunnel->inbound && !tunnel->handshake && socket_is_at_end(&tunnel->socket)) {
        tunnel_free(tunnel, false); /* A health check, or a port scan. */
    } else if (tunnel->handshake || ((!tunnel->inbound || tunnel->socket.readable) && begin_handshake(tunnel))) {
        advance_handshake(tunnel);
    }
}

static void run_dialling(struct tunnel *tunnel)
{
    if (tunnel->state == TUNNEL_NEW) {
        struct error *error = shard_dial(tunnel->shard, &tunnel->remote, NULL, &tunnel->socket);
        if (error)
            fail(tunnel, EVENT_TUNNEL_UNREACHABLE, FLAG_CONNECT, error);
        else
            enter(tunnel, TUNNEL_DIALLING, CONNECT_TIMEOUT_MS);
    } else if (tunnel->socket.error != 0) {
        fail(tunnel, EVENT_TUNNEL_UNREACHABLE, FLAG_CONNECT,
             shard_connect_error(&tunnel->remote, tunnel->socket.error));
    } else if (tunnel->socket.writable) {
        enter(tunnel, TUNNEL_HANDSHAKING, HANDSHAKE_TIMEOUT_MS);
        run_handshake(tunnel);
    } else if (deadline_take_expiry(&tunnel->deadline)) {
        fail(tunnel, EVENT_TUNNEL_UNREACHABLE, FLAG_NETWORK_POLICY,
             error_new(ETIMEDOUT, "connect to %s: timed out; does a NetworkPolicy block that port?",
                       ip_port_to_text(&tunnel->remote).text));
    }
}

static void run_receiver(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, receive_task);
    switch (tunnel->state) {
    case TUNNEL_NEW:
    case TUNNEL_DIALLING:
        run_dialling(tunnel);
        return;
    case TUNNEL_HANDSHAKING:
        run_handshake(tunnel);
        return;
    case TUNNEL_OPEN:
        run_open(tunnel);
        return;
    case TUNNEL_CLOSING:
        run_closing(tunnel);
        return;
    }
}

static struct tunnel *tunnel_new(struct shard *shard, const struct ip_port *remote)
{
    struct tunnel *tunnel = NEW(struct tunnel);
    tunnel->shard = shard;
    tunnel->remote = *remote;
    tunnel->socket = (struct watch){.task = &tunnel->receive_task, .fd = -1};
    list_append(&shard->tunnels, &tunnel->link);
    task_init(&tunnel->receive_task, run_receiver);
    task_init(&tunnel->send_task, run_sender);
    deadline_init(&tunnel->deadline, &tunnel->receive_task);
    deadline_init(&tunnel->retirement, &tunnel->receive_task);
    list_init(&tunnel->handshake_link);
    list_init(&tunnel->connections);
    list_init(&tunnel->senders);
    list_init(&tunnel->pool_link);
    return tunnel;
}

static struct tunnel *client_new(struct shard *shard, const struct ip_port *remote, struct server_identities expected)
{
    struct tunnel *tunnel = tunnel_new(shard, remote);
    tunnel->expected = (struct server_identities){workload_hold(expected.workload), service_hold(expected.service)};
    tunnel_wake(tunnel);
    return tunnel;
}

struct tunnel *tunnel_new_outbound(struct shard *shard, const struct route *route)
{
    return client_new(shard, &route->next_hop, route->server);
}

struct tunnel *tunnel_new_inner(struct shard *shard, const struct route *route, int fd)
{
    struct tunnel *tunnel = client_new(shard, &route->next_hop, route->inner);
    tunnel->is_inner = true;
    enter(tunnel, TUNNEL_DIALLING, CONNECT_TIMEOUT_MS);
    AUTO_ERROR struct error *error = shard_adopt_socket(shard, fd, &tunnel->socket);
    if (error)
        tunnel->socket.error = error->code;
    return tunnel;
}

struct tunnel *tunnel_new_in_state(struct shard *shard, const struct ip_port *remote, const struct ip_port *local,
                                   enum tunnel_state state)
{
    struct tunnel *tunnel = tunnel_new(shard, remote);
    tunnel->inbound = local != NULL;
    if (local)
        tunnel->local = *local;
    if (state == TUNNEL_HANDSHAKING) {
        list_append(&shard->worker->handshakes, &tunnel->handshake_link);
        shard->worker->handshake_count++;
    }
    enter(tunnel, state,
          state == TUNNEL_OPEN      ? H2_TICK_MS
          : state == TUNNEL_CLOSING ? CLOSE_TIMEOUT_MS
                                    : HANDSHAKE_TIMEOUT_MS);
    return tunnel;
}

void tunnel_accept(struct shard *shard, int fd, const struct ip_port *remote, const struct ip_port *local)
{
    struct worker *worker = shard->worker;
    if (worker->handshake_count >= MAX_INBOUND_HANDSHAKES) {
        telemetry_count(worker->datapath->telemetry, EVENT_HANDSHAKE_QUOTA);
        tunnel_free(CONTAINER_OF(worker->handshakes.next, struct tunnel, handshake_link), true);
    }
    struct tunnel *tunnel = tunnel_new_in_state(shard, remote, local, TUNNEL_HANDSHAKING);
    struct error *error = shard_adopt_socket(shard, fd, &tunnel->socket);
    if (error)
        fail_handshake(tunnel, FLAG_CONNECT, error);
}
