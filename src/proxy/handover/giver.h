/* The old proxy's side of a hand-over: it listens for a successor, and gives it everything. */
#pragma once

#include "proxy/pods/pods.h"

struct giver;

struct giver_options {
    struct datapath *datapath;
    struct pods *pods;
    /* The successor has the connections and the listening socket. The pods are left with their DNS servers. */
    void (*on_given)(void *context);
    /* It answers DNS too, or has gone. This may free the giver. */
    void (*on_finished)(void *context);
    void *context;
};

/* Takes over the listening socket. */
struct giver *giver_new(struct event_base *loop, int listener, const struct giver_options *options) ALLOCATES;
void giver_free(struct giver *giver); /* Accepts NULL. A successor that is under way is turned away. */
