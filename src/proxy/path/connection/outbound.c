#include "proxy/path/connection/outbound.h"

#include "base/sealed.h"
#include "base/text.h"
#include "mesh/inbound.h"
#include "mesh/ports.h"
#include "net/socket.h"
#include "proxy/path/connection/relay.h"
#include "proxy/path/connection/request.h"
#include "proxy/path/lookups/demands.h"
#include "proxy/path/lookups/hosts.h"
#include "proxy/path/telemetry/baggage.h"
#include "proxy/path/tunnel/opening.h"
#include "proxy/path/tunnel/pool.h"
#include "proxy/path/tunnel/streams.h"

#include <sys/socket.h>

enum {
    /* The server may wait for xDS and then for its application. */
    RESPONSE_TIMEOUT_MS = MESH_WAIT_MS + CONNECT_TIMEOUT_MS + 5000,
    LOOKUP_TIMEOUT_MS = 10000,
};

static void run_outbound(struct task *task);

static struct connection *outbound_new(struct shard *shard, const struct ip_port *source, const struct ip_port *dialled)
{
    struct connection *connection = connection_new(shard, source, dialled);
    connection->attempts = attempts_new(connection->started_ms);
    connection_run_with(connection, run_outbound);
    return connection;
}

static void request_stream(struct connection *connection)
{
    const struct tunnel *tunnel = connection->stream.tunnel;
    if (tunnel->state != TUNNEL_OPEN)
        return; /* The tunnel has deadlines of its own. */
    if (tunnel->h2.streams.len >= h2_stream_capacity(&tunnel->h2)) {
        connection_fail(connection, FLAG_H2_HANDSHAKE_FAILURE, error_new(EAGAIN, "the peer takes no more streams"),
                        REMEDY_TRY_AGAIN);
        return;
    }
    request_send(connection);
    stream_open_window(connection);
    connection->state = CONNECTION_REQUESTED;
    deadline_start(connection_reactor(connection), &connection->deadline, RESPONSE_TIMEOUT_MS);
}

/* Returns whether it is parked; otherwise it has waited long enough. */
static bool await_lookup(struct connection *connection, int64_t limit_ms)
{
    if (connection_reactor(connection)->now_ms - connection->attempts->began_ms >= limit_ms)
        return false;
    connection_park(connection);
    return true;
}

/* Returns false if the connection is parked or has failed. */
static bool resolve(struct connection *connection, struct route *route)
{
    struct attempts *attempts = connection->attempts;
    struct worker *worker = connection->shard->worker;
    struct hosts *hosts = worker->datapath->hosts;
    worker->wants_news = true; /* The answer may come before the connection is parked. */
    struct host_answer answer =
        hosts_look_up(hosts, route->resolve, ip_addr_family(&connection->target.ip), attempts->turn);
    if (answer.pending && await_lookup(connection, LOOKUP_TIMEOUT_MS))
        return false;
    hosts_count_use(hosts, connection->traffic.source, route->resolve);
    if (answer.pending)
        answer.error = error_new(ETIMEDOUT, "look up %s: no answer in time", route->resolve);
    if (answer.error) {
        connection_fail(connection, FLAG_CONNECT, answer.error, REMEDY_OTHER_ENDPOINT);
        return false;
    }
    attempts->other_addresses = answer.choices - 1;
    route_set_resolved(route, answer.address);
    return true;
}

static void join_tunnel(struct connection *connection, struct tunnel *tunnel)
{
    connection->attempts->tunnel_was_proven = tunnel->h2.greeted;
    connection->state = CONNECTION_QUEUED;
    stream_join(connection, tunnel);
    request_stream(connection);
}

static struct connection *outer_new(const struct connection *inner, const struct route *route)
{
    struct connection *outer = outbound_new(inner->shard, &inner->traffic.source_address, &inner->target);
    shard_note_accepted(inner->shard, PORT_OUTBOUND);
    outer->layer = LAYER_OUTER;
    outer->traffic.tunnelled = true;
    outer->traffic.authority = xstrdup(inner->traffic.authority);
    outer->traffic.next_hop = route->next_hop;
    traffic_set_route(&outer->traffic, inner->traffic.source, route->workload, route->service);
    return outer;
}

