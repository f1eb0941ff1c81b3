#include "proxy/path/transfer/transfer.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/sealed.h"
#include "base/text.h"
#include "hbone/saved.h"
#include "proxy/path/connection/inbound.h"
#include "proxy/path/connection/outbound.h"
#include "proxy/path/connection/relay.h"
#include "proxy/path/connection/request.h"
#include "proxy/path/tunnel/opening.h"
#include "proxy/path/tunnel/pool.h"
#include "proxy/path/tunnel/streams.h"

#define OLDEST_AGE_MS HOURS(24 * 365 * 100)

int descriptors_take(struct descriptors *descriptors, uint32_t position)
{
    return position >= 1 && position <= descriptors->len ? take_fd(&descriptors->items[position - 1]) : -1;
}

struct error *loading_read_resources(struct loading *loading, const Handover__State *state)
{
    loading->giver_workers = state->workers;
    for (size_t i = 0; i < state->n_resources; i++) {
        struct mesh_address address;
        TRY(error_wrap(mesh_address_decode(message_slice(state->resources[i]), NULL, 0, &address), "a saved resource"));
        VECTOR_PUSH(&loading->resources, address);
    }
    return NULL;
}

void loading_done(struct loading *loading)
{
    VECTOR_FOR_EACH (address, &loading->resources)
        mesh_address_release(address);
    VECTOR_DONE(&loading->resources);
}

static struct mesh_address resource_at(const struct loading *loading, uint32_t position)
{
    return position >= 1 && position <= loading->resources.len ? loading->resources.items[position - 1]
                                                               : (struct mesh_address){0};
}

static bool load_address(const Handover__Address *saved, struct ip_port *ret)
{
    *ret = (struct ip_port){.port = saved ? (uint16_t)saved->port : 0};
    return saved && ip_addr_from_bytes(message_slice(saved->ip), &ret->ip);
}

static char *load_text(const char *saved)
{
    return text_is_empty(saved) ? NULL : xstrdup(saved);
}

static struct error *load_socket(struct shard *shard, struct loading *loading, const Handover__Socket *saved,
                                 struct watch *socket, struct queue *unsent)
{
    if (!saved)
        return saved_damaged("socket");
    if (saved->descriptor != 0)
        TRY(shard_adopt_socket(shard, descriptors_take(loading->descriptors, saved->descriptor), socket));
    socket->error = (int)saved->error;
    queue_add(unsent, &shard->worker->chunks, message_slice(saved->unsent));
    return NULL;
}

static struct error *load_side(struct shard *shard, struct loading *loading, const Handover__Side *saved,
                               struct side *side)
{
    if (!saved)
        return saved_damaged("connection");
    TRY(load_socket(shard, loading, saved->socket, &side->socket, &side->backlog));
    shard->pod->buffered += side->backlog.len;
    side->bytes_read = saved->bytes_read;
    side->drained = saved->drained;
    side->ended = saved->ended;
    side->shut = saved->shut;
    return NULL;
}

static bool load_traffic(const struct loading *loading, const Handover__Traffic *saved, struct traffic *traffic)
{
    traffic_set_route(traffic, resource_at(loading, saved->source).workload,
                      resource_at(loading, saved->destination).workload, resource_at(loading, saved->service).service);
    traffic->routed = saved->routed;
    traffic->peer_identity = text_is_empty(saved->peer_identity) ? NULL : sealed_new_text(saved->peer_identity);
    traffic->authority = load_text(saved->authority);
    return load_address(saved->next_hop, &traffic->next_hop) &&
           (!traffic->routed || (traffic->inbound ? traffic->destination : traffic->source)) &&
           (!traffic->inbound || traffic->tunnelled == (traffic->peer_identity != NULL));
}

static struct request *load_request(const Handover__Request *saved)
{
    struct request *request = NEW(struct request);
    request->forwarded_host = xstrdup(saved->forwarded_host);
    request->baggage = xstrdup(saved->baggage);
    request->from_other_network = saved->from_other_network;
    buffer_add(&request->proxy_header, message_slice(saved->proxy_header));
    return request;
}

