/* One instance of a role: its pod, its credentials and its process, which can be started again in the same pod. */
#pragma once

#include "sandbox/supervisor/cluster.h"
#include "sandbox/supervisor/probe.h"

enum role_kind { ROLE_CONTROL, ROLE_AGENT, ROLE_PROXY };
const char *role_kind_name(enum role_kind kind);
bool role_kind_parse(const char *name, enum role_kind *ret);

/* The time between SIGTERM and SIGKILL, as in the chart. */
enum { REPLICA_GRACE_SECONDS = 30 };

struct replica {
    struct cluster *cluster;
    enum role_kind kind;
    char *name; /* Of its pod. */
    char *binary;
    char *token; /* A proxy's, once it has started. */
    struct host *host;
    struct process process;
    struct probe probe;
    bool ready;     /* Its current process has passed the readiness probe. */
    bool was_ready; /* Any has. */
};

/* `generation` tells a role's replicas apart. */
struct error *replica_new(struct cluster *cluster, enum role_kind kind, struct node *node, uint32_t generation,
                          const char *binary, struct replica **ret) MUST_USE;
void replica_free(struct replica *replica); /* Kills the process. Accepts NULL. */

struct error *replica_start(struct replica *replica) MUST_USE;
void replica_poll_readiness(struct replica *replica);
/* Writes a proxy's root certificate and a new token. Does nothing for other roles. */
struct error *replica_renew_credentials(struct replica *replica) MUST_USE;
/* Whether control has published the root that a proxy needs. */
bool replica_root_exists(struct cluster *cluster);

/* The caller frees it. */
char *replica_log_path(const struct replica *replica) ALLOCATES;
