/* Keeps new pods from starting on a node while it changes from Istio's agent to Lateen's, or back. Each agent takes its
 * plugin away as it leaves, so without this a pod that started between the two would run in plaintext. */
#pragma once

#include "agent/settings.h"

struct event_base;

/* Runs until a signal, and then lifts the hold. It fails, and the hold stays, if no mesh's plugin is there by then. */
struct error *hold_run(struct event_base *loop, const struct agent_settings *settings) MUST_USE;