/* Whether it has just the sockets, stream and request that the code for its state takes for granted. */
static bool is_whole(const struct connection *connection)
{
    enum { APP = 1, PEER = 2, ASKING = 4, ANSWERED = 8, REQUEST = 16 };
    /* By direction, tunnel and state; 0 for what cannot be. */
    static const unsigned parts[2][2][CONNECTION_OPEN + 1] = {
        [false][false] =
            {[CONNECTION_ROUTING] = APP, [CONNECTION_CONNECTING] = APP | PEER, [CONNECTION_OPEN] = APP | PEER},
        [false][true] = {[CONNECTION_ROUTING] = APP, [CONNECTION_REQUESTED] = APP | ASKING, [CONNECTION_OPEN] = APP},
        [true][false] =
            {[CONNECTION_ROUTING] = PEER, [CONNECTION_CONNECTING] = APP | PEER, [CONNECTION_OPEN] = APP | PEER},
        [true][true] = {[CONNECTION_ROUTING] = ASKING | REQUEST,
                        [CONNECTION_CONNECTING] = APP | ASKING | REQUEST,
                        [CONNECTION_OPEN] = APP},
    };
    const struct traffic *traffic = &connection->traffic;
    unsigned wanted = parts[traffic->inbound][traffic->tunnelled][connection->state];
    unsigned found = (connection->app.socket.fd >= 0 ? APP : 0) | (connection->peer.socket.fd >= 0 ? PEER : 0) |
                     (connection->request ? REQUEST : 0);
    if (connection->stream.tunnel) {
        found |= connection->stream.h2.answered ? ANSWERED : ASKING;
        wanted |= connection->state == CONNECTION_OPEN && traffic->tunnelled ? ANSWERED : 0;
    }
    return wanted != 0 && found == wanted && (traffic->routed || connection->state == CONNECTION_ROUTING) &&
           connection->stream.withheld <= connection->app.backlog.len;
}

static struct error *load_parts(struct connection *connection, struct loading *loading,
                                const Handover__Connection *saved, struct tunnel *tunnel)
{
    static const enum connection_state states[] = {CONNECTION_ROUTING, CONNECTION_CONNECTING, CONNECTION_REQUESTED,
                                                   CONNECTION_OPEN};
    if ((size_t)saved->stage >= ARRAY_LEN(states) || !load_traffic(loading, saved->traffic, &connection->traffic) ||
        (tunnel && (!saved->stream || tunnel->inbound != connection->traffic.inbound)))
        return saved_damaged("connection");
    connection->state = states[saved->stage];
    if (saved->layer == HANDOVER__CONNECTION__LAYER__INNER)
        connection->layer = LAYER_INNER;
    else if (saved->layer == HANDOVER__CONNECTION__LAYER__OUTER && connection->state == CONNECTION_OPEN)
        connection->layer = LAYER_OUTER;
    TRY(load_side(connection->shard, loading, saved->app, &connection->app));
    TRY(load_side(connection->shard, loading, saved->peer, &connection->peer));
    if (tunnel) {
        TRY(h2_restore_stream(&tunnel->h2, &connection->stream.h2, saved->stream));
        stream_join(connection, tunnel);
        connection->stream.withheld = saved->stream->withheld;
    }
    if (connection->traffic.inbound && saved->request)
        connection->request = load_request(saved->request);
    return is_whole(connection) ? NULL : saved_damaged("connection");
}

static struct error *load_connection(struct shard *shard, struct loading *loading, const Handover__Connection *saved,
                                     struct tunnel *tunnel)
{
    struct ip_port source, target;
    if (!saved->traffic || !load_address(saved->traffic->source_address, &source) ||
        !load_address(saved->target, &target) || saved->age_ms > OLDEST_AGE_MS)
        return saved_damaged("connection");
    struct connection *connection = connection_new(shard, &source, &target);
    connection->traffic.inbound = saved->traffic->inbound;
    connection->traffic.tunnelled = saved->traffic->tunnelled;
    connection->started_ms -= (int64_t)saved->age_ms;
    if (connection_port(connection) != PORT_HBONE)
        shard_note_accepted(shard, connection_port(connection));
    TRY(load_parts(connection, loading, saved, tunnel));

