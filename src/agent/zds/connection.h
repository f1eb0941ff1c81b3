/* The conversation with one proxy: its hello, and then one request at a time, because answers carry no ID. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

struct event_base;
struct zds_connection;

/* Each is called from the loop. An error from either of the first two ends the connection. */
struct zds_connection_handler {
    struct error *(*greeted)(void *context, uint32_t version);
    struct error *(*answered)(void *context, const char *refusal); /* Empty for success. */
    /* Must free the connection. Takes `error`, which is NULL if the proxy hung up. */
    void (*ended)(void *context, struct error *error);
};

/* Takes `fd`, and borrows `handler`. The hello and each answer must come within `limit_ms`. */
struct zds_connection *zds_connection_new(struct event_base *loop, int fd, int64_t limit_ms,
                                          const struct zds_connection_handler *handler, void *context) ALLOCATES;
void zds_connection_free(struct zds_connection *connection);

/* Only after the hello, and the answer to the last request. `netns_fd` is borrowed, and may be -1. */
struct error *zds_connection_ask(struct zds_connection *connection, struct slice request, int netns_fd) MUST_USE;
