#include "agent/sidecars/validate.h"

#include "base/clock.h"
#include "base/fd.h"
#include "mesh/ports.h"
#include "net/listener.h"

#include <poll.h>

enum { UNUSED_PORT = 15002, TRY_INTERVAL_MS = 100, PATIENCE_MS = SECONDS(5) };

static bool is_redirected(int listener, int family)
{
    const struct ip_addr from = ip_addr_loopback(family);
    const struct ip_port to = ip_port_of(mesh_sidecar_source(family), UNUSED_PORT);
    AUTO_CLOSE int client = -1;
    error_free(connect_tcp(&from, &to, &client)); /* With no rules, there may be no route either. */
    if (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, TRY_INTERVAL_MS) <= 0)
        return false;
    AUTO_CLOSE int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    return accepted >= 0 && socket_original_destination(accepted, family).port == UNUSED_PORT;
}

struct error *sidecar_validate(int family)
{
    const struct ip_port address = ip_port_of(ip_addr_loopback(family), MESH_PORT_INBOUND_PLAINTEXT);
    AUTO_CLOSE int listener = -1;
    TRY(listen_tcp_on(&address, &listener));
    for (int64_t end_ms = clock_monotonic_ms() + PATIENCE_MS; clock_monotonic_ms() < end_ms;) {
        if (is_redirected(listener, family))
            return NULL;
    }
    return error_new(ETIMEDOUT, "this pod's traffic would bypass its sidecar: the CNI plugin has written no rules. "
                                "It waits for the node's agent to repair it; see `lateen status`");
}
