/* A connection to a pod, in plaintext or in a tunnel, until it is open: its admission, and the call to the application.
 */
#pragma once

#include "proxy/path/connection/connection.h"

/* Takes over `fd`. */
void inbound_start_plaintext(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled);
/* Accepts the request that the tunnel has just received. */
void inbound_start_stream(struct tunnel *tunnel, const struct h2_headers *headers, bool ended);
/* For one that another proxy had not yet opened. */
void inbound_resume(struct connection *connection);
