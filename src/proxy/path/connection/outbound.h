/* A connection that a pod makes, until it is open: the route, the tunnel or socket, and further attempts. */
#pragma once

#include "proxy/path/connection/connection.h"

/* Takes over `fd`. */
void outbound_start(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled);
/* For one that another proxy had not yet opened. */
void outbound_resume(struct connection *connection);

/* The peer has answered its request. `headers` are those of the answer. */
void outbound_answered(struct connection *connection, unsigned status, const struct h2_headers *headers);
