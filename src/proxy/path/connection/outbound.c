#include "proxy/path/connection/outbound.h"

#include "base/random.h"
#include "base/sealed.h"
#include "base/text.h"
#include "mesh/ports.h"
#include "mesh/route.h"
#include "net/socket.h"
#include "proxy/path/connection/suspects.h"
#include "proxy/path/lookups.h"
#include "proxy/path/telemetry/baggage.h"
#include "proxy/path/tunnel/pool.h"
#include "proxy/path/tunnel/streams.h"

#include <sys/socket.h>

enum {
    MAX_ENDPOINTS_TRIED = 3,
    MAX_ATTEMPTS = 6, /* Also those that found a tunnel stale, full or going away. */
    /* The server may wait for xDS and then for its application. */
    RESPONSE_TIMEOUT_MS = MESH_WAIT_MS + CONNECT_TIMEOUT_MS + 5000,
    LOOKUP_TIMEOUT_MS = 10000,
};

struct dialling {
    const struct workload *failed[MAX_ENDPOINTS_TRIED]; /* Held. */
    size_t failed_count;
    unsigned attempts;
    int64_t retried_ms; /* When this attempt began, if it is not the first. */
    bool was_audited;
    uint64_t random;        /* Stays while the connection is parked, so that it waits for one host name only. */
    uint64_t turn;          /* Among a host name's addresses. */
    size_t other_addresses; /* Of that host name, beside the one being tried. */
    unsigned addresses_tried;
    bool tunnel_was_proven;         /* It had worked before this connection joined it. */
    struct connection *other_layer; /* While neither is open. */
};

static struct dialling *dialling_new(void)
{
    struct dialling *dialling = NEW(struct dialling);
    dialling->random = random_u64();
    dialling->turn = (uint32_t)random_u64();
    return dialling;
}

static struct connection *take_other_layer(struct dialling *dialling)
{
    if (dialling->other_layer)
        dialling->other_layer->dialling->other_layer = NULL;
    return TAKE_PTR(dialling->other_layer);
}

void dialling_free(struct dialling *dialling)
{
    if (!dialling)
        return;
    take_other_layer(dialling);
    for (size_t i = 0; i < dialling->failed_count; i++)
        workload_release(dialling->failed[i]);
    free(dialling);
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
    struct connection *connection = connection_new(shard, false, source, dialled);
    connection->dialling = dialling_new();
    struct error *error = shard_adopt_socket(shard, fd, &connection->app.socket);
    if (!error && dialled_the_listener(fd, dialled))
        error = error_new(ELOOP, "%s", route_refusal_text(ROUTE_RESERVED_PORT));
    if (error)
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_NONE);
}

void outbound_resume(struct connection *connection)
{
    connection->dialling = dialling_new();
    connection->dialling->tunnel_was_proven = true;
    connection->dialling->retried_ms = connection_reactor(connection)->now_ms; /* Its look-ups begin again. */
    if (connection->state == CONNECTION_REQUESTED)
        deadline_start(connection_reactor(connection), &connection->deadline, RESPONSE_TIMEOUT_MS);
}

static void send_request(struct connection *connection)
{
    const struct traffic *traffic = &connection->traffic;
    struct buffer *text = &connection->shard->worker->scratch;
    buffer_truncate(text, 0);
    baggage_add(traffic->source, text);
    size_t baggage_len = text->len;
    forwarded_add(&traffic->source_address, traffic->service, text);
    size_t forwarded_len = text->len - baggage_len;
    traceparent_add(text);

    struct slice rest = buffer_slice(text);
    struct h2_fields fields = {0};
    fields.values[H2_FIELD_METHOD] = SLICE_LITERAL("CONNECT");
    fields.values[H2_FIELD_AUTHORITY] = slice_of_text(traffic->authority);
    fields.values[H2_FIELD_BAGGAGE] = slice_take_at_most(&rest, baggage_len);
    fields.values[H2_FIELD_FORWARDED] = slice_take_at_most(&rest, forwarded_len);
    fields.values[H2_FIELD_TRACEPARENT] = rest;
    if (connection->layer == LAYER_INNER)
        fields.values[H2_FIELD_FORWARDED_NETWORK] =
            slice_of_text(text_or(connection->shard->pod->datapath->settings.network, traffic->source->network));

    struct tunnel *tunnel = connection->stream.tunnel;
    h2_request(&tunnel->h2, &connection->stream.h2, &fields);
    stream_open_window(connection);
    tunnel_send_soon(tunnel);
    connection->state = CONNECTION_REQUESTED;
    deadline_start(connection_reactor(connection), &connection->deadline, RESPONSE_TIMEOUT_MS);
}

