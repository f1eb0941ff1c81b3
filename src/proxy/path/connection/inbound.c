#include "proxy/path/connection/inbound.h"

#include "base/random.h"
#include "base/sealed.h"
#include "base/text.h"
#include "mesh/inbound.h"
#include "proxy/path/connection/admission.h"
#include "proxy/path/connection/proxy_header.h"
#include "proxy/path/connection/relay.h"
#include "proxy/path/connection/request.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/telemetry/baggage.h"
#include "proxy/path/tunnel/streams.h"

enum { MAX_AUTHORITY_LEN = 253 + sizeof(":65535") - 1 };

static void refuse(struct connection *connection, unsigned status, const char *reason)
{
    connection->refusal_status = (uint16_t)status;
    connection_fail(connection, FLAG_CONNECT, error_new(EINVAL, "%s", reason), REMEDY_NONE);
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
    struct inbound_target target = find_target(connection, mesh, workload);
    if (target.status != INBOUND_OK) {
        refuse(connection, target.status, target.reason);
        return false;
    }
    struct verdict verdict = admission_judge(connection, mesh, workload, &target.address);
    if (admission_must_wait(connection, workload, &verdict)) {
        connection_park(connection);
        return false;
    }
    *ret_address = connection->target = target.address;
    describe(connection, mesh, workload, target.service);
    if (!admission_enforce(connection, &verdict))
        return false;
    if (target.proxy_protocol) {
        proxy_header_add(&connection->traffic.source_address, &target.requested, connection->traffic.peer_identity,
                         &connection->request->proxy_header);
        if (!connection->shard->pod->datapath->settings.proxy_header_to_pod_ip)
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

static void admit(struct connection *connection)
{
    const struct mesh_index *mesh;
    const struct workload *workload = connection_borrow_mesh(connection, &mesh);
    if (!workload)
        return;
    struct ip_port address;
    bool is_gateway = connection->shard->pod->datapath->settings.is_gateway;
    bool admitted =
        is_gateway ? decide_relay(connection, mesh, workload, &address) : decide(connection, mesh, workload, &address);
    worker_return_mesh(connection->shard->worker);
    if (admitted)
        connection_dial(connection, &address);
}

static void open_to_application(struct connection *connection)
{
    if (connection->request) {
        const struct buffer *header = &connection->request->proxy_header;
        struct iovec span = {header->data, header->len};
        if (header->len > 0 && socket_write(&connection->app.socket, &span, 1, span.iov_len) < header->len) {
            refuse(connection, INBOUND_UNAVAILABLE, "the application did not take the PROXY header");
            return;
        }
        request_answer(connection, INBOUND_OK);
        stream_open_window(connection);
    }
    relay_start(connection);
}

static void run_inbound(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    if (connection->state == CONNECTION_DOOMED)
        connection_finish(connection, END_RESET);
    else if (connection->state == CONNECTION_ROUTING)
        admit(connection);
    else if (connection_await_connect(connection))
        open_to_application(connection);
}

static struct connection *inbound_new(struct shard *shard, const struct ip_port *source, const struct ip_port *dialled)
{
    struct connection *connection = connection_new(shard, source, dialled);
    connection->traffic.inbound = true;
    connection_run_with(connection, run_inbound);
    return connection;
}

void inbound_start_plaintext(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled)
{
    struct connection *connection = inbound_new(shard, source, dialled);
    struct error *error = shard_adopt_socket(shard, fd, &connection->peer.socket);
    if (error)
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_NONE);
}

void inbound_start_stream(struct tunnel *tunnel, const struct h2_headers *headers, bool ended)
{
    struct datapath_pod *pod = tunnel->shard->pod;
    struct connection *connection = inbound_new(tunnel->shard, &tunnel->remote, &tunnel->local);
    h2_accept(&tunnel->h2, &connection->stream.h2, ended);
    stream_join(connection, tunnel);
    connection->peer.drained = connection->peer.ended = ended;
    connection->traffic.tunnelled = true;
    connection->traffic.peer_identity = sealed_hold(tunnel->peer.identity);

    struct slice authority = h2_header(headers, H2_FIELD_AUTHORITY);
    connection->traffic.authority = slice_dup(slice_take_at_most(&authority, MAX_AUTHORITY_LEN));
    connection->request = request_read(headers, &pod->datapath->settings);

    if (!slice_is(h2_header(headers, H2_FIELD_METHOD), "CONNECT")) {
        refuse(connection, INBOUND_BAD_REQUEST, "the method is not CONNECT");
    } else if (authority.len > 0) {
        refuse(connection, INBOUND_BAD_REQUEST, "the authority is too long");
    } else if (!datapath_pod_has_room(pod)) {
        telemetry_count(pod->datapath->telemetry, EVENT_POD_QUOTA);
        refuse(connection, INBOUND_UNAVAILABLE, "the pod holds its full share of the proxy's sockets");
    }
}

void inbound_resume(struct connection *connection)
{
    connection_run_with(connection, run_inbound);
}
