/* One HBONE connection between a pod and another proxy: its socket, its handshake and its end.
 *
 * It has two tasks. One receives; the other sends, once in a pass, for all its streams together. Only those free it. */
#pragma once

#include "hbone/tls/handshake.h"
#include "mesh/route.h"
#include "proxy/path/pod.h"

enum tunnel_state {
    TUNNEL_NEW, /* Outbound, and not yet dialled. */
    TUNNEL_DIALLING,
    TUNNEL_HANDSHAKING, /* Or waiting for the pod's credentials. */
    TUNNEL_OPEN,
    TUNNEL_CLOSING, /* It has no streams, and waits for the peer to close, so that no reset destroys what it sent. */
};

struct tunnel {
    struct list link;
    struct shard *shard;
    struct watch socket;
    struct task receive_task, send_task;
    struct deadline deadline; /* Of its state; once it is open, the next tick. */
    enum tunnel_state state;
    bool inbound;
    bool shut;
    bool is_inner; /* It runs inside a stream to a network gateway, and ends with its one connection. */
    struct ip_port remote;
    struct ip_port local; /* Inbound only. */
    struct handshake_peer peer;

    struct handshake *handshake;
    struct list handshake_link;
    struct records records;
    struct h2_session h2;
    struct queue partial_record;
    struct queue unsent;

    struct list connections;
    uint32_t connection_count;
    struct list senders;

    /* Outbound only. */
    struct pool_entry *pool_entry;
    struct list pool_link;
    struct deadline retirement;
    uint32_t assumed_streams;          /* What the peer is thought to take, until it says. */
    struct server_identities expected; /* Held until the handshake is done. */
};

/* Takes over `fd`. */
void tunnel_accept(struct shard *shard, int fd, const struct ip_port *remote, const struct ip_port *local);
/* It dials when its task first runs, so that a failure finds its connections in place. */
struct tunnel *tunnel_new_outbound(struct shard *shard, const struct route *route) ALLOCATES;
/* Takes over `fd`, which leads through the gateway. */
struct tunnel *tunnel_new_inner(struct shard *shard, const struct route *route, int fd) ALLOCATES;
/* For the caller to fill in, as for one that another proxy began. It is inbound if it has `local`. */
struct tunnel *tunnel_new_in_state(struct shard *shard, const struct ip_port *remote, const struct ip_port *local,
                                   enum tunnel_state state) ALLOCATES;
/* It must have no connections. */
void tunnel_free(struct tunnel *tunnel, bool reset);
/* Cuts an open tunnel if its peer's certificate is revoked. */
void tunnel_check_revocations(struct tunnel *tunnel);

static inline void tunnel_wake(struct tunnel *tunnel)
{
    task_schedule(&tunnel->shard->worker->reactor, &tunnel->receive_task);
}

static inline void tunnel_send_soon(struct tunnel *tunnel)
{
    task_schedule(&tunnel->shard->worker->reactor, &tunnel->send_task);
}