void outbound_await_stream(struct connection *connection)
{
    const struct tunnel *tunnel = connection->stream.tunnel;
    if (connection->state == CONNECTION_REQUESTED) {
        if (deadline_take_expiry(&connection->deadline))
            connection_fail(connection, FLAG_H2_HANDSHAKE_FAILURE,
                            error_new(ETIMEDOUT, "the peer did not answer the request"), REMEDY_OTHER_ENDPOINT);
    } else if (tunnel->state != TUNNEL_OPEN) {
        return; /* The tunnel has deadlines of its own. */
    } else if (tunnel->h2.streams.len < h2_stream_capacity(&tunnel->h2)) {
        send_request(connection);
    } else {
        connection_fail(connection, FLAG_H2_HANDSHAKE_FAILURE, error_new(EAGAIN, "the peer takes no more streams"),
                        REMEDY_TRY_AGAIN);
    }
}

static int64_t attempt_age_ms(const struct connection *connection)
{
    const struct dialling *dialling = connection->dialling;
    return connection_reactor(connection)->now_ms -
           (dialling->retried_ms ? dialling->retried_ms : connection->started_ms);
}

/* Returns whether it is parked; otherwise it has waited long enough. */
static bool await_lookup(struct connection *connection, int64_t limit_ms)
{
    if (attempt_age_ms(connection) >= limit_ms)
        return false;
    connection_park(connection);
    return true;
}

/* Returns false if the connection is parked or has failed. */
static bool resolve(struct connection *connection, struct route *route)
{
    struct dialling *dialling = connection->dialling;
    struct worker *worker = connection->shard->worker;
    struct lookups *lookups = worker->datapath->lookups;
    worker->wants_news = true; /* The answer may come before the connection is parked. */
    struct host_answer answer =
        lookups_host(lookups, route->resolve, ip_addr_family(&connection->target.ip), dialling->turn);
    if (answer.pending && await_lookup(connection, LOOKUP_TIMEOUT_MS))
        return false;
    lookups_count_host(lookups, connection->traffic.source, route->resolve);
    if (answer.pending)
        answer.error = error_new(ETIMEDOUT, "look up %s: no answer in time", route->resolve);
    if (answer.error) {
        connection_fail(connection, FLAG_CONNECT, answer.error, REMEDY_OTHER_ENDPOINT);
        return false;
    }
    dialling->other_addresses = answer.choices - 1;
    route_set_resolved(route, answer.address);
    return true;
}

static void join_tunnel(struct connection *connection, struct tunnel *tunnel)
{
    connection->dialling->tunnel_was_proven = tunnel->h2.greeted;
    connection->state = CONNECTION_QUEUED;
    stream_join(connection, tunnel);
    outbound_await_stream(connection);
}

static struct connection *outer_new(const struct connection *inner, const struct route *route)
{
    struct connection *outer = connection_new(inner->shard, false, &inner->traffic.source_address, &inner->target);
    shard_note_accepted(inner->shard, PORT_OUTBOUND);
    outer->layer = LAYER_OUTER;
    outer->dialling = dialling_new();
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
    outer->dialling->other_layer = connection;
    connection->dialling->other_layer = outer;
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
    connection->dialling->other_addresses = 0;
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
    if (!route->audited || connection->dialling->was_audited)
        return;
    connection->dialling->was_audited = true;
    telemetry_count(telemetry, EVENT_UNREGISTERED_AUDITED);
    telemetry_log(telemetry, LOG_LEVEL_WARN, "audit", "REGISTRY_ONLY would refuse %s/%s -> %s", client->namespace,
                  client->name, ip_port_to_text(&connection->target).text);
}

/* Returns false if the connection is parked or has failed. Without the answer, the address would look like one outside
 * the mesh. */
static bool demand_address(struct connection *connection, const struct workload *client, const char *network)
{
    struct datapath *datapath = connection->shard->worker->datapath;
    bool is_described;
    struct error *error = lookups_demand(datapath->lookups, client, network, &connection->target.ip, &is_described);
    if (error)
        telemetry_count(datapath->telemetry, EVENT_POD_ADDRESSES);
    else if (!is_described && !await_lookup(connection, MESH_WAIT_MS))
        error = error_new(ETIMEDOUT, "the control plane has not described the address");
    if (error)
        connection_fail(connection, FLAG_CONNECT, error, REMEDY_NONE);
    return is_described;
}

