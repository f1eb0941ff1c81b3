/* The plugin's side of base/plugin_protocol.h. */
#pragma once

#include "plugin/call.h"

/* Succeeds only if the agent says that the pod may start. Changes the working directory. */
struct error *agent_client_add(const struct cni_call *call, const char *netns_path, json_t *ips) MUST_USE;
struct error *agent_client_del(const struct cni_call *call) MUST_USE;
