/* A connection that a pod makes, until it is open: the route, the tunnel or socket, and further attempts. */
#pragma once

#include "proxy/path/connection/connection.h"

/* Takes over `fd`. */
void outbound_start(struct shard *shard, int fd, const struct ip_port *source, const struct ip_port *dialled);
/* For one that another proxy had not yet opened. */
void outbound_resume(struct connection *connection);

/* The connection's task runs these two, by its state. */
void outbound_route(struct connection *connection);
void outbound_await_stream(struct connection *connection);

void outbound_answered(struct connection *connection, unsigned status);
/* Its tunnel has failed before the answer. */
enum remedy outbound_remedy_for_lost_tunnel(const struct connection *connection);
/* Counts the attempt that has failed, and says whether to make another. */
bool outbound_may_retry(struct connection *connection, enum remedy remedy);
void dialling_free(struct dialling *dialling); /* Accepts NULL. */
