#include "proxy/path/connection/connection.h"

#include "proxy/path/connection/request.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/telemetry/access_log.h"
#include "proxy/path/tunnel/streams.h"

static struct side *dialled_side(struct connection *connection)
{
    return connection->traffic.inbound ? &connection->app : &connection->peer;
}

struct connection *connection_new(struct shard *shard, const struct ip_port *source, const struct ip_port *dialled)
{
    struct connection *connection = NEW(struct connection);
    connection->shard = shard;
    list_append(&shard->connections, &connection->link);
    task_init(&connection->task, NULL);
    deadline_init(&connection->deadline, &connection->task);
    connection->app.socket = connection->peer.socket = (struct watch){.task = &connection->task, .fd = -1};
    list_init(&connection->stream.link);
    list_init(&connection->stream.sender_link);
    connection->traffic = (struct traffic){.source_address = *source, .next_hop = *dialled};
    connection->target = *dialled;
    connection->started_ms = connection_reactor(connection)->now_ms;
    return connection;
}

void connection_park(struct connection *connection)
{
    worker_park(connection->shard->worker, &connection->task);
    deadline_start(connection_reactor(connection), &connection->deadline, PARKED_POLL_MS);
}

const struct workload *connection_borrow_mesh(struct connection *connection, const struct mesh_index **ret_mesh)
{
    struct worker *worker = connection->shard->worker;
    const struct datapath_pod *pod = connection->shard->pod;
    const struct mesh_index *mesh = *ret_mesh = worker_borrow_mesh(worker);
    const struct workload *workload = mesh ? datapath_pod_workload(pod, mesh) : NULL;
    if (workload) {
        deadline_stop(&connection->deadline);
        return workload;
    }
    if (!mesh || worker->reactor.now_ms - connection->started_ms < MESH_WAIT_MS)
        connection_park(connection);
    else
        connection_fail(connection, FLAG_CONNECT,
                        error_new(ENOENT, "the control plane has not described pod %s/%s", pod->namespace, pod->name),
                        REMEDY_NONE);
    if (mesh)
        worker_return_mesh(worker);
    return NULL;
}

void connection_dial(struct connection *connection, const struct ip_port *to)
{
    bool delivers = connection->traffic.inbound && !connection->shard->pod->datapath->settings.is_gateway;
    const struct ip_addr *client = delivers ? &connection->traffic.source_address.ip : NULL;
    struct error *error = shard_dial(connection->shard, to, client, &dialled_side(connection)->socket);
    if (error) {
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_OTHER_ENDPOINT);
        return;
    }
    connection->state = CONNECTION_CONNECTING;
    deadline_start(connection_reactor(connection), &connection->deadline, CONNECT_TIMEOUT_MS);
}

bool connection_await_connect(struct connection *connection)
{
    const struct watch *socket = &dialled_side(connection)->socket;
    int code = socket_failed_to_connect(socket) ? socket->error : 0;
    if (code == 0 && (socket->writable || socket->error != 0))
        return true;
    if (code != 0 || deadline_take_expiry(&connection->deadline)) {
        const struct ip_port *to = connection->traffic.inbound ? &connection->target : &connection->traffic.next_hop;
        connection_fail(connection, FLAG_CONNECT, shard_connect_error(to, code ? code : ETIMEDOUT),
                        REMEDY_OTHER_ENDPOINT);
    }
    return false;
}

static struct connection *take_other_layer(struct attempts *attempts)
{
    if (attempts->other_layer)
        attempts->other_layer->attempts->other_layer = NULL;
    return TAKE_PTR(attempts->other_layer);
}

static void end_setup(struct connection *connection)
{
    if (connection->traffic.inbound) {
        request_free(TAKE_PTR(connection->request));
    } else if (connection->attempts) {
        take_other_layer(connection->attempts);
        attempts_free(TAKE_PTR(connection->attempts));
    }
}

static void join_series(struct connection *connection)
{
    struct worker *worker = connection->shard->worker;
    connection->tally = series_join(worker->datapath->telemetry->series, worker->index, &connection->traffic,
                                    &worker->scratch, worker->reactor.now_ms);
}

