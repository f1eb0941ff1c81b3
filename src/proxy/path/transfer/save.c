#include "proxy/path/transfer/transfer.h"

#include "base/text.h"
#include "hbone/saved.h"
#include "proxy/path/connection/request.h"
#include "proxy/path/tunnel/pool.h"

uint32_t descriptors_add(struct descriptors *descriptors, int fd)
{
    if (fd < 0)
        return 0;
    VECTOR_PUSH(descriptors, fd);
    return (uint32_t)descriptors->len;
}

void saving_done(struct saving *saving)
{
    map_done(&saving->resources);
    VECTOR_DONE(&saving->descriptors);
    arena_done(&saving->arena);
}

static char *save_text(const char *text)
{
    return (char *)text_or(text, "");
}

/* They travel whole, since the taker's mesh may have lost a pod that a connection still has. */
static uint32_t save_resource(struct saving *saving, struct mesh_address address)
{
    struct known {
        struct mesh_address address;
        uint32_t position;
    };
    if (!address.workload && !address.service)
        return 0;
    struct known *known = map_get(&saving->resources, slice_of(&address, sizeof(address)));
    if (known)
        return known->position;
    AUTO_BUFFER struct buffer bytes = {0};
    if (address.workload)
        workload_encode(address.workload, &bytes);
    else
        service_encode(address.service, &bytes);
    MESSAGE_APPEND(&saving->arena, saving->state, resources, message_copy_bytes(&saving->arena, buffer_slice(&bytes)));
    known = ARENA_NEW(&saving->arena, struct known, 1);
    *known = (struct known){address, (uint32_t)saving->state->n_resources};
    map_put(&saving->resources, slice_of(&known->address, sizeof(address)), known);
    return known->position;
}

static Handover__Address *save_address(struct saving *saving, const struct ip_port *address)
{
    Handover__Address *saved = message_new(&saving->arena, &handover__address__descriptor);
    saved->ip = message_bytes(ip_addr_slice(&address->ip));
    saved->port = address->port;
    return saved;
}

static ProtobufCBinaryData save_queue(struct saving *saving, const struct queue *queue)
{
    uint8_t *bytes = queue->len > 0 ? arena_alloc(&saving->arena, queue->len, 1) : NULL;
    queue_copy(queue, bytes);
    return (ProtobufCBinaryData){queue->len, bytes};
}

static Handover__Socket *save_socket(struct saving *saving, const struct watch *socket, const struct queue *unsent)
{
    Handover__Socket *saved = message_new(&saving->arena, &handover__socket__descriptor);
    saved->descriptor = descriptors_add(&saving->descriptors, socket->fd);
    saved->error = (uint32_t)socket->error;
    saved->unsent = save_queue(saving, unsent);
    return saved;
}

static Handover__Side *save_side(struct saving *saving, const struct side *side)
{
    Handover__Side *saved = message_new(&saving->arena, &handover__side__descriptor);
    saved->socket = save_socket(saving, &side->socket, &side->backlog);
    saved->bytes_read = side->bytes_read;
    saved->drained = side->drained;
    saved->ended = side->ended;
    saved->shut = side->shut;
    return saved;
}

static Handover__Traffic *save_traffic(struct saving *saving, const struct traffic *traffic)
{
    Handover__Traffic *saved = message_new(&saving->arena, &handover__traffic__descriptor);
    saved->inbound = traffic->inbound;
    saved->tunnelled = traffic->tunnelled;
    saved->routed = traffic->routed;
    saved->source = save_resource(saving, (struct mesh_address){.workload = traffic->source});
    saved->destination = save_resource(saving, (struct mesh_address){.workload = traffic->destination});
    saved->service = save_resource(saving, (struct mesh_address){.service = traffic->service});
    saved->source_address = save_address(saving, &traffic->source_address);
    saved->next_hop = save_address(saving, &traffic->next_hop);
    saved->peer_identity = save_text(traffic->peer_identity);
    saved->authority = save_text(traffic->authority);
    return saved;
}

static Handover__Request *save_request(struct saving *saving, const struct request *request)
{
    Handover__Request *saved = message_new(&saving->arena, &handover__request__descriptor);
    saved->forwarded_host = request->forwarded_host;
    saved->baggage = request->baggage;
    saved->from_other_network = request->from_other_network;
    saved->proxy_header = message_bytes(buffer_slice(&request->proxy_header));
    return saved;
}

