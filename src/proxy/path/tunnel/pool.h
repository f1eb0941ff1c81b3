/* A shard's outbound tunnels, by client address, next hop and the identities that may answer there. */
#pragma once

#include "proxy/path/tunnel/tunnel.h"

/* A tunnel with room for one more stream. It may be new, or still in its handshake. */
struct tunnel *pool_choose(struct shard *shard, const struct ip_addr *client, const struct route *route)
    __attribute__((returns_nonnull));
/* Empty if it is in no pool. */
struct slice pool_key(const struct tunnel *tunnel);
void pool_join(struct tunnel *tunnel, struct slice key);
/* Harmless if it is in no pool. */
void pool_leave(struct tunnel *tunnel);
