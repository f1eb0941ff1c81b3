/* What the workers share, and what each has to itself. */
#pragma once

#include "hbone/h2/session.h"
#include "proxy/path/datapath.h"
#include "proxy/path/loop/queue.h"
#include "proxy/path/telemetry/telemetry.h"

#include <stdatomic.h>

enum {
    /* A whole batch of the peer's, after what was left of a record from the read before. */
    WORKER_INPUT_LEN = sizeof(struct batch) + RECORD_MAX_WIRE_LEN,
    WORKER_PIPE_LEN = 256 * KIB, /* No more than the input, into which it may have to be emptied. */
    /* How often something that is parked looks again, if no news wakes it. */
    PARKED_POLL_MS = 250,
};

struct worker {
    struct reactor reactor;
    struct datapath *datapath;
    uint32_t index;
    struct list shards;
    struct list parked;     /* Tasks that wait for the mesh to change, or for credentials. */
    struct list handshakes; /* Inbound tunnels whose peer is still unknown, the oldest first. */
    uint32_t handshake_count;
    struct task recheck; /* For connections whose verdict had to wait for a policy. */
    struct deadline recheck_deadline;
    const struct revocations *revocations;

    /* Storage that a task uses and leaves. */
    struct aead *aead;
    struct batch *batch;
    uint8_t *input;
    struct h2_headers headers;
    struct buffer scratch;
    struct chunk_cache chunks;
    int pipe[2]; /* For splice; empty between tasks. */

    /* Other threads look at these. */
    atomic_bool wants_news;
    atomic_uint accepted; /* Open sockets from any listener. */
};

struct datapath {
    struct datapath_settings settings;
    struct h2_limits h2_limits;
    const struct mesh_index *mesh;
    pthread_rwlock_t mesh_lock;
    struct hosts *hosts;
    struct demands *demands; /* NULL unless xDS is on demand. */
    struct revocations *revocations;
    struct telemetry *telemetry;
    struct list pods;
    size_t descriptor_limit;
    atomic_size_t sockets; /* Of all pods. */
    atomic_bool draining;
    atomic_bool holds_handshakes;
    uint32_t worker_count;
    struct worker *workers[];
};

/* These two belong to the main thread. Freeing accepts a worker that failed to start. */
struct error *worker_start(struct datapath *datapath, uint32_t index, void (*recheck)(struct task *task),
                           struct worker **ret) MUST_USE;
void worker_free(struct worker *worker);

/* Never waits: while the mesh is being changed, it returns NULL. */
const struct mesh_index *worker_borrow_mesh(struct worker *worker);
void worker_return_mesh(struct worker *worker);
/* Runs the task again after the next change. Call it before returning the mesh, so that none is missed. */
void worker_park(struct worker *worker, struct task *task);
void worker_wake_parked(struct worker *worker);
/* From the main thread: wakes what is parked on any worker of the data path that `context` is. */
void workers_spread_news(void *context);
