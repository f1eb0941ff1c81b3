/* One connection of an application in a pod, from its arrival to its line in the access log. It belongs to one worker,
 * as does all else in this folder.
 *
 * It has two sides. `app` is always a socket to the pod's application. `peer` is a socket too, for plaintext, or else
 * stands for a stream in a tunnel. Its task is outbound.c's or inbound.c's until it is open, and then relay.c's; this
 * module has what the three share. Only that task frees it, but for connection_abort. */
#pragma once

#include "proxy/path/connection/attempts.h"
#include "proxy/path/pod.h"

enum {
    /* How long a connection waits for xDS to describe its pod, or to bring a policy that the pod names. */
    MESH_WAIT_MS = 5000,
};

/* What a stream may bring before it has shown that it needs more, and so what a stalled one usually holds. */
enum { FIRST_STREAM_WINDOW = 256 * KIB };

/* A read of this much suggests that more will follow. */
enum { BULK_READ_LEN = 8 * KIB };

enum connection_state {
    CONNECTION_ROUTING,
    CONNECTION_CONNECTING, /* A socket, to the application or to a server outside the mesh. */
    CONNECTION_QUEUED,     /* Its tunnel is not open yet. */
    CONNECTION_REQUESTED,
    CONNECTION_OPEN,
    CONNECTION_DOOMED, /* It has failed, and ends when its task next runs. */
};

/* To another network, the application's connection is in a tunnel of its own, which runs over a pair of sockets. The
 * other socket is the `app` of an outer connection, to the gateway, which counts in no metric. */
enum layer { LAYER_ONLY, LAYER_INNER, LAYER_OUTER };

/* Why an open connection has a deadline. */
enum closing_wait { WAIT_NONE, WAIT_HALF_CLOSED, WAIT_AFTER_RESET, WAIT_UNSENT };

struct side {
    struct watch socket;  /* A stream has no descriptor, but uses `error` for a reset. */
    struct queue backlog; /* To be written to this side. */
    uint64_t bytes_read;
    bool drained; /* Nothing more will come from it. */
    bool ended;   /* And that is because it finished, not because it failed. */
    bool shut;    /* The other side's end has been passed to it. */
    bool bulk;    /* Its last read was large. */
};

struct stream {
    struct h2_stream h2;
    struct tunnel *tunnel; /* NULL before it joins one and after it leaves. */
    struct list link;
    struct list sender_link; /* While it has data for the tunnel. */
    uint32_t withheld;       /* Bytes of the backlog that still count against the tunnel's window. */
    uint32_t lap_bytes;      /* Written to the application since `lap_ms`; a lap is one window. */
    int64_t lap_ms;
};

struct connection {
    struct list link;
    struct shard *shard;
    struct task task;
    struct deadline deadline;
    struct side app, peer;
    struct stream stream;
    struct traffic traffic;
    struct tally *tally;
    struct ip_port target; /* What the client dialled; inbound, where it is delivered. */
    uint32_t undelivered;  /* In the kernel, when a reset last waited for it. */
    int64_t started_ms;
    int64_t moved_ms; /* When bytes last moved. */
    union {           /* Until it is open. */
        struct attempts *attempts;
        struct request *request;
    };
    struct error *failure;
    enum traffic_flag flag : 8;
    enum connection_state state : 8;
    enum closing_wait wait : 8;
    enum layer layer : 8;
    uint16_t refusal_status; /* For an inbound stream that fails before it is answered. */
};

/* It needs connection_run_with before the worker goes on. */
struct connection *connection_new(struct shard *shard, const struct ip_port *source, const struct ip_port *dialled)
    ALLOCATES;

static inline struct reactor *connection_reactor(const struct connection *connection)
{
    return &connection->shard->worker->reactor;
}

/* The listener that it came through. */
static inline enum pod_port connection_port(const struct connection *connection)
{
    return !connection->traffic.inbound    ? PORT_OUTBOUND
           : connection->traffic.tunnelled ? PORT_HBONE
                                           : PORT_INBOUND_PLAINTEXT;
}

static inline void connection_wake(struct connection *connection)
{
    task_schedule(connection_reactor(connection), &connection->task);
}

/* From now on its task is `run`, which must finish a connection that it finds doomed. */
static inline void connection_run_with(struct connection *connection, void (*run)(struct task *task))
{
    connection->task.run = run;
    connection_wake(connection);
}

/* Borrows the mesh and finds the pod's workload in it. Without both, the connection is parked or has failed, and the
 * mesh need not be returned. */
const struct workload *connection_borrow_mesh(struct connection *connection, const struct mesh_index **ret_mesh);
/* Runs it again when the mesh changes, or shortly. */
void connection_park(struct connection *connection);

/* Begins to connect the side that is still missing. */
void connection_dial(struct connection *connection, const struct ip_port *to);
/* Whether that side has connected. If not, the connection is still waiting or has failed. */
bool connection_await_connect(struct connection *connection);
/* Ends the setup, and counts it as opened. */
void connection_open(struct connection *connection);
/* It was opened, and counted, by another proxy. */
void connection_reopen(struct connection *connection);

/* These take over `failure`. The first ends the connection soon, unless the remedy works; the second frees it now. */
void connection_fail(struct connection *connection, enum traffic_flag flag, struct error *failure, enum remedy remedy);
void connection_abort(struct connection *connection, enum traffic_flag flag, struct error *failure);
/* Only notes why it will end. */
void connection_note_failure(struct connection *connection, enum traffic_flag flag, struct error *failure);
/* Reports and frees it. Whoever is still connected sees `end`. */
void connection_finish(struct connection *connection, enum socket_end end);
/* The same with no report and no answer. */
void connection_free(struct connection *connection, enum socket_end end);

/* Reading that side has returned nothing, for good. */
void side_note_drained(struct side *side);
/* Counts bytes that came from that side. */
void connection_count_bytes(struct connection *connection, struct side *from, size_t len);
/* Queues what the side's socket did not take of the spans. */
void connection_queue_rest(struct connection *connection, struct side *to, const struct iovec *spans, size_t count,
                           size_t taken);
/* Writes what it can of the side's backlog, or discards it if the socket has failed. Returns how much went. */
size_t connection_flush(struct connection *connection, struct side *to);