/* A connection counts once, with the route that it ended up on. */
static void count_opened(struct connection *connection)
{
    struct worker *worker = connection->shard->worker;
    struct telemetry *telemetry = worker->datapath->telemetry;
    join_series(connection);
    tally_count_opened(connection->tally);
    buffer_truncate(&worker->scratch, 0);
    access_log_opened(&connection->traffic, &worker->scratch);
    telemetry_write_log(telemetry, buffer_slice(&worker->scratch));
}

void connection_open(struct connection *connection)
{
    connection->state = CONNECTION_OPEN;
    connection->moved_ms = connection_reactor(connection)->now_ms;
    deadline_stop(&connection->deadline);
    connection_note_failure(connection, FLAG_NONE, NULL); /* An earlier attempt may have failed. */
    end_setup(connection);
    if (connection->layer != LAYER_OUTER)
        count_opened(connection);
    /* A stream's data may have come before its answer. */
    connection_count_bytes(connection, &connection->peer, connection->app.backlog.len);
}

void connection_reopen(struct connection *connection)
{
    connection->moved_ms = connection_reactor(connection)->now_ms;
    if (connection->layer != LAYER_OUTER)
        join_series(connection);
}

void connection_note_failure(struct connection *connection, enum traffic_flag flag, struct error *failure)
{
    error_free(connection->failure);
    connection->failure = failure;
    connection->flag = flag;
}

/* Only a network gateway has another endpoint to try. */
static bool may_retry_inbound(const struct connection *connection, enum remedy remedy)
{
    const struct request *request = connection->request;
    return remedy == REMEDY_OTHER_ENDPOINT && request && connection->stream.tunnel && request->tried_count > 0 &&
           request->tried_count < MAX_RELAY_ATTEMPTS;
}

/* Both layers of a connection to another network fail together, and only the inner one is routed again. */
static bool may_retry_outbound(struct connection *connection, enum remedy remedy)
{
    if (!connection->attempts)
        return false;
    struct connection *other = take_other_layer(connection->attempts);
    if (connection->layer == LAYER_OUTER) {
        if (other)
            connection_fail(other, connection->flag,
                            error_new(connection->failure->code, "the network gateway: %s", connection->failure->text),
                            remedy);
        return false;
    }
    if (other)
        connection_fail(other, FLAG_CONNECT, error_new(ECANCELED, "the inner connection has failed"), REMEDY_NONE);
    return attempts_note_failure(connection->attempts, &connection->shard->suspects,
                                 connection_reactor(connection)->now_ms, connection->traffic.destination, remedy);
}

void connection_fail(struct connection *connection, enum traffic_flag flag, struct error *failure, enum remedy remedy)
{
    if (connection->state == CONNECTION_DOOMED) {
        error_free(failure);
        return;
    }
    connection_note_failure(connection, flag, failure);
    connection_wake(connection);
    bool retries =
        connection->traffic.inbound ? may_retry_inbound(connection, remedy) : may_retry_outbound(connection, remedy);
    connection->state = retries ? CONNECTION_ROUTING : CONNECTION_DOOMED;
    if (!retries)
        return;
    if (!connection->traffic.inbound)
        stream_leave(connection, H2_CANCEL);
    shard_close_socket(connection->shard, &dialled_side(connection)->socket, END_RESET);
}

void connection_abort(struct connection *connection, enum traffic_flag flag, struct error *failure)
{
    connection_fail(connection, flag, failure, REMEDY_NONE);
    connection_finish(connection, END_RESET);
}

