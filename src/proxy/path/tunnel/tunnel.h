/* One HBONE connection between a pod and another proxy: its socket, its records and its end. opening.h has its
 * beginning. It belongs to one worker, as does all else in this folder.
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

/* It is inbound if it has `local`. It has no socket, and must enter a state before the worker goes on. */
struct tunnel *tunnel_new(struct shard *shard, const struct ip_port *remote, const struct ip_port *local) ALLOCATES;
/* From now on the receiving task is `run`. It finds the deadline expired after `limit_ms`. */
void tunnel_enter(struct tunnel *tunnel, enum tunnel_state state, void (*run)(struct task *task), int64_t limit_ms);
/* Its handshake has given it keys and a peer. `early_records` came with the last message of that. */
void tunnel_open(struct tunnel *tunnel, struct slice early_records);
/* For one that was open or closing in another proxy. The caller fills it in. */
void tunnel_resume(struct tunnel *tunnel, enum tunnel_state state);

/* Queues what the socket does not take. */
void tunnel_write(struct tunnel *tunnel, struct slice wire);
/* Why its socket has no more to read. */
struct error *tunnel_ending_error(const struct tunnel *tunnel) ALLOCATES;
/* Begins to close it, and takes over `error`. A tunnel that has connections is reported through them. */
void tunnel_fail(struct tunnel *tunnel, enum datapath_event event, enum traffic_flag flag, struct error *error);
/* It must have no connections. */
void tunnel_free(struct tunnel *tunnel, enum socket_end end);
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
