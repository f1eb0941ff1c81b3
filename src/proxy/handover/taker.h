/* The new proxy's side of a hand-over: one attempt to take everything from the proxy that serves the node. */
#pragma once

#include "proxy/pods/pods.h"

struct taker;

struct takings {
    int listener; /* On which successors are awaited. */
    int64_t pause_ms;
};

struct taker_options {
    struct datapath *datapath;
    struct pods *pods; /* There must be none yet. */
    /* Runs once, and may free the taker. On success it takes over the listener. After a failure
     * there are no pods, and the old proxy goes on; EPROTONOSUPPORT means that no attempt will ever do. */
    void (*on_finished)(void *context, const struct error *error, struct takings takings);
    void *context;
};

/* Takes over `fd`, which is connected to the old proxy. */
struct taker *taker_new(struct event_base *loop, int fd, const struct taker_options *options) ALLOCATES;
void taker_free(struct taker *taker); /* Accepts NULL. */
