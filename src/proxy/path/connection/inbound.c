#include "proxy/path/connection/inbound.h"

#include "base/random.h"
#include "base/sealed.h"
#include "base/text.h"
#include "mesh/authorize.h"
#include "mesh/inbound.h"
#include "proxy/path/connection/proxy_header.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/telemetry/baggage.h"
#include "proxy/path/tunnel/streams.h"

enum {
    STATUS_DENIED = 401,
    MAX_AUTHORITY_LEN = 253 + sizeof(":65535") - 1,
    MAX_BAGGAGE_LEN = 8 * KIB, /* What W3C Baggage asks receivers to take; the rest is ignored. */
};

void request_free(struct request *request)
{
    if (!request)
        return;
    for (size_t i = 0; i < request->tried_count; i++)
        workload_release(request->tried[i]);
    free(request->forwarded_host);
    free(request->baggage);
    buffer_done(&request->proxy_header);
    free(request);
}

static void refuse(struct connection *connection, unsigned status, const char *reason)
{
    connection->refusal_status = (uint16_t)status;
    connection_fail(connection, FLAG_CONNECT, error_new(EINVAL, "%s", reason), REMEDY_NONE);
}

void inbound_start_plaintext(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled)
{
    struct connection *connection = connection_new(shard, true, source, dialled);
    struct error *error = shard_adopt_socket(shard, fd, &connection->peer.socket);
    if (error)
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_NONE);
}

void inbound_start_stream(struct tunnel *tunnel, const struct h2_headers *headers, bool ended)
{
    struct datapath_pod *pod = tunnel->shard->pod;
    struct connection *connection = connection_new(tunnel->shard, true, &tunnel->remote, &tunnel->local);
    h2_accept(&tunnel->h2, &connection->stream.h2, ended);
    stream_join(connection, tunnel);
    connection->peer.drained = connection->peer.ended = ended;
    connection->traffic.tunnelled = true;
    connection->traffic.peer_identity = sealed_hold(tunnel->peer.identity);

    struct slice authority = h2_header(headers, H2_FIELD_AUTHORITY), baggage = h2_header(headers, H2_FIELD_BAGGAGE);
    connection->traffic.authority = slice_dup(slice_take_at_most(&authority, MAX_AUTHORITY_LEN));
    struct request *request = connection->request = NEW(struct request);
    request->forwarded_host = slice_dup(forwarded_host(h2_header(headers, H2_FIELD_FORWARDED)));
    request->baggage =
        slice_dup(slice_take_at_most(&baggage, pod->datapath->settings.no_response_baggage ? 0 : MAX_BAGGAGE_LEN));
    request->from_other_network =
        pod->datapath->settings.is_gateway ||
        (h2_headers_have(headers, H2_FIELD_FORWARDED_NETWORK) &&
         !slice_is_ignoring_case(h2_header(headers, H2_FIELD_FORWARDED_NETWORK), pod->datapath->settings.network));

    if (!slice_is(h2_header(headers, H2_FIELD_METHOD), "CONNECT")) {
        refuse(connection, INBOUND_BAD_REQUEST, "the method is not CONNECT");
    } else if (authority.len > 0) {
        refuse(connection, INBOUND_BAD_REQUEST, "the authority is too long");
    } else if (!datapath_pod_has_room(pod)) {
        telemetry_count(pod->datapath->telemetry, EVENT_POD_QUOTA);
        refuse(connection, INBOUND_UNAVAILABLE, "the pod holds its full share of the proxy's sockets");
    }
}