/* Both layers are then ordinary, in their flow control and in a hand-over, for the price of one more copy. */
static void go_through_gateway(struct connection *connection, const struct route *route)
{
    struct shard *shard = connection->shard;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        connection_fail(connection, FLAG_CONNECT, error_from_errno(errno, "make a pair of sockets"), REMEDY_NONE);
        return;
    }
    struct connection *outer = outer_new(connection, route);
    outer->attempts->other_layer = connection;
    connection->attempts->other_layer = outer;
    join_tunnel(connection, tunnel_new_inner(shard, route, ends[0]));
    struct error *error = shard_adopt_socket(shard, ends[1], &outer->app.socket);
    if (error)
        connection_fail(outer, FLAG_CONNECT, error, REMEDY_NONE);
    else
        join_tunnel(outer, pool_choose(shard, &connection->traffic.source_address.ip, route));
}

static void follow(struct connection *connection, struct route *route)
{
    struct traffic *traffic = &connection->traffic;
    traffic->tunnelled = route->protocol != ROUTE_TCP;
    free(TAKE_PTR(traffic->authority));
    connection->attempts->other_addresses = 0;
    connection->layer = route->protocol == ROUTE_DOUBLE_HBONE ? LAYER_INNER : LAYER_ONLY;
    if (route->resolve && !resolve(connection, route))
        return;
    if (connection->failure)
        telemetry_count(connection->shard->pod->datapath->telemetry, EVENT_RETRY);
    traffic->authority = traffic->tunnelled ? xstrdup(route_authority(route).text) : NULL;
    traffic->next_hop = route->next_hop;
    if (!traffic->tunnelled)
        connection_dial(connection, &route->next_hop);
    else if (connection->layer == LAYER_INNER)
        go_through_gateway(connection, route);
    else
        join_tunnel(connection, pool_choose(connection->shard, &traffic->source_address.ip, route));
}

/* At once, since an access log may be off, and a connection may stay open for longer than an audit lasts. */
static void report_unregistered(struct connection *connection, const struct workload *client, const struct route *route)
{
    struct telemetry *telemetry = connection->shard->worker->datapath->telemetry;
    if (route->refusal == ROUTE_UNREGISTERED)
        telemetry_count(telemetry, EVENT_UNREGISTERED_REFUSED);
    if (!route->audited || connection->attempts->was_audited)
        return;
    connection->attempts->was_audited = true;
    telemetry_count(telemetry, EVENT_UNREGISTERED_AUDITED);
    telemetry_log(telemetry, LOG_LEVEL_WARN, "audit", "REGISTRY_ONLY would refuse %s/%s -> %s", client->namespace,
                  client->name, ip_port_to_text(&connection->target).text);
}

/* Returns false if the connection is parked or has failed. Without the answer, the address would look like one outside
 * the mesh. */
static bool demand_address(struct connection *connection, const struct workload *client, const char *network)
{
    struct datapath *datapath = connection->shard->worker->datapath;
    if (!datapath->demands)
        return true;
    bool is_described = false;
    struct error *error = demands_make(datapath->demands, client, network, &connection->target.ip, &is_described);
    if (error)
        telemetry_count(datapath->telemetry, EVENT_POD_ADDRESSES);
    else if (!is_described && !await_lookup(connection, MESH_WAIT_MS))
        error = error_new(ETIMEDOUT, "the control plane has not described the address");
    if (error)
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_NONE);
    return is_described;
}

static void route_connection(struct connection *connection)
{
    const struct mesh_index *mesh;
    const struct workload *client = connection_borrow_mesh(connection, &mesh);
    if (!client)
        return;
    struct worker *worker = connection->shard->worker;
    const char *network = text_or(worker->datapath->settings.network, client->network);
    if (!demand_address(connection, client, network)) {
        worker_return_mesh(worker);
        return;
    }
    struct route_request request = {
        .client = client,
        .client_ip = connection->traffic.source_address.ip,
        .network = network,
        .destination = connection->target,
    };
    struct route route = attempts_choose_route(connection->attempts, &connection->shard->suspects,
                                               worker->reactor.now_ms, mesh, request);
    report_unregistered(connection, client, &route);
    if (route.refusal == ROUTE_NOT_REFUSED) {
        traffic_set_route(&connection->traffic, client, route.remote ? route.remote : route.workload, route.service);
        route_hold(&route);
    }
    worker_return_mesh(worker);

    if (route.refusal == ROUTE_NOT_REFUSED) {
        follow(connection, &route);
        route_release(&route);
    } else if (connection->failure) { /* What went wrong with the last attempt says more. */
        connection_finish(connection, END_RESET);
    } else {
        connection_abort(connection, FLAG_CONNECT, error_new(EHOSTUNREACH, "%s", route_refusal_text(route.refusal)));
    }
}

