/* The CONNECT request that opens a connection's stream, and its answer: what is sent, and what is kept of what came. */
#pragma once

#include "proxy/path/connection/connection.h"

enum { STATUS_DENIED = 401 };
enum { MAX_RELAY_ATTEMPTS = 3 };

/* An inbound one, until it is answered. */
struct request {
    char *forwarded_host;
    char *baggage;
    bool from_other_network;
    struct buffer proxy_header;
    const struct workload *tried[MAX_RELAY_ATTEMPTS]; /* By a network gateway. Held. */
    size_t tried_count;
};

/* The connection's tunnel must have room for another stream. */
void request_send(struct connection *connection);

struct request *request_read(const struct h2_headers *headers, const struct datapath_settings *settings) ALLOCATES;
void request_free(struct request *request); /* Accepts NULL. */
/* Any status but 200 ends the stream. */
void request_answer(struct connection *connection, unsigned status);
/* Answers for a connection that has failed. */
void request_refuse(struct connection *connection);
