/* The node agent, put together. It runs in the node's network namespace, on one loop. */
#pragma once

#include "agent/settings.h"

struct event_base;
struct store;

/* Runs until a signal comes. Every rule then stays, and every pod with its proxy, so that a restart costs no
 * connection; but an agent that is being uninstalled first releases its pods and cleans its node. */
struct error *agent_run(struct event_base *loop, struct store *store, const struct agent_settings *settings) MUST_USE;
