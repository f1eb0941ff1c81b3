#include "proxy/path/connection/admission.h"

struct verdict admission_judge(const struct connection *connection, const struct mesh_index *mesh,
                               const struct workload *workload, const struct ip_port *target)
{
    struct spiffe_id peer;
    struct authorization_request request = {
        .workload = workload,
        .peer = spiffe_parse(slice_of_text(connection->traffic.peer_identity), &peer) ? &peer : NULL,
        .source = connection->traffic.source_address.ip,
        .destination = *target,
    };
    return authorize(mesh, &request, NULL);
}

static struct error *denial(const struct decision *decision)
{
    AUTO_BUFFER struct buffer text = {0};
    decision_describe(decision, &text);
    return error_new(EACCES, "%s", buffer_text(&text));
}

/* istiod can send a workload before a policy that it names, and can name one that it never sends. */
static bool policy_may_still_come(const struct worker *worker, const struct workload *workload,
                                  const struct verdict *verdict)
{
    return verdict->missing_policy && worker->reactor.now_ms - workload->received_ms < MESH_WAIT_MS;
}

static void log_decision(const struct connection *connection, enum log_level level, const char *tense,
                         const struct decision *decision)
{
    if (!log_enabled(level, "policy"))
        return;
    const struct datapath_pod *pod = connection->shard->pod;
    AUTO_BUFFER struct buffer text = {0};
    decision_describe(decision, &text);
    telemetry_log(pod->datapath->telemetry, level, "policy", "the connection from %s to %s/%s:%u %s %s",
                  ip_port_to_text(&connection->traffic.source_address).text, pod->namespace, pod->name,
                  connection->target.port, tense, buffer_text(&text));
}

static void report_verdict(const struct connection *connection, const struct verdict *verdict)
{
    const struct datapath_pod *pod = connection->shard->pod;
    struct telemetry *telemetry = pod->datapath->telemetry;
    if (verdict->missing_policy) {
        telemetry_count(telemetry, EVENT_POLICY_MISSING);
        telemetry_log(telemetry, LOG_LEVEL_WARN, "policy", "pod %s/%s names policy %s, which has not arrived",
                      pod->namespace, pod->name, verdict->missing_policy);
    }
    log_decision(connection, pod->datapath->settings.logs_decisions ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, "is",
                 &verdict->enforced);
    if (verdict->has_dry_run && verdict->dry_run.allowed != verdict->enforced.allowed)
        log_decision(connection, LOG_LEVEL_INFO, "would by the dry run be", &verdict->dry_run);
}

bool admission_must_wait(const struct connection *connection, const struct workload *workload,
                         const struct verdict *verdict)
{
    const struct worker *worker = connection->shard->worker;
    return policy_may_still_come(worker, workload, verdict) &&
           worker->reactor.now_ms - connection->started_ms < MESH_WAIT_MS;
}

bool admission_enforce(struct connection *connection, const struct verdict *verdict)
{
    report_verdict(connection, verdict);
    if (!verdict->enforced.allowed)
        connection_fail(connection, FLAG_DENY, denial(&verdict->enforced), REMEDY_NONE);
    return verdict->enforced.allowed;
}

/* Returns whether any verdict has to wait. */
static bool recheck_shard(struct shard *shard, const struct mesh_index *mesh, const struct reach *reach)
{
    bool undecided = false;
    const struct workload *current = datapath_pod_workload(shard->pod, mesh);
    if (reach && current && !reach_covers(reach, current))
        return false;
    LIST_FOR_EACH (struct connection, connection, &shard->connections, link) {
        if (!connection->traffic.inbound || !connection->traffic.routed || connection->state == CONNECTION_DOOMED)
            continue;
        /* A pod that is being deleted leaves the mesh before its connections end. */
        const struct workload *workload = current ? current : connection->traffic.destination;
        struct verdict verdict = admission_judge(connection, mesh, workload, &connection->target);
        if (verdict.enforced.allowed)
            continue;
        if (verdict.enforced.reason == DENIED_BY_DEFAULT && policy_may_still_come(shard->worker, workload, &verdict))
            undecided = true;
        else
            connection_fail(connection, FLAG_DENY, error_wrap(denial(&verdict.enforced), "after a policy change"),
                            REMEDY_NONE);
    }
    return undecided;
}

void admission_recheck(struct worker *worker, const struct reach *reach)
{
    if (worker->datapath->settings.is_gateway)
        return;
    const struct mesh_index *mesh = worker_borrow_mesh(worker);
    bool undecided = !mesh;
    if (mesh) {
        LIST_FOR_EACH (struct shard, shard, &worker->shards, link)
            undecided |= recheck_shard(shard, mesh, reach);
        worker_return_mesh(worker);
    }
    if (undecided)
        deadline_start(&worker->reactor, &worker->recheck_deadline, PARKED_POLL_MS);
}
