#include "proxy/feeds/zds_client.h"

#include "base/backoff.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"
#include "proto/zds.pb-c.h"

enum {
    ZDS_VERSION = 1,
    MAX_PACKET_LEN = 1024, /* What Istio's agent reads, and sends. */
    MAX_ERROR_LEN = MAX_PACKET_LEN - 16,
    /* No pod on the node can start while the two are apart, and trying costs next to nothing. */
    LONGEST_RECONNECT_MS = 250,
};

struct zds_client {
    struct event_base *loop;
    const char *socket_path;
    struct pods *pods;
    int fd;
    struct event *readable;
    bool has_snapshot;
    struct timer *connect_timer;
    struct backoff backoff;
    int reported_code; /* Of the last failure, which is logged once however often it repeats. */
};

static void disconnect(struct zds_client *client)
{
    if (client->readable)
        event_free(TAKE_PTR(client->readable));
    close_fd(&client->fd);
    client->has_snapshot = false;
}

static void reconnect_later(struct zds_client *client, const struct error *error)
{
    log_printf(error->code == client->reported_code ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "zds",
               "no connection to the node agent: %s", error->text);
    client->reported_code = error->code;
    disconnect(client);
    timer_start(client->connect_timer, backoff_next_ms(&client->backoff));
}

static struct error *send_message(struct zds_client *client, const ProtobufCMessage *message)
{
    AUTO_BUFFER struct buffer packed = {0};
    message_add_packed(&packed, message);
    return unix_socket_send(client->fd, buffer_slice(&packed), NULL, 0);
}

static struct error *acknowledge(struct zds_client *client, const struct error *outcome)
{
    AUTO_BUFFER struct buffer text = {0};
    text_add_printable(&text, slice_of_text(outcome ? outcome->text : ""));
    while (text.len > MAX_ERROR_LEN || !text_is_utf8(buffer_slice(&text)))
        buffer_truncate(&text, min_size(text.len - 1, MAX_ERROR_LEN));
    Zds__Ack ack = ZDS__ACK__INIT;
    ack.error = (char *)buffer_text(&text);
    Zds__Response response = ZDS__RESPONSE__INIT;
    response.ack = &ack;
    return send_message(client, &response.base);
}

static struct error *check_request(const struct zds_client *client, const Zds__Request *request, size_t fd_count)
{
    if (!request)
        return error_new(EPROTO, "a request cannot be decoded");
    bool is_add = request->payload_case == ZDS__REQUEST__PAYLOAD_ADD;
    if (request->payload_case == ZDS__REQUEST__PAYLOAD__NOT_SET)
        return error_new(EPROTO, "a request is of no known kind");
    if (fd_count != (is_add ? 1 : 0))
        return error_new(EPROTO, "an add needs one descriptor, and no other request may have any");
    if (client->has_snapshot && (request->payload_case == ZDS__REQUEST__PAYLOAD_KEEP ||
                                 request->payload_case == ZDS__REQUEST__PAYLOAD_SNAPSHOT_SENT))
        return error_new(EPROTO, "the snapshot has ended already");
    return NULL;
}

static struct error *add_pod(struct zds_client *client, const Zds__Add *add, int netns_fd)
{
    if (!add->info || text_is_empty(add->uid) || text_is_empty(add->info->name) || text_is_empty(add->info->namespace_))
        return error_new(EINVAL, "an add needs the pod's UID, name and namespace");
    struct pod_name name = {
        .namespace = add->info->namespace_,
        .name = add->info->name,
        .service_account = text_or(add->info->service_account, MESH_DEFAULT_SERVICE_ACCOUNT),
    };
    return pods_add(client->pods, add->uid, &name, netns_fd);
}

