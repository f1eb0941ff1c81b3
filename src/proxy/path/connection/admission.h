/* Authorization policy for inbound connections: as each arrives, and again whenever policy changes. */
#pragma once

#include "mesh/authorize.h"
#include "mesh/reach.h"
#include "proxy/path/connection/connection.h"

/* The verdict borrows from `mesh`. */
struct verdict admission_judge(const struct connection *connection, const struct mesh_index *mesh,
                               const struct workload *workload, const struct ip_port *target);
/* Whether a new connection should wait for a policy that its workload names. */
bool admission_must_wait(const struct connection *connection, const struct workload *workload,
                         const struct verdict *verdict);
/* Logs the verdict, and fails the connection unless it is allowed. Returns whether it is. */
bool admission_enforce(struct connection *connection, const struct verdict *verdict);

/* Resets each of the worker's connections that policy no longer admits. It looks at all if `reach` is NULL. */
void admission_recheck(struct worker *worker, const struct reach *reach);
