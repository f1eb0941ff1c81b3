/* A pod on the data path: its sockets, and its share of the proxy's resources. */
#pragma once

#include "base/address.h"
#include "base/map.h"
#include "proxy/path/worker.h"

enum pod_port { PORT_OUTBOUND, PORT_INBOUND_PLAINTEXT, PORT_HBONE, POD_PORT_COUNT };
_Static_assert((int)POD_PORT_COUNT == (int)DATAPATH_LISTENERS, "a hand-over brings every listener");

/* What the other end of a socket sees when it is closed. */
enum socket_end { END_CLEAN, END_RESET };

enum {
    CONNECT_TIMEOUT_MS = 10000,
    LISTEN_BACKLOG = 4096,
    /* Bytes that wait for a pod's slow readers. Above the first mark they hold back their tunnel's window, and above
     * the second a stalled connection that brings more is reset. */
    POD_BUFFER_SOFT_LIMIT = 64 * MIB,
    POD_BUFFER_HARD_LIMIT = 1024 * MIB,
};

/* One worker's view of one listener. */
struct acceptor {
    struct shard *shard;
    struct watch listener;
    struct task task;
    struct deadline retry;
    atomic_uint accepted; /* Open sockets, and those on their way to this worker. */
};

/* The part of a pod that belongs to one worker. */
struct shard {
    struct list link;
    struct worker *worker;
    struct datapath_pod *pod;
    struct acceptor acceptors[POD_PORT_COUNT];
    struct list connections;
    struct list tunnels;
    struct map pool;
    struct suspects *suspects;
    struct hbone_credentials *credentials;
    char *no_credentials; /* The reason. With neither, they are yet to come. */
};

struct datapath_pod {
    struct list link;
    struct datapath *datapath;
    char *namespace, *name, *service_account;
    int netns_fd; /* Borrowed. */
    int listeners[POD_PORT_COUNT];
    bool keeps_source; /* Inbound connections are delivered from the client's own address. */
    atomic_size_t buffered;
    atomic_size_t sockets;
    struct shard shards[]; /* One for each worker. */
};

/* On the main thread. The pod has its listeners, which no worker watches yet. They are new unless `listeners` brings
 * them. */
struct error *datapath_pod_new(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                               const int *listeners, struct datapath_pod **ret) MUST_USE;
void datapath_pod_close_listeners(struct datapath_pod *pod);
void datapath_pod_free(struct datapath_pod *pod);

/* Whether the pod may open another connection. Safe on any thread. */
bool datapath_pod_has_room(const struct datapath_pod *pod);
/* NULL if the mesh does not know the pod. */
const struct workload *datapath_pod_workload(const struct datapath_pod *pod, const struct mesh_index *mesh);

/* In these three, `socket` has its task set. Adopting takes over `fd`, also when it fails. */
struct error *shard_adopt_socket(struct shard *shard, int fd, struct watch *socket) MUST_USE;
/* Begins to connect from within the pod. With `client`, it is a delivery to the pod's application. */
struct error *shard_dial(struct shard *shard, const struct ip_port *to, const struct ip_addr *client,
                         struct watch *socket) MUST_USE;
void shard_close_socket(struct shard *shard, struct watch *socket, enum socket_end end); /* Harmless if it has none. */

struct error *shard_connect_error(const struct ip_port *to, int code) ALLOCATES;

/* A socket from that listener is now the shard's, or has been closed. */
void shard_note_accepted(struct shard *shard, enum pod_port port);
void shard_forget_accepted(struct shard *shard, enum pod_port port);
