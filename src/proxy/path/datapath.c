#include "proxy/path/datapath.h"

#include "hbone/credentials.h"
#include "hbone/revocations.h"
#include "proxy/path/acceptor.h"
#include "proxy/path/connection/admission.h"
#include "proxy/path/connection/suspects.h"
#include "proxy/path/lookups/demands.h"
#include "proxy/path/lookups/hosts.h"
#include "proxy/path/tunnel/tunnel.h"

#include <sys/resource.h>

enum {
    MIN_SERVED_STREAMS = 200, /* On one inbound tunnel. Twice what Istio's clients put on one. */
    /* Left for listeners, DNS and the control path. */
    RESERVED_DESCRIPTORS_PERCENT = 10,
};

static uint32_t clamp(uint32_t value, uint32_t low, uint32_t high)
{
    return value < low ? low : value > high ? high : value;
}

static void run_recheck(struct task *task)
{
    admission_recheck(CONTAINER_OF(task, struct worker, recheck), NULL);
}

struct error *datapath_start(struct event_base *loop, const struct datapath_settings *settings,
                             const struct mesh_index *mesh, const struct datapath_demand *demand, struct datapath **ret)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return error_from_errno(errno, "read the limit on open files");
    struct datapath *datapath = xcalloc(1, sizeof(*datapath) + settings->workers * sizeof(struct worker *));
    datapath->settings = *settings;
    datapath->h2_limits = (struct h2_limits){
        .stream_window = clamp(settings->stream_window, H2_DEFAULT_WINDOW, FIRST_STREAM_WINDOW),
        .session_window = clamp(settings->tunnel_window, H2_DEFAULT_WINDOW, H2_MAX_WINDOW),
        .frame_size = clamp(settings->max_frame_size, H2_DEFAULT_FRAME_SIZE, H2_MAX_FRAME_SIZE),
        .streams = clamp(settings->pool_streams, MIN_SERVED_STREAMS, UINT32_MAX),
    };
    datapath->mesh = mesh;
    /* A change must not wait behind an endless run of readers. */
    datapath->mesh_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    datapath->descriptor_limit = descriptors.rlim_cur - descriptors.rlim_cur / 100 * RESERVED_DESCRIPTORS_PERCENT;
    list_init(&datapath->pods);

    struct error *error = telemetry_start(settings->workers, settings->dropped_labels, &datapath->telemetry);
    if (!error)
        error = hosts_new(loop, workers_spread_news, datapath, &datapath->hosts);
    if (!error && demand->subscribe)
        error = demands_new(loop, demand, workers_spread_news, datapath, &datapath->demands);
    for (uint32_t i = 0; !error && i < settings->workers; i++)
        error = worker_start(datapath, i, run_recheck, &datapath->workers[datapath->worker_count++]);
    if (error)
        datapath_stop(datapath);
    else
        *ret = datapath;
    return error;
}

void datapath_stop(struct datapath *datapath)
{
    if (!datapath)
        return;
    LIST_FOR_EACH (struct datapath_pod, pod, &datapath->pods, link)
        datapath_remove_pod(pod);
    for (uint32_t i = 0; i < datapath->worker_count; i++)
        worker_free(datapath->workers[i]);
    demands_free(datapath->demands);
    hosts_free(datapath->hosts);
    revocations_free(datapath->revocations);
    telemetry_stop(datapath->telemetry);
    free(datapath);
}

void datapath_mesh_change_begin(struct datapath *datapath)
{
    pthread_rwlock_wrlock(&datapath->mesh_lock);
}

struct recheck {
    struct worker *worker;
    const struct reach *reach;
};

static void recheck_policy(void *argument)
{
    const struct recheck *recheck = argument;
    admission_recheck(recheck->worker, recheck->reach);
}

void datapath_mesh_change_end(struct datapath *datapath, const struct reach *reach)
{
    pthread_rwlock_unlock(&datapath->mesh_lock);
    for (uint32_t i = 0; !reach_is_empty(reach) && i < datapath->worker_count; i++)
        reactor_call(&datapath->workers[i]->reactor, recheck_policy, &(struct recheck){datapath->workers[i], reach});
    workers_spread_news(datapath);
}

void datapath_meet_demand(struct datapath *datapath, const char *name, bool is_met)
{
    demands_set_met(datapath->demands, name, is_met);
}

static void recheck_revocations(void *argument)
{
    struct worker *worker = argument;
    worker->revocations = worker->datapath->revocations;
    LIST_FOR_EACH (struct shard, shard, &worker->shards, link) {
        LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link)
            tunnel_check_revocations(tunnel);
    }
}

void datapath_set_revocations(struct datapath *datapath, struct revocations *revocations)
{
    struct revocations *before = datapath->revocations;
    datapath->revocations = revocations;
    for (uint32_t i = 0; i < datapath->worker_count; i++)
        reactor_call(&datapath->workers[i]->reactor, recheck_revocations, datapath->workers[i]);
    revocations_free(before);
}

struct shard_call {
    void (*function)(struct shard *shard, void *argument);
    struct shard *shard;
    void *argument;
};

static void run_shard_call(void *argument)
{
    struct shard_call *call = argument;
    call->function(call->shard, call->argument);
}

/* Runs `function` on each worker in turn. */
static void call_shards(struct datapath_pod *pod, void (*function)(struct shard *shard, void *argument), void *argument)
{
    for (uint32_t i = 0; i < pod->datapath->worker_count; i++) {
        struct shard *shard = &pod->shards[i];
        reactor_call(&shard->worker->reactor, run_shard_call, &(struct shard_call){function, shard, argument});
    }
}

static void join_worker(struct shard *shard, void *unused UNUSED)
{
    list_append(&shard->worker->shards, &shard->link);
}

