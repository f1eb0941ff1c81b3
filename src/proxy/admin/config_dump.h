/* All that the proxy holds, but for its secrets, in the JSON that `istioctl ztunnel-config` reads. */
#pragma once

#include "base/text.h"
#include "proxy/parts.h"

/* Unless `only` is empty, it has just those keys and "version". */
void config_dump_write(const struct proxy_parts *parts, const struct text_list *only, struct buffer *out);
