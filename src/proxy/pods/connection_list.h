/* A pod's open connections, as in config_dump. */
#pragma once

#include "base/json.h"
#include "proxy/path/datapath.h"

/* {"inbound": [...], "outbound": [...]}, oldest first, or NULL if there are none. The caller owns it. */
json_t *connection_list_to_json(struct datapath_pod *pod) MUST_USE;