static struct error *carry_out(struct zds_client *client, const Zds__Request *request, int netns_fd)
{
    switch (request->payload_case) {
    case ZDS__REQUEST__PAYLOAD_ADD:
        return add_pod(client, request->add, netns_fd);
    case ZDS__REQUEST__PAYLOAD_KEEP:
        pods_keep(client->pods, request->keep->uid);
        return NULL;
    case ZDS__REQUEST__PAYLOAD_DEL:
        pods_remove(client->pods, request->del->uid);
        return NULL;
    default:
        pods_end_snapshot(client->pods);
        client->has_snapshot = true;
        client->reported_code = 0;
        backoff_reset(&client->backoff);
        log_info("zds", "in sync with the node agent");
        return NULL;
    }
}

/* Fails if the connection is of no further use. A request that is understood but cannot be met only gets an error. */
static struct error *serve_request(struct zds_client *client)
{
    uint8_t packet[MAX_PACKET_LEN];
    AUTO_CLOSE int netns_fd = -1;
    struct unix_message message = {.data = packet, .capacity = sizeof(packet), .fds = &netns_fd, .fd_capacity = 1};
    AUTO_ERROR struct error *fault = unix_socket_receive(client->fd, &message);
    if (fault)
        netns_fd = -1;
    if (fault && fault->code == EAGAIN)
        return NULL;
    if (!fault && message.len == 0)
        return error_new(ECONNRESET, "it hung up");

    Zds__Request *request = fault ? NULL : zds__request__unpack(NULL, message.len, packet);
    if (!fault)
        fault = check_request(client, request, message.fd_count);
    AUTO_ERROR struct error *refusal = fault ? NULL : carry_out(client, request, netns_fd);
    if (request)
        zds__request__free_unpacked(request, NULL);
    if (refusal)
        log_warn("zds", "%s", refusal->text);
    AUTO_ERROR struct error *unsent = acknowledge(client, fault ? fault : refusal);
    return fault ? TAKE_PTR(fault) : TAKE_PTR(unsent);
}

static void on_readable(evutil_socket_t fd UNUSED, short events UNUSED, void *context)
{
    AUTO_ERROR struct error *error = serve_request(context);
    if (error)
        reconnect_later(context, error);
}

static struct error *greet_agent(struct zds_client *client)
{
    TRY(unix_socket_connect(client->socket_path, SOCK_SEQPACKET | SOCK_NONBLOCK, &client->fd));
    /* Whoever is at the other end chooses the identities that the proxy lends to a network namespace. */
    struct unix_peer peer;
    TRY(unix_socket_peer(client->fd, &peer));
    if (peer.uid != 0 && peer.uid != geteuid())
        return error_new(EPERM, "%s is served by user %u, who is not trusted", client->socket_path, peer.uid);
    Zds__Hello hello = ZDS__HELLO__INIT;
    hello.version = ZDS_VERSION;
    return send_message(client, &hello.base);
}

static void connect_to_agent(void *context)
{
    struct zds_client *client = context;
    AUTO_ERROR struct error *error = greet_agent(client);
    if (error) {
        reconnect_later(client, error);
        return;
    }
    client->readable = must_allocate(event_new(client->loop, client->fd, EV_READ | EV_PERSIST, on_readable, client));
    event_add(client->readable, NULL);
    pods_begin_snapshot(client->pods);
}

struct zds_client *zds_client_new(struct event_base *loop, const char *socket_path, struct pods *pods)
{
    struct zds_client *client = NEW(struct zds_client);
    client->loop = loop;
    client->socket_path = socket_path;
    client->pods = pods;
    client->fd = -1;
    client->backoff = (struct backoff){.first_ms = 10, .longest_ms = LONGEST_RECONNECT_MS};
    client->connect_timer = timer_new(loop, connect_to_agent, client);
    timer_start(client->connect_timer, 0);
    return client;
}

void zds_client_free(struct zds_client *client)
{
    if (!client)
        return;
    disconnect(client);
    timer_free(client->connect_timer);
    free(client);
}

bool zds_client_is_synced(const struct zds_client *client)
{
    return client->has_snapshot;
}
