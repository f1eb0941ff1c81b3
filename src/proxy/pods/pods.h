/* The pods that this proxy serves, by UID. Each has its listeners, its DNS server and a claim on its identity.
 * They belong to the main thread. */
#pragma once

#include "base/json.h"
#include "mesh/index.h"
#include "proxy/path/datapath.h"

#include <event2/event.h>

struct dns_proxy;
struct identities;
struct pods;

/* Whatever this points to must outlive the pods. */
struct pods_options {
    struct datapath *datapath;
    struct identities *identities;
    struct dns_proxy *dns;
    const struct mesh_index *mesh;
};

struct pods *pods_new(struct event_base *loop, const struct pods_options *options) ALLOCATES;
void pods_free(struct pods *pods); /* Accepts NULL. Resets their connections. */

/* Succeeds once the pod's listeners exist. A pod that cannot start is tried again until it does, or is removed or
 * replaced. The arguments are copied. */
struct error *pods_add(struct pods *pods, const char *uid, const struct pod_name *name, int netns_fd) MUST_USE;
void pods_remove(struct pods *pods, const char *uid); /* An unknown UID is harmless. */
void pods_remove_all(struct pods *pods);

/* The end of a snapshot removes every pod that was neither added nor kept since its beginning. */
void pods_begin_snapshot(struct pods *pods);
void pods_keep(struct pods *pods, const char *uid);
void pods_end_snapshot(struct pods *pods);

/* To be called when a workload of this node has changed in the mesh. */
void pods_follow_mesh(struct pods *pods);
/* Starts whatever each pod lacks. A timer calls it too, after a failure. */
void pods_start_pending(struct pods *pods);
/* Gives up on the pods that have not started. */
void pods_drop_pending(struct pods *pods);
size_t pods_count_pending(const struct pods *pods);
/* Leaves new queries to the proxy that has taken over. */
void pods_drain_dns(struct pods *pods);
/* What some pod still needs before it can use tunnels, or NULL. */
const char *pods_describe_lack(const struct pods *pods);

json_t *pods_to_json(const struct pods *pods) ALLOCATES; /* As in config_dump. */
void pods_write_metrics(const struct pods *pods, struct buffer *out);
