/* One remote cluster: reads it with the kubeconfig of a Secret, and tells the local translator. A reading stays live
 * until the one that replaces it is complete, and what it gave stays whether or not the API server answers. */
#pragma once

#include "control/source/feed.h"

struct remote;

/* What all remotes share. Their owner keeps it up to date. */
struct remote_inputs {
    struct event_base *loop;
    const struct control_settings *settings;
    struct feed_counters *counters;
    struct mesh_config *config; /* NULL until there is one, as is the next. */
    struct translator *local;
    void (*on_changed)(void *context); /* A remote has been read, or has changed. */
    void *context;
};

struct remote *remote_new(const struct remote_inputs *inputs, const char *id) ALLOCATES;
void remote_free(struct remote *remote); /* Leaves what it gave in the local translator. */

/* `encoded` is the kubeconfig in base64. One that is refused leaves the last good one in use. */
void remote_set_credentials(struct remote *remote, const char *secret_name, const char *encoded);
void remote_inputs_changed(struct remote *remote);

enum remote_state { REMOTE_SYNCING, REMOTE_SYNCED, REMOTE_TIMEOUT, REMOTE_STALE, REMOTE_REFUSED, REMOTE_IGNORED };
enum { REMOTE_STATE_COUNT = REMOTE_IGNORED + 1 };

/* Borrowed until the loop next runs. */
struct remote_report {
    const char *id, *secret_name;
    const char *server; /* "" until a kubeconfig was accepted. */
    const char *error;  /* Or NULL. */
    enum remote_state state;
    bool has_been_read;
};
struct remote_report remote_report(const struct remote *remote);
