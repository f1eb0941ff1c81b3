/* Decides when this process is the node's proxy. It takes over from the one before, if there is one; gives way to the
 * next; and serves again should that one go. */
#pragma once

#include "proxy/pods/pods.h"

enum handover_mode {
    HANDOVER_REQUIRED,
    HANDOVER_OR_DRAIN, /* If it fails, serve beside the old proxy, which drains when it is stopped. */
    HANDOVER_OFF,
};

struct handover;

/* Whatever this points to must outlive the hand-over. */
struct handover_options {
    enum handover_mode mode;
    const char *socket_path;
    struct datapath *datapath;
    struct pods *pods;
    /* Runs from the loop, each time that this process becomes or ceases to be the one that the agent should talk to. */
    void (*on_serving)(void *context, bool serving);
    void *context;
};

/* The mesh must have arrived. */
struct handover *handover_new(struct event_base *loop, const struct handover_options *options) ALLOCATES;
void handover_free(struct handover *handover); /* Accepts NULL. */
/* Why this process does not serve, or NULL if it does. */
const char *handover_obstacle(const struct handover *handover);
void handover_write_metrics(const struct handover *handover, struct buffer *out);
