/* All that the proxy holds, but for its secrets, in the JSON that `istioctl ztunnel-config` reads. */
#pragma once

#include "proxy/parts.h"

void config_dump_write(const struct proxy_parts *parts, struct buffer *out);
