/* The data path as the rest of the proxy sees it: worker threads that listen in each pod and carry its connections.
 * Every function here belongs to the proxy's main thread. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct hbone_credentials;
struct mesh_index;

struct datapath;
struct datapath_pod;

enum original_source { ORIGINAL_SOURCE_IF_POSSIBLE, ORIGINAL_SOURCE_REQUIRED, ORIGINAL_SOURCE_NEVER };

/* The strings must outlive the data path. */
struct datapath_settings {
    uint32_t workers;
    const char *node_name; /* Empty if unknown. */
    const char *network;
    uint32_t packet_mark;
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
};

/* Workers read `mesh` from now on; the main thread may read it at any time. */
struct error *datapath_start(const struct datapath_settings *settings, const struct mesh_index *mesh,
                             struct datapath **ret) MUST_USE;
/* Resets the connections that are left, and frees the pods too. Accepts NULL. */
void datapath_stop(struct datapath *datapath);

/* Every change of the mesh index goes between these two. New connections wait meanwhile; open ones go on, and are
 * authorized again afterwards if `recheck` is set: that is, if a policy or a workload of this node changed. */
void datapath_mesh_change_begin(struct datapath *datapath);
void datapath_mesh_change_end(struct datapath *datapath, bool recheck);

struct pod_name {
    const char *namespace;
    const char *name;
    const char *service_account;
};

/* Returns once the pod's TCP listeners exist. `name` and `netns_fd` are copied. */
struct error *datapath_add_pod(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                               struct datapath_pod **ret) MUST_USE;
/* Returns once the pod's listeners are closed and its connections reset. */
void datapath_remove_pod(struct datapath *datapath, struct datapath_pod *pod);
/* Tunnels wait until one of these two has been called. The first takes a reference of its own. After the second,
 * new tunnels fail at once, with `reason`. */
void datapath_set_credentials(struct datapath *datapath, struct datapath_pod *pod,
                              struct hbone_credentials *credentials);
void datapath_set_no_credentials(struct datapath *datapath, struct datapath_pod *pod, const char *reason);

/* Closes every listener and tells peers to open no more streams. Open connections go on. */
void datapath_drain(struct datapath *datapath);
size_t datapath_count_connections(struct datapath *datapath);

/* Appends the traffic metrics. */
void datapath_write_metrics(struct datapath *datapath, struct buffer *out);