static void run_outbound(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    switch (connection->state) {
    case CONNECTION_ROUTING:
        route_connection(connection);
        return;
    case CONNECTION_CONNECTING:
        if (connection_await_connect(connection))
            relay_start(connection);
        return;
    case CONNECTION_QUEUED:
        request_stream(connection);
        return;
    case CONNECTION_REQUESTED:
        if (deadline_take_expiry(&connection->deadline))
            connection_fail(connection, FLAG_H2_HANDSHAKE_FAILURE,
                            error_new(ETIMEDOUT, "the peer did not answer the request"), REMEDY_OTHER_ENDPOINT);
        return;
    case CONNECTION_DOOMED:
        connection_finish(connection, END_RESET);
        return;
    case CONNECTION_OPEN: /* The task is the relay's by then. */
        return;
    }
}

/* Only a connection that no rule has redirected arrives at the port that it dialled. Relaying it could loop. */
static bool dialled_the_listener(int fd, const struct ip_port *dialled)
{
    if (dialled->port != MESH_PORT_OUTBOUND)
        return false;
    struct ip_port local = socket_local_address(fd);
    return ip_port_equal(&local, dialled);
}

void outbound_start(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled)
{
    struct connection *connection = outbound_new(shard, source, dialled);
    struct error *error = shard_adopt_socket(shard, fd, &connection->app.socket);
    if (!error && dialled_the_listener(fd, dialled))
        error = error_new(ELOOP, "%s", route_refusal_text(ROUTE_RESERVED_PORT));
    if (error)
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_NONE);
}

void outbound_resume(struct connection *connection)
{
    connection->attempts = attempts_new(connection_reactor(connection)->now_ms); /* Its look-ups begin again. */
    connection->attempts->tunnel_was_proven = true;
    connection_run_with(connection, run_outbound);
    if (connection->state == CONNECTION_REQUESTED)
        deadline_start(connection_reactor(connection), &connection->deadline, RESPONSE_TIMEOUT_MS);
}

/* The gateway has chosen the workload, so only its answer can say which. */
static void learn_destination(struct connection *connection, const struct h2_headers *headers)
{
    struct traffic *traffic = &connection->traffic;
    AUTO(workload_release)
    const struct workload *claimed = baggage_parse(h2_header(headers, H2_FIELD_BAGGAGE));
    if (claimed)
        traffic_set_route(traffic, traffic->source, claimed, traffic->service);
}

void outbound_answered(struct connection *connection, unsigned status, const struct h2_headers *headers)
{
    if (status == INBOUND_OK) {
        connection->traffic.peer_identity = sealed_hold(connection->stream.tunnel->peer.identity);
        if (connection->layer == LAYER_INNER)
            learn_destination(connection, headers);
        relay_start(connection);
        return;
    }
    if (connection->layer == LAYER_OUTER) {
        connection_fail(
            connection, FLAG_CONNECT,
            error_new(ECONNREFUSED, "it answered %u: it has no such global service, or no endpoint of it", status),
            REMEDY_OTHER_ENDPOINT);
        return;
    }
    const char *meaning = status == STATUS_DENIED         ? ": its policy denies the connection"
                          : status == INBOUND_UNAVAILABLE ? ": it cannot reach the application"
                                                          : "";
    connection_fail(connection, FLAG_CONNECT, error_new(ECONNREFUSED, "the peer answered %u%s", status, meaning),
                    status == INBOUND_UNAVAILABLE ? REMEDY_OTHER_ENDPOINT : REMEDY_NONE);
}
