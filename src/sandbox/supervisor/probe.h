/* An HTTP GET that is repeated until it succeeds, for a caller that polls. Zeroed is idle. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

struct event_base;
struct evhttp_connection;

struct probe {
    struct evhttp_connection *connection;
    bool answered;
    bool succeeded;
    struct buffer body;
};

/* True if a 200 has arrived since the last call; `body` then holds it. Otherwise, sees that a request is under way.
 * `token` may be NULL. */
bool probe_poll(struct probe *probe, struct event_base *loop, struct ip_port server, const char *path,
                const char *token);
/* Forgets the request that is under way, and leaves the probe idle. */
void probe_done(struct probe *probe);
