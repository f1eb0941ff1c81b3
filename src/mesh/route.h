/* Where an outbound connection goes. Pure: it reads the index and nothing else. */
#pragma once

#include "base/vector.h"
#include "mesh/index.h"

struct route_request {
    const struct workload *client;
    struct ip_addr client_ip;
    const char *network;        /* The proxy's own. If empty, the client's. */
    struct ip_port destination; /* What the application dialled. */
    uint64_t random;            /* Decides every draw. */
    /* Next hops that have failed already: the `workload` of earlier routes. They are compared by uid. */
    const struct workload *const *avoid;
    size_t avoid_count;
    bool uncaptured;    /* To predict where a client outside the mesh ends up, with only what Kubernetes knows. */
    bool from_waypoint; /* To predict where a waypoint, as the client, sends what was dialled. */
    /* For a network gateway, as the client: the service that it was asked for. Only the endpoints of its own network
     * that take tunnels will do. */
    const struct service *relayed;
};

enum route_refusal {
    ROUTE_NOT_REFUSED,
    ROUTE_RESERVED_PORT,
    ROUTE_NO_SUCH_PORT,
    ROUTE_NO_ENDPOINT,
    ROUTE_NO_ADDRESS,
    ROUTE_WAYPOINT_UNKNOWN,
    ROUTE_WAYPOINT_UNAVAILABLE,
    ROUTE_NO_GATEWAY,
    ROUTE_REMOTE_WORKLOAD,
    ROUTE_ALREADY_TRIED,
    ROUTE_UNREGISTERED,
};

enum route_protocol { ROUTE_TCP, ROUTE_HBONE, ROUTE_DOUBLE_HBONE };

/* Who may answer a handshake: this workload, or any of the service's subject_alt_names. Either may be NULL. */
struct server_identities {
    const struct workload *workload;
    const struct service *service;
};

/* The pointers are borrowed from the index, until route_hold. */
struct route {
    enum route_refusal refusal;    /* If refused, only `service` and `via_waypoint` are set. */
    const struct service *service; /* The one that was addressed, or NULL. */
    /* The next hop, be it the destination, a waypoint or a network gateway. NULL for passthrough. */
    const struct workload *workload;
    bool via_waypoint;
    bool audited; /* It would be refused as unregistered, but that the client's policy only audits. */
    enum route_protocol protocol;
    struct ip_port next_hop;
    /* If set, the next hop has no IP yet: resolve this name, prefer the family that was dialled, and call
     * route_set_resolved. */
    const char *resolve;

    /* The rest is for tunnels. */
    struct ip_port authority; /* For double HBONE only the port is set; see route_authority. */
    struct server_identities server;
    const struct workload *remote; /* Double HBONE: the workload on the other network, for which `inner` stands. */
    struct server_identities inner;
};

/* Allocates nothing. */
struct route route_outbound(const struct mesh_index *mesh, const struct route_request *request);

struct route_list VECTOR_BODY(struct route);
/* Appends every route that route_outbound could draw: at least one, which may be a refusal. */
void route_outbound_all(const struct mesh_index *mesh, const struct route_request *request, struct route_list *out);

void route_set_resolved(struct route *route, struct ip_addr ip);
/* Takes a reference on all that the route points to. Releasing zeroes it, and is harmless on a zeroed route. */
void route_hold(const struct route *route);
void route_release(struct route *route);

struct authority_text {
    char text[256 + sizeof(":65535")];
};
/* The :authority of the CONNECT request, and of both for double HBONE. */
struct authority_text route_authority(const struct route *route);
const char *route_refusal_text(enum route_refusal refusal);

bool server_identities_accept(const struct server_identities *expected, const struct spiffe_id *presented);
/* Appends them as URIs with ", " between: for messages, and as part of a pool's key. */
void server_identities_describe(const struct server_identities *expected, struct buffer *out);
