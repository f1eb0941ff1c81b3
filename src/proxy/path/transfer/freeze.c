#include "proxy/path/transfer/transfer.h"

#include "proxy/path/acceptor.h"
#include "proxy/path/connection/admission.h"
#include "proxy/path/tunnel/tunnel.h"

void datapath_hold_handshakes(struct datapath *datapath, bool hold)
{
    datapath->holds_handshakes = hold;
    if (!hold)
        workers_spread_news(datapath);
}

struct census {
    struct worker *worker;
    struct handshake_counts counts;
};

static void count_handshakes(void *argument)
{
    struct census *census = argument;
    LIST_FOR_EACH (struct shard, shard, &census->worker->shards, link) {
        LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link) {
            census->counts.inbound += tunnel->handshake && tunnel->inbound;
            census->counts.outbound += tunnel->handshake && !tunnel->inbound;
        }
    }
}

struct handshake_counts datapath_count_handshakes(struct datapath *datapath)
{
    struct census census = {0};
    for (uint32_t i = 0; i < datapath->worker_count; i++) {
        census.worker = datapath->workers[i];
        reactor_call(&census.worker->reactor, count_handshakes, &census);
    }
    return census.counts;
}

size_t datapath_count_unsent(const struct datapath *datapath)
{
    size_t len = 0;
    LIST_FOR_EACH (struct datapath_pod, pod, &datapath->pods, link)
        len += pod->buffered;
    return len;
}

static void stop_accepting(void *argument)
{
    struct worker *worker = argument;
    LIST_FOR_EACH (struct shard, shard, &worker->shards, link)
        acceptors_stop(shard);
}

static void finish_doomed(struct shard *shard)
{
    /* Its inner connection has sent nothing, and is routed again. */
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link) {
        if (connection->layer == LAYER_OUTER && connection->state != CONNECTION_OPEN)
            connection_fail(connection, FLAG_CONNECT, error_new(EAGAIN, "the proxy is being replaced"),
                            REMEDY_TRY_AGAIN);
    }
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link) {
        if (connection->state == CONNECTION_DOOMED)
            connection_finish(connection, END_RESET);
    }
}

void datapath_freeze(struct datapath *datapath)
{
    /* In two rounds, so that no socket is on its way from one worker to another. */
    for (uint32_t i = 0; i < datapath->worker_count; i++)
        reactor_call(&datapath->workers[i]->reactor, stop_accepting, datapath->workers[i]);
    for (uint32_t i = 0; i < datapath->worker_count; i++)
        reactor_begin_pause(&datapath->workers[i]->reactor);
    for (uint32_t i = 0; i < datapath->worker_count; i++) {
        struct worker *worker = datapath->workers[i];
        reactor_await_pause(&worker->reactor);
        LIST_FOR_EACH (struct shard, shard, &worker->shards, link)
            finish_doomed(shard);
    }
}

static void mark_sockets(struct shard *shard, bool shared)
{
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link) {
        connection->app.socket.shared = shared;
        connection->peer.socket.shared = shared;
    }
    LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link)
        tunnel->socket.shared = shared;
}

static void serve_shard(struct shard *shard)
{
    mark_sockets(shard, true);
    log_failure(LOG_LEVEL_ERROR, "handover", acceptors_start(shard));
    LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link)
        tunnel_check_revocations(tunnel);
}

/* Every socket is set to be reset by its last close, so asking for a reset is what leaves it alone. */
static void forget_shard(struct shard *shard)
{
    mark_sockets(shard, false);
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link)
        connection_free(connection, END_RESET);
    LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link)
        tunnel_free(tunnel, END_RESET);
}

void datapath_thaw(struct datapath *datapath, enum thaw thaw)
{
    datapath->holds_handshakes = false;
    for (uint32_t i = 0; i < datapath->worker_count; i++) {
        struct worker *worker = datapath->workers[i];
        LIST_FOR_EACH (struct shard, shard, &worker->shards, link)
            (thaw == THAW_AND_SERVE ? serve_shard : forget_shard)(shard);
        admission_recheck(worker, NULL);
        worker_wake_parked(worker);
    }
    for (uint32_t i = 0; i < datapath->worker_count; i++)
        reactor_resume(&datapath->workers[i]->reactor);
    LIST_FOR_EACH (struct datapath_pod, pod, &datapath->pods, link) {
        if (thaw == THAW_AND_FORGET)
            datapath_pod_close_listeners(pod);
    }
}

Handover__Counters *datapath_give_counters(struct datapath *datapath, struct arena *arena)
{
    return telemetry_give_counters(datapath->telemetry, arena);
}

void datapath_add_counters(struct datapath *datapath, const Handover__Counters *counters)
{
    telemetry_add_counters(datapath->telemetry, counters);
}
