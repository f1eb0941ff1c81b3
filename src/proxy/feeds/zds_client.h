/* Stays connected to the node agent, and makes the set of pods follow what it announces. */
#pragma once

#include "proxy/pods/pods.h"

struct zds_client;

/* `socket_path` and `pods` must outlive the client. Pods go on when it loses the agent, or is freed. */
struct zds_client *zds_client_new(struct event_base *loop, const char *socket_path, struct pods *pods) ALLOCATES;
void zds_client_free(struct zds_client *client); /* Accepts NULL. */

/* It is connected, and the agent has listed every pod. */
bool zds_client_is_synced(const struct zds_client *client);
