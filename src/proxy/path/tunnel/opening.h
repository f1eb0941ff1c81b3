/* A tunnel until it is open: its TCP connection and its TLS handshake, from either end. */
#pragma once

#include "proxy/path/tunnel/tunnel.h"

/* Takes over `fd`. */
void tunnel_accept(struct shard *shard, int fd, const struct ip_port *remote, const struct ip_port *local);
/* It dials when its task first runs, so that a failure finds its connections in place. */
struct tunnel *tunnel_new_outbound(struct shard *shard, const struct route *route) ALLOCATES;
/* Takes over `fd`, which leads through the gateway. */
struct tunnel *tunnel_new_inner(struct shard *shard, const struct route *route, int fd) ALLOCATES;
/* For an inbound one that another proxy accepted, and whose handshake has not begun. */
void tunnel_await_client(struct tunnel *tunnel);