    if (connection->state == CONNECTION_OPEN)
        relay_resume(connection);
    else if (connection->traffic.inbound)
        inbound_resume(connection);
    else
        outbound_resume(connection);
    if (connection->state == CONNECTION_CONNECTING)
        deadline_start(connection_reactor(connection), &connection->deadline, CONNECT_TIMEOUT_MS);
    if (connection->state == CONNECTION_OPEN && !text_is_empty(saved->failure))
        connection_note_failure(connection, FLAG_CONNECT, error_new(EIO, "%s", saved->failure));
    return NULL;
}

static struct error *load_open_tunnel(struct tunnel *tunnel, struct loading *loading, const Handover__Tunnel *saved)
{
    struct spiffe_id identity;
    if (!spiffe_parse(slice_of_text(saved->peer_identity), &identity) ||
        saved->partial_record.len >= RECORD_MAX_WIRE_LEN)
        return saved_damaged("tunnel");
    tunnel->peer.identity = sealed_new_text(saved->peer_identity);
    buffer_add(&tunnel->peer.chain, message_slice(saved->peer_chain));
    tunnel->peer.expires_ms = saved->peer_expires_ms;
    TRY(records_restore(&tunnel->records, !tunnel->inbound, saved->records));
    TRY(h2_restore(&tunnel->h2, !tunnel->inbound, saved->session));
    queue_add(&tunnel->partial_record, &tunnel->shard->worker->chunks, message_slice(saved->partial_record));
    if (!tunnel->inbound)
        pool_join(tunnel, message_slice(saved->pool_key));
    for (size_t i = 0; i < saved->n_connections; i++)
        TRY(load_connection(tunnel->shard, loading, saved->connections[i], tunnel));
    return NULL;
}

static struct error *load_tunnel(struct shard *shard, struct loading *loading, const Handover__Tunnel *saved)
{
    static const enum tunnel_state states[] = {TUNNEL_HANDSHAKING, TUNNEL_OPEN, TUNNEL_CLOSING};
    struct ip_port remote, local;
    if ((size_t)saved->stage >= ARRAY_LEN(states) || !load_address(saved->remote, &remote) ||
        load_address(saved->local, &local) != saved->inbound ||
        (states[saved->stage] == TUNNEL_HANDSHAKING && !saved->inbound))
        return saved_damaged("tunnel");
    struct tunnel *tunnel = tunnel_new(shard, &remote, saved->inbound ? &local : NULL);
    if (states[saved->stage] == TUNNEL_HANDSHAKING)
        tunnel_await_client(tunnel);
    else
        tunnel_resume(tunnel, states[saved->stage]);
    if (saved->inbound)
        shard_note_accepted(shard, PORT_HBONE);
    TRY(load_socket(shard, loading, saved->socket, &tunnel->socket, &tunnel->unsent));
    if (tunnel->socket.fd < 0)
        return saved_damaged("tunnel");
    return tunnel->state == TUNNEL_OPEN ? load_open_tunnel(tunnel, loading, saved) : NULL;
}

/* Dealing them out afresh can put a pod's busy tunnels on one core, and leave the other workers' pools without any. So
 * that is only for when there are more workers now. */
static struct shard *choose_shard(struct datapath_pod *pod, struct loading *loading, uint32_t giver_worker)
{
    uint32_t count = pod->datapath->worker_count;
    return &pod->shards[(loading->giver_workers >= count ? giver_worker : loading->next_worker++) % count];
}

struct error *datapath_load_connections(struct datapath_pod *pod, struct loading *loading, const Handover__Pod *saved)
{
    for (size_t i = 0; i < saved->n_tunnels; i++)
        TRY(load_tunnel(choose_shard(pod, loading, saved->tunnels[i]->worker), loading, saved->tunnels[i]));
    for (size_t i = 0; i < saved->n_connections; i++)
        TRY(load_connection(choose_shard(pod, loading, saved->connections[i]->worker), loading, saved->connections[i],
                            NULL));
    return NULL;
}
