/* Keeps one role running on one node, and replaces it as a rolling update would. A new control plane or proxy must be
 * ready before the old one is told to stop. Two agents never run on one node, so there the old one stops first. */
#pragma once

#include "base/backoff.h"
#include "sandbox/supervisor/replica.h"

struct role {
    struct cluster *cluster;
    enum role_kind kind;
    struct node *node;
    struct replica *serving;  /* NULL until the first rollout. */
    struct replica *incoming; /* Not ready yet. */
    struct replica *outgoing;
    struct error *failure; /* Why the latest rollout has not worked. */

    uint32_t generation;
    struct backoff backoff;
    bool started; /* `serving` was, and its end has not been dealt with. */
    int64_t start_at_ms;
    int64_t give_up_at_ms; /* On `incoming`. */
    int64_t kill_at_ms;    /* For `outgoing`; zero until it has been asked to stop. */
};

void role_done(struct role *role);

/* Begins the first start or a replacement. No other may be under way. */
void role_roll_out(struct role *role, const char *binary);
bool role_is_rolling(const struct role *role);
bool role_is_ready(const struct role *role);

/* Does what can be done without waiting. An outgoing replica is told to stop only if `may_stop`. */
void role_step(struct role *role, bool may_stop);
/* Renews credentials, and bounds the log. */
void role_maintain(struct role *role);
/* To each of its processes. False if it has none. */
bool role_signal(const struct role *role, int signal_number);

/* Appends "the proxy on node1". */
void role_describe(const struct role *role, struct buffer *out);
/* Appends the last lines of its log, each after a newline. */
void role_add_log_tail(const struct role *role, struct buffer *out);
