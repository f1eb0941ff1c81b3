/* What metrics and the access log say about a connection. */
#pragma once

#include "base/buffer.h"
#include "mesh/model.h"

enum traffic_flag {
    FLAG_NONE,
    FLAG_DENY,
    FLAG_NETWORK_POLICY, /* A tunnel's TCP connect timed out, which is how a NetworkPolicy looks. */
    FLAG_IDENTITY_ERROR,
    FLAG_H2_HANDSHAKE_FAILURE,
    FLAG_TLS_FAILURE,
    FLAG_CERT_REVOKED,
    FLAG_CONNECT,
    TRAFFIC_FLAG_COUNT,
};

/* It holds a reference on each resource and owns each string. Any may be NULL. */
struct traffic {
    const struct workload *source;
    const struct workload *destination;
    const struct service *service;
    const char *peer_identity; /* A sealed text, from the other proxy's certificate. */
    char *authority;
    struct ip_port source_address;
    struct ip_port next_hop;
    bool inbound;
    bool tunnelled;
    bool routed; /* Until then, it counts in no traffic metric. */
};

/* Replaces the three resources with these, and marks the traffic as routed. */
void traffic_set_route(struct traffic *traffic, const struct workload *source, const struct workload *destination,
                       const struct service *service);
void traffic_done(struct traffic *traffic);

/* Each is empty if unknown. A source has an identity only in a tunnel. */
void traffic_add_source_identity(const struct traffic *traffic, struct buffer *out);
void traffic_add_destination_identity(const struct traffic *traffic, struct buffer *out);
