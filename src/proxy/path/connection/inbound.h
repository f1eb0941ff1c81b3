/* A connection to a pod, in plaintext or in a tunnel: where it is delivered, and whether policy admits it. */
#pragma once

#include "mesh/reach.h"
#include "proxy/path/connection/connection.h"

enum { MAX_RELAY_ATTEMPTS = 3 };

/* What is kept of a CONNECT request until it is answered. */
struct request {
    char *forwarded_host;
    char *baggage;
    bool from_other_network;
    struct buffer proxy_header;
    const struct workload *tried[MAX_RELAY_ATTEMPTS]; /* By a network gateway. Held. */
    size_t tried_count;
};

/* Takes over `fd`. */
void inbound_start_plaintext(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled);
/* Accepts the request that the tunnel has just received. */
void inbound_start_stream(struct tunnel *tunnel, const struct h2_headers *headers, bool ended);

/* The connection's task runs this while it is being routed. */
void inbound_admit(struct connection *connection);
/* The application has accepted it. Returns false if the connection has failed. */
bool inbound_connected(struct connection *connection);
/* Only a network gateway has another endpoint to try. */
bool inbound_may_retry(const struct connection *connection, enum remedy remedy);
/* Answers the request of a connection that has failed. */
void inbound_refuse(struct connection *connection);
void request_free(struct request *request); /* Accepts NULL. */

/* Resets each of the worker's connections that policy no longer admits. It looks at all if `reach` is NULL. */
void inbound_recheck(struct worker *worker, const struct reach *reach);
