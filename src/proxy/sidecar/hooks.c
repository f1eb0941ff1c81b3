#include "proxy/sidecar/hooks.h"

#include "base/clock.h"
#include "kube/conventions/sidecar.h"
#include "net/loop.h"
#include "proxy/settings/sidecar.h"
#include "proxy/sidecar/app_call.h"

#include <unistd.h>

enum { WAIT_LIMIT_S = 60, TRY_INTERVAL_US = 50000 };

static void on_answer(void *context, const struct error *error, const struct app_response *response)
{
    struct error **outcome = context;
    if (error)
        *outcome = error_new(error->code, "%s", error->text);
    else if (response->status != 200)
        *outcome = error_new(EAGAIN, "%.*s", SLICE_ARGS(slice_trim(response->body)));
}

static struct error *call_proxy(uint32_t port, const char *path, bool is_post)
{
    const struct app_request request = {
        .server = ip_port_of(ip_addr_loopback(AF_INET), (uint16_t)port),
        .is_post = is_post,
        .path = path,
        .max_body_bytes = KIB,
        .timeout_ms = SECONDS(5),
    };
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct error *outcome = NULL;
    struct app_call *call UNUSED = app_call_start(loop, &request, on_answer, (void *)&outcome);
    event_base_dispatch(loop);
    return outcome;
}

struct error *hook_wait_until_ready(void)
{
    int64_t end_ms = clock_monotonic_ms() + SECONDS(WAIT_LIMIT_S);
    for (;; usleep(TRY_INTERVAL_US)) {
        struct error *error = call_proxy(SIDECAR_READINESS_PORT, "/healthz/ready", false);
        if (!error || clock_monotonic_ms() > end_ms)
            return error_wrap(error, "the sidecar after %d s", WAIT_LIMIT_S);
        error_free(error);
    }
}

struct error *hook_announce_drain(void)
{
    uint32_t port;
    TRY(sidecar_status_port(&port));
    return error_wrap(call_proxy(port, "/drain", true), "tell the sidecar that its pod is ending");
}