static void start_accepting(struct shard *shard, void *ret_error)
{
    struct error **error = ret_error;
    if (!*error)
        *error = acceptors_start(shard);
}

struct error *datapath_adopt_pod(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                                 const int listeners[DATAPATH_LISTENERS], struct datapath_pod **ret)
{
    TRY(datapath_pod_new(datapath, name, netns_fd, listeners, ret));
    list_append(&datapath->pods, &(*ret)->link);
    call_shards(*ret, join_worker, NULL);
    return NULL;
}

struct error *datapath_add_pod(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                               struct datapath_pod **ret)
{
    struct datapath_pod *pod;
    TRY(datapath_adopt_pod(datapath, name, netns_fd, NULL, &pod));
    struct error *error = NULL;
    call_shards(pod, start_accepting, (void *)&error);
    if (error)
        datapath_remove_pod(pod);
    else
        *ret = pod;
    return error;
}

static void stop_accepting(struct shard *shard, void *unused UNUSED)
{
    acceptors_stop(shard);
}

/* Posted tasks run in order, so any later call finds each socket that one worker has passed to another. */
static void stop_listening(struct datapath_pod *pod)
{
    call_shards(pod, stop_accepting, NULL);
    datapath_pod_close_listeners(pod);
}

static void leave_worker(struct shard *shard, void *unused UNUSED)
{
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link)
        connection_abort(connection, FLAG_CONNECT, error_new(ECANCELED, "the proxy no longer serves this pod"));
    LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link)
        tunnel_free(tunnel, END_RESET);
    hbone_credentials_unref(shard->credentials);
    free(shard->no_credentials);
    suspects_free(shard->suspects);
    list_remove(&shard->link);
}

void datapath_remove_pod(struct datapath_pod *pod)
{
    stop_listening(pod);
    call_shards(pod, leave_worker, NULL);
    datapath_pod_free(pod);
}

struct credentials_news {
    struct hbone_credentials *credentials;
    const char *reason;
};

static void replace_credentials(struct shard *shard, void *argument)
{
    const struct credentials_news *news = argument;
    hbone_credentials_unref(shard->credentials);
    free(shard->no_credentials);
    shard->credentials = news->credentials ? hbone_credentials_ref(news->credentials) : NULL;
    shard->no_credentials = news->reason ? xstrdup(news->reason) : NULL;
    worker_wake_parked(shard->worker);
}

void datapath_set_credentials(struct datapath_pod *pod, struct hbone_credentials *credentials)
{
    call_shards(pod, replace_credentials, &(struct credentials_news){.credentials = credentials});
}

void datapath_set_no_credentials(struct datapath_pod *pod, const char *reason)
{
    call_shards(pod, replace_credentials, &(struct credentials_news){.reason = reason});
}

static void retire_tunnels(struct shard *shard, void *unused UNUSED)
{
    LIST_FOR_EACH (struct tunnel, tunnel, &shard->tunnels, link)
        tunnel_wake(tunnel);
}

static void accept_queued(struct shard *shard, void *unused UNUSED)
{
    acceptors_empty_queues(shard);
}

void datapath_drain(struct datapath *datapath)
{
    datapath->draining = true;
    LIST_FOR_EACH (struct datapath_pod, pod, &datapath->pods, link) {
        call_shards(pod, accept_queued, NULL);
        stop_listening(pod);
        call_shards(pod, retire_tunnels, NULL);
    }
}

size_t datapath_count_sockets(struct datapath *datapath)
{
    return datapath->sockets;
}

struct visitor {
    void (*visit)(void *context, const struct connection_summary *connection);
    void *context;
};

static void visit_shard(struct shard *shard, void *argument)
{
    const struct visitor *visitor = argument;
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link) {
        const struct traffic *traffic = &connection->traffic;
        struct connection_summary summary = {
            .inbound = traffic->inbound,
            .tunnelled = traffic->tunnelled,
            .crosses_networks = connection->layer == LAYER_INNER,
            .source = traffic->source_address,
            .target = connection->target,
            .next_hop = traffic->next_hop,
            .service = traffic->service ? traffic->service->hostname : NULL,
            .peer_identity = traffic->peer_identity,
            .bytes_sent = connection->app.bytes_read,
            .bytes_received = connection->peer.bytes_read,
            .age_ms = shard->worker->reactor.now_ms - connection->started_ms,
        };
        if (connection->state == CONNECTION_OPEN && connection->layer != LAYER_OUTER)
            visitor->visit(visitor->context, &summary);
    }
}

void datapath_visit_connections(struct datapath_pod *pod,
                                void (*visit)(void *context, const struct connection_summary *connection),
                                void *context)
{
    call_shards(pod, visit_shard, &(struct visitor){visit, context});
}

void datapath_write_metrics(struct datapath *datapath, struct buffer *out)
{
    struct telemetry_levels levels = {0};
    LIST_FOR_EACH (struct datapath_pod, pod, &datapath->pods, link) {
        levels.buffered_bytes += pod->buffered;
        for (uint32_t i = 0; i < datapath->worker_count; i++) {
            const struct acceptor *acceptors = pod->shards[i].acceptors;
            levels.outbound_sockets += acceptors[PORT_OUTBOUND].accepted;
            levels.inbound_sockets += acceptors[PORT_INBOUND_PLAINTEXT].accepted + acceptors[PORT_HBONE].accepted;
        }
    }
    telemetry_write_metrics(datapath->telemetry, &levels, out);
    hosts_write_metrics(datapath->hosts, out);
}

json_t *datapath_list_denials(struct datapath *datapath)
{
    return denials_to_json(datapath->telemetry->denials);
}
