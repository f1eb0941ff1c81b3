/* The policy rule and route by which packets that are marked for the proxy stay in the pod, whatever their
 * destination. `ipv6` is the agent's setting; a pod that has IPv6 disabled gets them for IPv4 only. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct error *return_routes_add(int netns_fd, bool ipv6) MUST_USE;
/* The same for a pod that has had them, and says whether any was missing. */
struct error *return_routes_mend(int netns_fd, bool ipv6, bool *ret_mended) MUST_USE;
struct error *return_routes_remove(int netns_fd, bool ipv6) MUST_USE;

/* Gives the pod the address from which its sidecar reaches the application. IPv4 has it already. */
struct error *sidecar_source_add(int netns_fd, bool ipv6) MUST_USE;
