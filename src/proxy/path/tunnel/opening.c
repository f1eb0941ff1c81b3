#include "proxy/path/tunnel/opening.h"

#include "proxy/path/loop/socket.h"

enum {
    /* It includes the wait for a new pod's certificate. */
    HANDSHAKE_TIMEOUT_MS = 15000,
    /* For each worker. One that has begun takes some 60 KiB; the oldest makes way for a new one. */
    MAX_INBOUND_HANDSHAKES = 1024,
};

static void fail_handshake(struct tunnel *tunnel, enum traffic_flag flag, struct error *error)
{
    if (error->code == EACCES && !tunnel->inbound) {
        AUTO_BUFFER struct buffer expected = {0};
        server_identities_describe(&tunnel->expected, &expected);
        error = error_wrap(error, "expected %s", buffer_text(&expected));
    }
    tunnel_fail(tunnel, error->code == ETIMEDOUT ? EVENT_TUNNEL_TIMED_OUT : EVENT_TUNNEL_HANDSHAKE_FAILED, flag,
                error_wrap(error, "TLS handshake with %s", ip_port_to_text(&tunnel->remote).text));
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

static void finish_handshake(struct tunnel *tunnel, struct slice early_records)
{
    struct error *error = handshake_take_result(tunnel->handshake, &tunnel->records, &tunnel->peer);
    if (error)
        fail_handshake(tunnel, FLAG_TLS_FAILURE, error);
    else
        tunnel_open(tunnel, early_records);
}

static void advance_handshake(struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    struct slice in = {0};
    if (tunnel->socket.readable) {
        ssize_t got =
            socket_read(&tunnel->socket, &(struct iovec){worker->input, WORKER_INPUT_LEN}, 1, WORKER_INPUT_LEN);
        if (got == 0) {
            fail_handshake(tunnel, FLAG_CONNECT, tunnel_ending_error(tunnel));
            return;
        }
        in = slice_of(worker->input, got > 0 ? (size_t)got : 0);
    }
    AUTO_BUFFER struct buffer out = {0};
    struct error *error = handshake_advance(tunnel->handshake, &in, &out);
    if (error) {
        fail_handshake(tunnel, FLAG_CONNECT, error);
        tunnel_write(tunnel, buffer_slice(&out)); /* The alert. A peer that has seen it finds the failure counted. */
        return;
    }
    tunnel_write(tunnel, buffer_slice(&out));
    if (handshake_is_done(tunnel->handshake))
        finish_handshake(tunnel, in);
    else if (tunnel->socket.readable)
        tunnel_wake(tunnel);
}

static void run_handshake(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, receive_task);
    queue_write(&tunnel->unsent, &tunnel->shard->worker->chunks, &tunnel->socket);
    if (deadline_take_expiry(&tunnel->deadline)) {
        if (tunnel->shard->credentials)
            fail_handshake(tunnel, FLAG_CONNECT, error_new(ETIMEDOUT, "it took too long"));
        else
            fail_handshake(tunnel, FLAG_IDENTITY_ERROR, error_new(ETIMEDOUT, "the pod has no certificate yet"));
    } else if (tunnel->is_inner && tunnel->connection_count == 0) {
        tunnel_free(tunnel, END_RESET);
    } else if (tunnel->inbound && !tunnel->handshake && socket_is_at_end(&tunnel->socket)) {
        tunnel_free(tunnel, END_CLEAN); /* A health check, or a port scan. */
    } else if (tunnel->handshake || ((!tunnel->inbound || tunnel->socket.readable) && begin_handshake(tunnel))) {
        advance_handshake(tunnel);
    }
}

static void run_dialling(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, receive_task);
    if (tunnel->state == TUNNEL_NEW) {
        struct error *error = shard_dial(tunnel->shard, &tunnel->remote, NULL, &tunnel->socket);
        if (error)
            tunnel_fail(tunnel, EVENT_TUNNEL_UNREACHABLE, FLAG_CONNECT, error);
        else
            tunnel_enter(tunnel, TUNNEL_DIALLING, run_dialling, CONNECT_TIMEOUT_MS);
    } else if (tunnel->socket.error != 0) {
        tunnel_fail(tunnel, EVENT_TUNNEL_UNREACHABLE, FLAG_CONNECT,
                    shard_connect_error(&tunnel->remote, tunnel->socket.error));
    } else if (tunnel->socket.writable) {
        tunnel_enter(tunnel, TUNNEL_HANDSHAKING, run_handshake, HANDSHAKE_TIMEOUT_MS);
        run_handshake(task);
    } else if (deadline_take_expiry(&tunnel->deadline)) {
        tunnel_fail(tunnel, EVENT_TUNNEL_UNREACHABLE, FLAG_NETWORK_POLICY,
                    error_new(ETIMEDOUT, "connect to %s: timed out; does a NetworkPolicy block that port?",
                              ip_port_to_text(&tunnel->remote).text));
    }
}

static struct tunnel *client_new(struct shard *shard, const struct ip_port *remote, struct server_identities expected)
{
    struct tunnel *tunnel = tunnel_new(shard, remote, NULL);
    tunnel->expected = (struct server_identities){workload_hold(expected.workload), service_hold(expected.service)};
    tunnel->receive_task.run = run_dialling;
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
    tunnel_enter(tunnel, TUNNEL_DIALLING, run_dialling, CONNECT_TIMEOUT_MS);
    AUTO_ERROR struct error *error = shard_adopt_socket(shard, fd, &tunnel->socket);
    if (error)
        tunnel->socket.error = error->code;
    return tunnel;
}

void tunnel_await_client(struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    list_append(&worker->handshakes, &tunnel->handshake_link);
    worker->handshake_count++;
    tunnel_enter(tunnel, TUNNEL_HANDSHAKING, run_handshake, HANDSHAKE_TIMEOUT_MS);
}

void tunnel_accept(struct shard *shard, int fd, const struct ip_port *remote, const struct ip_port *local)
{
    struct worker *worker = shard->worker;
    if (worker->handshake_count >= MAX_INBOUND_HANDSHAKES) {
        telemetry_count(worker->datapath->telemetry, EVENT_HANDSHAKE_QUOTA);
        tunnel_free(CONTAINER_OF(worker->handshakes.next, struct tunnel, handshake_link), END_RESET);
    }
    struct tunnel *tunnel = tunnel_new(shard, remote, local);
    tunnel_await_client(tunnel);
    struct error *error = shard_adopt_socket(shard, fd, &tunnel->socket);
    if (error)
        fail_handshake(tunnel, FLAG_CONNECT, error);
}
