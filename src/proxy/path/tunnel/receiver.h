/* What comes out of an open tunnel: data goes to the applications' sockets, and requests, answers and ends to their
 * connections. Nothing here frees a connection or a tunnel. */
#pragma once

#include "proxy/path/tunnel/tunnel.h"

/* Consumes whole records from `wire`. ENOBUFS means a flood, and EPROTO any other breach of protocol. */
struct error *receiver_take_records(struct tunnel *tunnel, struct slice *wire) MUST_USE;
/* Nothing more will come: each connection leaves the tunnel, to end or to try another. */
void receiver_lose_streams(struct tunnel *tunnel, enum traffic_flag flag, const struct error *error);