static struct verdict judge(const struct connection *connection, const struct mesh_index *mesh,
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

static struct inbound_target find_target(const struct connection *connection, const struct mesh_index *mesh,
                                         const struct workload *workload)
{
    if (!connection->request)
        return inbound_plaintext(mesh, workload, connection->target);
    struct inbound_request request = {
        .workload = workload,
        .network = connection->shard->pod->datapath->settings.network,
        .local_ip = connection->target.ip,
        .authority = slice_of_text(connection->traffic.authority),
        .forwarded_host = slice_of_text(connection->request->forwarded_host),
    };
    return inbound_hbone(mesh, &request);
}

static void describe(struct connection *connection, const struct mesh_index *mesh, const struct workload *workload,
                     const struct service *service)
{
    const struct request *request = connection->request;
    const char *network = text_or(connection->shard->pod->datapath->settings.network, workload->network);
    const struct workload *known = request && request->from_other_network
                                       ? NULL
                                       : mesh_workload_at(mesh, network, &connection->traffic.source_address.ip);
    AUTO(workload_release)
    const struct workload *claimed = !known && request ? baggage_parse(slice_of_text(request->baggage)) : NULL;
    traffic_set_route(&connection->traffic, known ? known : claimed, workload, service);
}

/* Returns whether the connection may go on, to *ret_address. */
static bool decide(struct connection *connection, const struct mesh_index *mesh, const struct workload *workload,
                   struct ip_port *ret_address)
{
    struct worker *worker = connection->shard->worker;
    struct inbound_target target = find_target(connection, mesh, workload);
    if (target.status != INBOUND_OK) {
        refuse(connection, target.status, target.reason);
        return false;
    }
    struct verdict verdict = judge(connection, mesh, workload, &target.address);
    if (policy_may_still_come(worker, workload, &verdict) &&
        worker->reactor.now_ms - connection->started_ms < MESH_WAIT_MS) {
        connection_park(connection);
        return false;
    }
    *ret_address = connection->target = target.address;
    describe(connection, mesh, workload, target.service);
    report_verdict(connection, &verdict);
    if (!verdict.enforced.allowed) {
        connection_fail(connection, FLAG_DENY, denial(&verdict.enforced), REMEDY_NONE);
        return false;
    }
    if (target.proxy_protocol) {
        proxy_header_add(&connection->traffic.source_address, &target.requested, connection->traffic.peer_identity,
                         &connection->request->proxy_header);
        if (!worker->datapath->settings.proxy_header_to_pod_ip)
            ret_address->ip = ip_addr_loopback(ip_addr_family(&target.address.ip));
    }
    return true;
}

/* As `decide`, at a network gateway. Policy is left to the server, which alone sees the inner request. */
static bool decide_relay(struct connection *connection, const struct mesh_index *mesh, const struct workload *gateway,
                         struct ip_port *ret_address)
{
    struct request *request = connection->request;
    if (!request) {
        refuse(connection, INBOUND_BAD_REQUEST, "a network gateway takes only tunnels");
        return false;
    }
    const struct route_request wanted = {
        .client = gateway,
        .client_ip = connection->traffic.source_address.ip,
        .network = connection->shard->pod->datapath->settings.network,
        .destination.ip = connection->traffic.next_hop.ip,
        .random = random_u64(),
        .avoid = request->tried,
        .avoid_count = request->tried_count,
    };
    const struct workload *chosen = NULL;
    struct inbound_target target = inbound_relayed(mesh, wanted, slice_of_text(connection->traffic.authority), &chosen);
    describe(connection, mesh, gateway, target.service);
    if (target.status != INBOUND_OK) { /* What went wrong with the last attempt says more. */
        refuse(connection, target.status, connection->failure ? connection->failure->text : target.reason);
        return false;
    }
    request->tried[request->tried_count++] = workload_hold(chosen);
    *ret_address = connection->target = target.address;
    return true;
}

bool inbound_may_retry(const struct connection *connection, enum remedy remedy)
{
    const struct request *request = connection->request;
    return remedy == REMEDY_OTHER_ENDPOINT && request && connection->stream.tunnel && request->tried_count > 0 &&
           request->tried_count < MAX_RELAY_ATTEMPTS;
}

void inbound_admit(struct connection *connection)
{
    const struct mesh_index *mesh;
    const struct workload *workload = connection_borrow_mesh(connection, &mesh);
    if (!workload)
        return;
    struct ip_port address;
    bool is_gateway = connection->shard->pod->datapath->settings.is_gateway;
    bool admitted = (is_gateway ? decide_relay : decide)(connection, mesh, workload, &address);
    worker_return_mesh(connection->shard->worker);
    if (admitted)
        connection_dial(connection, &address);
}

static void respond(struct connection *connection, unsigned status)
{
    struct buffer *text = &connection->shard->worker->scratch;
    buffer_truncate(text, 0);
    buffer_add_decimal(text, status);
    size_t status_len = text->len;
    if (status == INBOUND_OK && !connection->shard->pod->datapath->settings.no_response_baggage)
        baggage_add(connection->traffic.destination, text);

    struct slice rest = buffer_slice(text);
    struct h2_fields fields = {0};
    fields.values[H2_FIELD_STATUS] = slice_take_at_most(&rest, status_len);
    fields.values[H2_FIELD_BAGGAGE] = rest;
    h2_respond(&connection->stream.tunnel->h2, &connection->stream.h2, &fields, status != INBOUND_OK);
    tunnel_send_soon(connection->stream.tunnel);
}

bool inbound_connected(struct connection *connection)
{
    if (!connection->request)
        return true;
    const struct buffer *header = &connection->request->proxy_header;
    struct iovec span = {header->data, header->len};
    if (header->len > 0 && socket_write(&connection->app.socket, &span, 1, span.iov_len) < header->len) {
        refuse(connection, INBOUND_UNAVAILABLE, "the application did not take the PROXY header");
        return false;
    }
    respond(connection, INBOUND_OK);
    stream_open_window(connection);
    return true;
}

void inbound_refuse(struct connection *connection)
{
    unsigned status = connection->flag == FLAG_DENY ? STATUS_DENIED : connection->refusal_status;
    respond(connection, status != 0 ? status : INBOUND_UNAVAILABLE);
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
        struct verdict verdict = judge(connection, mesh, workload, &connection->target);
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

void inbound_recheck(struct worker *worker, const struct reach *reach)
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
