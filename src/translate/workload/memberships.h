/* Keeps a workload within the size that proxies accept, however many services name it. A proxy that refused the
 * workload would know neither its identity nor its policies. */
#pragma once

#include "mesh/codec.h"

#define MAX_MEMBERSHIPS_SIZE (MESH_MAX_RESOURCE_SIZE / 2)

/* Moves those that fit to the front, and returns their count. A slice can name a pod of any namespace, so the services
 * of the workload's own come first. The result does not depend on their order. */
size_t memberships_fit(const char *namespace, struct membership *memberships, size_t count);
