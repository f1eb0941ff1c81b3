/* The PROXY protocol's version 2 header, which tells a waypoint behind this proxy who called and what for. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

void proxy_header_add(const struct ip_port *source, const struct ip_port *destination, const char *peer_identity,
                      struct buffer *out);
