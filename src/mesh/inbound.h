/* Where an inbound connection is delivered. Pure, and allocates nothing. Authorization comes after this. */
#pragma once

#include "mesh/route.h"

struct inbound_request {
    const struct workload *workload; /* The local one. */
    const char *network;             /* The proxy's own. */
    struct ip_addr local_ip;         /* What the peer connected to. */
    struct slice authority;
    struct slice forwarded_host; /* The `host` of the Forwarded header, if any. For telemetry only. */
};

enum inbound_status { INBOUND_OK = 200, INBOUND_BAD_REQUEST = 400, INBOUND_UNAVAILABLE = 503 };

struct inbound_target {
    enum inbound_status status;
    const char *reason;            /* Static text, unless the status is OK. */
    struct ip_port address;        /* What to authorize, and to connect to. */
    const struct service *service; /* For telemetry; may be NULL. Borrowed from the index. */
    /* The application wants a PROXY protocol header first, with `requested` as its destination. */
    bool proxy_protocol;
    struct ip_port requested;
};

struct inbound_target inbound_hbone(const struct mesh_index *mesh, const struct inbound_request *request);
struct inbound_target inbound_plaintext(const struct mesh_index *mesh, const struct workload *workload,
                                        struct ip_port original_destination);
/* Where a network gateway, the request's client, sends a stream's bytes: to the HBONE port of an endpoint of the global
 * service that `authority` names, or of its waypoint. */
struct inbound_target inbound_relayed(const struct mesh_index *mesh, struct route_request request,
                                      struct slice authority, const struct workload **ret_chosen);
