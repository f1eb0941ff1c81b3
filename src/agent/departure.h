/* Why the agent is being stopped. A signal does not say, so this goes by the agent's DaemonSet and its Node. In doubt
 * the answer is that another agent is coming, because the other answers leave pods in plaintext. */
#pragma once

#include "agent/settings.h"

#define KEEP_CAPTURE_ANNOTATION "lateen/keep-capture"

struct departure;
struct event_base;
struct store;

enum departure_kind {
    DEPARTURE_RESTART,   /* An upgrade or a reboot. */
    DEPARTURE_UNINSTALL, /* The DaemonSet is gone, or no longer wants this node. */
    DEPARTURE_HAND_OVER, /* The same, but the Node says that Istio's agent will take its pods. */
};

typedef void departure_known_fn(void *context, enum departure_kind kind);

/* Borrows `store` and `settings`, which must name a DaemonSet. */
struct departure *departure_new(struct event_base *loop, struct store *store, const struct agent_settings *settings,
                                departure_known_fn *known, void *context) ALLOCATES;
void departure_free(struct departure *departure); /* Accepts NULL. */
/* Call once. `known` follows within a few seconds, whatever has become of the API server. */
void departure_inquire(struct departure *departure);

/* Whether the runtime may call the plugin after its configuration has gone. containerd ends a pod's network with the
 * configuration of the day; CRI-O uses the one with which the pod started. True if the runtime is unknown. */
bool departure_runtime_remembers(const struct departure *departure);