static void report(struct connection *connection)
{
    struct worker *worker = connection->shard->worker;
    struct telemetry *telemetry = worker->datapath->telemetry;
    bool is_outer = connection->layer == LAYER_OUTER;
    if (is_outer && (!connection->failure || connection->attempts)) /* The inner one says it all. */
        return;
    if (connection->traffic.routed && !connection->tally && !is_outer)
        count_opened(connection);
    if (connection->tally)
        tally_count_closed(connection->tally, connection->flag);
    else if (!is_outer)
        telemetry_count(telemetry, EVENT_NOT_ROUTED);
    if (connection->failure)
        denials_note(telemetry->denials, &(struct denial){&connection->traffic, connection->target, connection->flag,
                                                          connection->failure->text, connection->shard->pod->namespace,
                                                          connection->shard->pod->name});

    struct traffic_totals totals = {
        .sent = connection->app.bytes_read,
        .received = connection->peer.bytes_read,
        .duration_ms = worker->reactor.now_ms - connection->started_ms,
    };
    buffer_truncate(&worker->scratch, 0);
    access_log_closed(&connection->traffic, &totals, connection->failure, &worker->scratch);
    telemetry_write_log(telemetry, buffer_slice(&worker->scratch));
}

static void close_side(struct connection *connection, struct side *side, enum socket_end end)
{
    struct shard *shard = connection->shard;
    shard_close_socket(shard, &side->socket, end);
    if (side->backlog.len > 0)
        shard->pod->buffered -= side->backlog.len;
    queue_clear(&side->backlog, &shard->worker->chunks);
}

void connection_finish(struct connection *connection, enum socket_end end)
{
    report(connection);
    if (connection->traffic.inbound && connection->stream.h2.id != 0 && !connection->stream.h2.answered)
        request_refuse(connection);
    connection_free(connection, end);
}

void connection_free(struct connection *connection, enum socket_end end)
{
    struct worker *worker = connection->shard->worker;
    if (connection->tally)
        series_leave(worker->datapath->telemetry->series, connection->tally, worker->reactor.now_ms);
    stream_leave(connection, connection->stream.h2.answered ? H2_CONNECT_ERROR : H2_CANCEL);
    close_side(connection, &connection->app, end);
    close_side(connection, &connection->peer, end);
    if (connection_port(connection) != PORT_HBONE) /* There, it is the tunnel that was accepted. */
        shard_forget_accepted(connection->shard, connection_port(connection));

    end_setup(connection);
    list_remove(&connection->link);
    task_cancel(&connection->task);
    deadline_stop(&connection->deadline);
    traffic_done(&connection->traffic);
    error_free(connection->failure);
    free(connection);
}

void side_note_drained(struct side *side)
{
    side->drained = true;
    side->ended = socket_ended_cleanly(&side->socket);
}

void connection_count_bytes(struct connection *connection, struct side *from, size_t len)
{
    from->bytes_read += len;
    bool from_client = (from == &connection->peer) == connection->traffic.inbound;
    if (connection->tally)
        tally_add(from_client ? &connection->tally->received : &connection->tally->sent, len);
    connection->moved_ms = connection_reactor(connection)->now_ms;
}

void connection_queue_rest(struct connection *connection, struct side *to, const struct iovec *spans, size_t count,
                           size_t taken)
{
    struct datapath_pod *pod = connection->shard->pod;
    size_t before = to->backlog.len;
    queue_add_spans(&to->backlog, &connection->shard->worker->chunks, spans, count, taken);
    pod->buffered += to->backlog.len - before;
    if (pod->buffered <= POD_BUFFER_HARD_LIMIT || to->backlog.len <= FIRST_STREAM_WINDOW / 2)
        return;
    telemetry_count(pod->datapath->telemetry, EVENT_POD_BUFFER);
    connection_fail(
        connection, FLAG_CONNECT,
        error_new(ENOBUFS, "the pod's connections have left more than %zu MiB unread", POD_BUFFER_HARD_LIMIT / MIB),
        REMEDY_NONE);
}

size_t connection_flush(struct connection *connection, struct side *to)
{
    size_t before = to->backlog.len;
    if (before == 0)
        return 0;
    struct worker *worker = connection->shard->worker;
    if (queue_write(&to->backlog, &worker->chunks, &to->socket) > 0)
        connection->moved_ms = worker->reactor.now_ms;
    if (to->socket.error != 0)
        queue_clear(&to->backlog, &worker->chunks);
    connection->shard->pod->buffered -= before - to->backlog.len;
    return before - to->backlog.len;
}