/* Never to an endpoint that has failed this connection, and to a suspect only if nothing else is left. */
static struct route choose_route(struct connection *connection, const struct mesh_index *mesh,
                                 struct route_request request)
{
    const struct dialling *dialling = connection->dialling;
    const struct workload *avoid[MAX_ENDPOINTS_TRIED + MAX_SUSPECTS];
    for (size_t i = 0; i < dialling->failed_count; i++)
        avoid[i] = dialling->failed[i];
    size_t suspect_count = suspects_list(&connection->shard->suspects, connection_reactor(connection)->now_ms,
                                         avoid + dialling->failed_count);
    request.avoid = avoid;
    request.avoid_count = dialling->failed_count + suspect_count;
    struct route route = route_outbound(mesh, &request);
    request.avoid_count = dialling->failed_count;
    return route.refusal != ROUTE_NOT_REFUSED && suspect_count > 0 ? route_outbound(mesh, &request) : route;
}

void outbound_route(struct connection *connection)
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
        .random = connection->dialling->random,
    };
    struct route route = choose_route(connection, mesh, request);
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
        connection_finish(connection, true);
    } else {
        connection_abort(connection, FLAG_CONNECT, error_new(EHOSTUNREACH, "%s", route_refusal_text(route.refusal)));
    }
}

/* The gateway has chosen the workload, so only its answer can say which. */
static void learn_destination(struct connection *connection)
{
    struct traffic *traffic = &connection->traffic;
    AUTO(workload_release)
    const struct workload *claimed = baggage_parse(h2_header(&connection->shard->worker->headers, H2_FIELD_BAGGAGE));
    if (claimed)
        traffic_set_route(traffic, traffic->source, claimed, traffic->service);
}

void outbound_answered(struct connection *connection, unsigned status)
{
    if (status == 200) {
        connection->traffic.peer_identity = sealed_hold(connection->stream.tunnel->peer.identity);
        if (connection->layer == LAYER_INNER)
            learn_destination(connection);
        connection_open(connection);
        return;
    }
    if (connection->layer == LAYER_OUTER) {
        connection_fail(
            connection, FLAG_CONNECT,
            error_new(ECONNREFUSED, "it answered %u: it has no such global service, or no endpoint of it", status),
            REMEDY_OTHER_ENDPOINT);
        return;
    }
    const char *meaning = status == 401   ? ": its policy denies the connection"
                          : status == 503 ? ": it cannot reach the application"
                                          : "";
    connection_fail(connection, FLAG_CONNECT, error_new(ECONNREFUSED, "the peer answered %u%s", status, meaning),
                    status == 503 ? REMEDY_OTHER_ENDPOINT : REMEDY_NONE);
}

/* A pooled tunnel can die unnoticed, as when the peer restarts, and that says nothing against the endpoint. */
enum remedy outbound_remedy_for_lost_tunnel(const struct connection *connection)
{
    return connection->dialling->tunnel_was_proven ? REMEDY_TRY_AGAIN : REMEDY_OTHER_ENDPOINT;
}

bool outbound_may_retry(struct connection *connection, enum remedy remedy)
{
    struct dialling *dialling = connection->dialling;
    struct connection *other = take_other_layer(dialling);
    if (connection->layer == LAYER_OUTER) {
        /* Routing is the inner one's business. */
        if (other)
            connection_fail(other, connection->flag,
                            error_new(connection->failure->code, "the network gateway: %s", connection->failure->text),
                            remedy);
        return false;
    }
    if (other)
        connection_fail(other, FLAG_CONNECT, error_new(ECANCELED, "the inner connection has failed"), REMEDY_NONE);
    const struct workload *endpoint = connection->traffic.destination;
    bool was_slow = attempt_age_ms(connection) >= SUSPECT_AFTER_MS;
    if (remedy == REMEDY_NONE || !endpoint || ++dialling->attempts == MAX_ATTEMPTS)
        return false;
    dialling->retried_ms = connection_reactor(connection)->now_ms;
    if (remedy == REMEDY_OTHER_ENDPOINT && dialling->addresses_tried++ < dialling->other_addresses) {
        dialling->turn++;
    } else if (remedy == REMEDY_OTHER_ENDPOINT) {
        dialling->failed[dialling->failed_count++] = workload_hold(endpoint);
        if (was_slow)
            suspects_add(&connection->shard->suspects, endpoint, dialling->retried_ms);
        dialling->random = random_u64();
        dialling->addresses_tried = 0;
    }
    return dialling->failed_count < MAX_ENDPOINTS_TRIED;
}