static Handover__Connection *save_connection(struct saving *saving, const struct connection *connection)
{
    /* One that waits for a tunnel has sent nothing, and is simply routed again. */
    static const Handover__Connection__Stage stages[CONNECTION_DOOMED + 1] = {
        [CONNECTION_CONNECTING] = HANDOVER__CONNECTION__STAGE__CONNECTING,
        [CONNECTION_REQUESTED] = HANDOVER__CONNECTION__STAGE__REQUESTED,
        [CONNECTION_OPEN] = HANDOVER__CONNECTION__STAGE__OPEN,
    };
    Handover__Connection *saved = message_new(&saving->arena, &handover__connection__descriptor);
    saved->stage = stages[connection->state];
    saved->layer = connection->layer == LAYER_INNER   ? HANDOVER__CONNECTION__LAYER__INNER
                   : connection->layer == LAYER_OUTER ? HANDOVER__CONNECTION__LAYER__OUTER
                                                      : HANDOVER__CONNECTION__LAYER__ONLY;
    saved->worker = connection->shard->worker->index;
    saved->traffic = save_traffic(saving, &connection->traffic);
    saved->target = save_address(saving, &connection->target);
    saved->app = save_side(saving, &connection->app);
    saved->peer = save_side(saving, &connection->peer);
    saved->age_ms = (uint64_t)(connection_reactor(connection)->now_ms - connection->started_ms);
    if (connection->stream.h2.id != 0) {
        saved->stream = h2_save_stream(&connection->stream.h2, &saving->arena);
        saved->stream->withheld = connection->stream.withheld;
    }
    if (connection->traffic.inbound && connection->request)
        saved->request = save_request(saving, connection->request);
    if (connection->state == CONNECTION_OPEN && connection->failure)
        saved->failure = connection->failure->text;
    return saved;
}

static void save_open_tunnel(struct saving *saving, const struct tunnel *tunnel, Handover__Tunnel *saved)
{
    saved->stage = HANDOVER__TUNNEL__STAGE__OPEN;
    saved->peer_identity = save_text(tunnel->peer.identity);
    saved->peer_chain = message_bytes(buffer_slice(&tunnel->peer.chain));
    saved->peer_expires_ms = tunnel->peer.expires_ms;
    saved->records = records_save(&tunnel->records, &saving->arena);
    saved->session = h2_save(&tunnel->h2, &saving->arena);
    saved->partial_record = save_queue(saving, &tunnel->partial_record);
    saved->pool_key = message_bytes(pool_key(tunnel));
    LIST_FOR_EACH (struct connection, connection, &tunnel->connections, stream.link) {
        if (connection->stream.h2.id != 0)
            MESSAGE_APPEND(&saving->arena, saved, connections, save_connection(saving, connection));
    }
}

static Handover__Tunnel *save_tunnel(struct saving *saving, const struct tunnel *tunnel)
{
    Handover__Tunnel *saved = message_new(&saving->arena, &handover__tunnel__descriptor);
    saved->inbound = tunnel->inbound;
    saved->worker = tunnel->shard->worker->index;
    saved->socket = save_socket(saving, &tunnel->socket, &tunnel->unsent);
    saved->remote = save_address(saving, &tunnel->remote);
    saved->local = save_address(saving, &tunnel->local);
    if (tunnel->state == TUNNEL_OPEN)
        save_open_tunnel(saving, tunnel, saved);
    else if (tunnel->state == TUNNEL_CLOSING)
        saved->stage = HANDOVER__TUNNEL__STAGE__CLOSING;
    return saved;
}

/* An outbound one that is not open yet is dialled anew. An inbound handshake that has outlasted its deadline is lost.
 */
static bool can_be_saved(const struct tunnel *tunnel)
{
    return tunnel->socket.fd >= 0 &&
           (tunnel->state == TUNNEL_OPEN || tunnel->state == TUNNEL_CLOSING || (tunnel->inbound && !tunnel->handshake));
}

void datapath_save_connections(struct datapath_pod *pod, struct saving *saving, Handover__Pod *ret)
{
    saving->state->workers = pod->datapath->worker_count;
    for (uint32_t i = 0; i < pod->datapath->worker_count; i++) {
        LIST_FOR_EACH (struct tunnel, tunnel, &pod->shards[i].tunnels, link) {
            if (can_be_saved(tunnel))
                MESSAGE_APPEND(&saving->arena, ret, tunnels, save_tunnel(saving, tunnel));
        }
        LIST_FOR_EACH (struct connection, connection, &pod->shards[i].connections, link) {
            if (connection->stream.h2.id == 0)
                MESSAGE_APPEND(&saving->arena, ret, connections, save_connection(saving, connection));
        }
    }
}

void datapath_save_listeners(const struct datapath_pod *pod, struct saving *saving, Handover__Pod *ret)
{
    for (enum pod_port port = 0; port < POD_PORT_COUNT; port++)
        MESSAGE_APPEND(&saving->arena, ret, listener_descriptors,
                       descriptors_add(&saving->descriptors, pod->listeners[port]));
}
