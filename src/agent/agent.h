/* The node agent, put together. It runs in the node's network namespace, on one loop. */
#pragma once

#include "agent/settings.h"

struct agent;
struct event_base;
struct store;

/* Borrows `store` and `settings`. */
struct error *agent_start(struct event_base *loop, struct store *store, const struct agent_settings *settings,
                          struct agent **ret) MUST_USE;
/* Leaves every rule in place and every pod with its proxy, so that a restart costs no connection. Accepts NULL. */
void agent_free(struct agent *agent);
