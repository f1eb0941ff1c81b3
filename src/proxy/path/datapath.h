/* The data path as the rest of the proxy sees it: worker threads that listen in each pod and carry its connections.
 * Every function here belongs to the proxy's main thread. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct event_base;
struct hbone_credentials;
struct mesh_index;
struct reach;
struct revocations;

struct datapath;
struct datapath_pod;

enum original_source { ORIGINAL_SOURCE_IF_POSSIBLE, ORIGINAL_SOURCE_REQUIRED, ORIGINAL_SOURCE_NEVER };

/* The strings must outlive the data path. */
struct datapath_settings {
    uint32_t workers;
    const char *node_name; /* Empty if unknown. */
    const char *network;
    uint32_t packet_mark;     /* Zero for none, which needs no privilege. */
    bool uses_sidecar_source; /* For a delivery that does not come from the client's address. */
    bool is_gateway;          /* Its pod has no application: streams go on to the global services of its network. */
    bool ipv6;
    bool reuse_port;
    enum original_source original_source;
    struct {
        bool enabled;
        bool limits_unacknowledged; /* Also set TCP_USER_TIMEOUT. */
        int64_t idle_ms;
        int64_t interval_ms;
        uint32_t probes;
    } keepalive;
    uint32_t pool_streams;  /* Open streams on one outbound tunnel. */
    int64_t pool_idle_ms;   /* A tunnel that is not chosen for this long is retired. */
    uint32_t stream_window; /* These three are what HTTP/2 peers are told. */
    uint32_t tunnel_window;
    uint32_t max_frame_size;
    int64_t half_closed_idle_ms; /* A half-closed connection that is silent for this long is reset. */
    bool proxy_header_to_pod_ip; /* An application that wants the PROXY protocol is not dialled on loopback. */
    bool no_response_baggage;    /* Neither send baggage in responses nor read it in requests. */
    bool logs_decisions;         /* Log each authorization at info, and not at debug. */
    uint32_t dropped_labels;     /* From series_parse_labels. */
};

/* For on-demand xDS; otherwise zeroed. A name is "<network>/<ip>". A connection to that address waits for
 * datapath_meet_demand, and is refused if it takes too long. A name that nothing has used for a while is unsubscribed.
 */
struct datapath_demand {
    void (*subscribe)(void *context, const char *name);
    void (*unsubscribe)(void *context, const char *name);
    void *context;
};

/* Workers read `mesh` from now on; the main thread may read it at any time. */
struct error *datapath_start(struct event_base *loop, const struct datapath_settings *settings,
                             const struct mesh_index *mesh, const struct datapath_demand *demand, struct datapath **ret)
    MUST_USE;
/* Resets the connections that are left, and frees the pods too. Accepts NULL. */
void datapath_stop(struct datapath *datapath);

/* Every change of the mesh index goes between these two. New connections wait meanwhile; open ones go on, and
 * those within the change's reach are authorized again afterwards. */
void datapath_mesh_change_begin(struct datapath *datapath);
void datapath_mesh_change_end(struct datapath *datapath, const struct reach *reach);
/* A demand is met while the index holds all that a route to that address needs, or the control plane says that it knows
 * none. Once it no longer is, the next connection subscribes again. */
void datapath_meet_demand(struct datapath *datapath, const char *name, bool is_met);

/* Takes over `revocations`, which may be NULL, and cuts each tunnel whose peer they cover. */
void datapath_set_revocations(struct datapath *datapath, struct revocations *revocations);

struct pod_name {
    const char *namespace;
    const char *name;
    const char *service_account;
};

/* Returns once the pod's TCP listeners exist. `name` is copied; `netns_fd` is borrowed until the pod is removed. */
struct error *datapath_add_pod(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                               struct datapath_pod **ret) MUST_USE;
/* The same on another proxy's listeners, which it takes over. Nothing is accepted before datapath_thaw. */
enum { DATAPATH_LISTENERS = 3 };
struct error *datapath_adopt_pod(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                                 const int listeners[DATAPATH_LISTENERS], struct datapath_pod **ret) MUST_USE;
/* Returns once the pod's listeners are closed and its connections reset. */
void datapath_remove_pod(struct datapath_pod *pod);
/* Tunnels wait until one of these two has been called. The first takes a reference of its own. After the second,
 * new tunnels fail at once, with `reason`. */
void datapath_set_credentials(struct datapath_pod *pod, struct hbone_credentials *credentials);
void datapath_set_no_credentials(struct datapath_pod *pod, const char *reason);

/* Closes every listener and tells peers to open no more streams. Open connections go on. */
void datapath_drain(struct datapath *datapath);
/* Those of tunnels too: one that is closing may still be sending the end of a stream. */
size_t datapath_count_sockets(struct datapath *datapath);

struct connection_summary {
    bool inbound;
    bool tunnelled;
    bool crosses_networks;
    struct ip_port source;
    struct ip_port target;   /* Outbound, what the application dialled; inbound, where it is delivered. */
    struct ip_port next_hop; /* Inbound, what the peer connected to. */
    const char *service;     /* The host name. This and the next may be NULL. */
    const char *peer_identity;
    uint64_t bytes_sent; /* By the pod. */
    uint64_t bytes_received;
    int64_t age_ms;
};

/* Visits the pod's open connections. `visit` runs on each worker in turn while the caller waits, and traffic waits for
 * it, so it should only copy. */
void datapath_visit_connections(struct datapath_pod *pod,
                                void (*visit)(void *context, const struct connection_summary *connection),
                                void *context);

json_t *datapath_list_denials(struct datapath *datapath) ALLOCATES; /* The latest first. */
/* Appends the traffic metrics. */
void datapath_write_metrics(struct datapath *datapath, struct buffer *out);
