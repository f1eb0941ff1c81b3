/* Elects one leader among the processes that share a Lease, in the format that client-go uses. Wall clocks play no
 * part, so they may disagree by any amount. A lease belongs to its store's loop, and needs get, create and update. */
#pragma once

#include "kube/store.h"

struct lease;

struct lease_options {
    const char *namespace;
    const char *name;
    const char *identity; /* No other running process may have it. */
    /* How long the others wait for a silent leader; zero for 30 s. The leader renews six times in that span, and steps
     * down after half of it without a renewal. */
    uint32_t duration_s;
    void (*changed)(void *context, bool leading); /* From the loop. It may not free the lease. */
    void *context;
};

/* Copies the options, and stands for election until it is released, also after it has lost the lead. */
struct lease *lease_new(struct event_base *loop, struct store *store, const struct lease_options *options) ALLOCATES;
/* Accepts NULL. Without lease_release, the next leader has to wait out the duration. */
void lease_free(struct lease *lease);

/* Ask before each write: a process that was paused is no longer the leader, even before `changed` has said so. */
bool lease_is_held(const struct lease *lease);

/* For shutdown. Stops leading at once, without calling `changed`, and lets another take over. `done` comes from the
 * loop within two seconds, whether or not the store answered, and may free the lease. */
void lease_release(struct lease *lease, void (*done)(void *context), void *context);
