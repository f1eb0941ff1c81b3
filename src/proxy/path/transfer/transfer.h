/* The data path's part in a hand-over between two proxies. Every function belongs to the main thread. */
#pragma once

#include "base/map.h"
#include "base/message.h"
#include "base/vector.h"
#include "mesh/codec.h"
#include "proto/handover.pb-c.h"
#include "proxy/path/datapath.h"

/* Those that go with a message. Messages count them from 1. */
struct descriptors VECTOR_BODY(int);
/* The list only borrows `fd`. */
uint32_t descriptors_add(struct descriptors *descriptors, int fd);
/* The caller owns the result, which is -1 if there is none at that position or it has been taken. */
int descriptors_take(struct descriptors *descriptors, uint32_t position);

/* A handshake in progress cannot be saved. While they are held, none begins. */
void datapath_hold_handshakes(struct datapath *datapath, bool hold);
struct handshake_counts {
    size_t inbound;
    size_t outbound;
};
struct handshake_counts datapath_count_handshakes(struct datapath *datapath);

/* Bytes that wait for applications, and that a state would have to carry. */
size_t datapath_count_unsent(const struct datapath *datapath);

/* Stops every worker, with new connections left in the listeners' queues. Until the thaw, only the functions below may
 * be called. */
void datapath_freeze(struct datapath *datapath);
enum thaw {
    THAW_AND_SERVE,  /* Listeners are watched, and each connection is authorized again before any byte moves. */
    THAW_AND_FORGET, /* The sockets are another proxy's: they are dropped with no effect on them, and no report. */
};
void datapath_thaw(struct datapath *datapath, enum thaw thaw);

/* Zeroed is ready, but for `state`. What it holds borrows from the data path, and is of no use after a thaw. */
struct saving {
    Handover__State *state;
    struct arena arena;
    struct descriptors descriptors;
    struct map resources;
};
void saving_done(struct saving *saving);
/* This one needs no freeze. */
void datapath_save_listeners(const struct datapath_pod *pod, struct saving *saving, Handover__Pod *ret);
void datapath_save_connections(struct datapath_pod *pod, struct saving *saving, Handover__Pod *ret);

struct loading {
    struct descriptors *descriptors;
    VECTOR(struct mesh_address) resources;
    uint32_t giver_workers, next_worker;
};
/* `loading` starts zeroed but for its descriptors, and needs loading_done even after a failure. */
struct error *loading_read_resources(struct loading *loading, const Handover__State *state) MUST_USE;
void loading_done(struct loading *loading);
/* After a failure, thaw and forget. */
struct error *datapath_load_connections(struct datapath_pod *pod, struct loading *loading, const Handover__Pod *saved)
    MUST_USE;

/* These two need no freeze. The first leaves the counters at zero, and the second adds to them. */
Handover__Counters *datapath_give_counters(struct datapath *datapath, struct arena *arena) ALLOCATES;
void datapath_add_counters(struct datapath *datapath, const Handover__Counters *counters);
