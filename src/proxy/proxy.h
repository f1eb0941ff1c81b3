/* The node proxy. The calling thread follows the control plane and the node agent, and serves DNS and the admin ports;
 * the workers of proxy/path carry the traffic. All that lies outside that folder belongs to the calling thread. */
#pragma once

#include "proxy/settings/settings.h"

/* Returns once the proxy has drained and freed everything, or if it cannot start. */
struct error *proxy_run(const struct proxy_settings *settings) MUST_USE;
