#include "agent/hold.h"

#include "base/log.h"
#include "base/plugin_protocol.h"
#include "net/http_server.h"
#include "net/loop.h"

static void serve_readiness(void *installer, struct http_request *request)
{
    const char *reason = installer_why_unready(installer);
    if (reason)
        http_reply_text(request, 503, "not ready: %s\n", reason);
    else
        http_reply_text(request, 200, "ready\n");
}

static void on_glass_changed(void *context UNUSED, bool broken)
{
    log_warn("install", "break-glass has been %s", broken ? "run, so no pod is held" : "undone");
}

struct error *hold_run(struct event_base *loop, const struct agent_settings *settings)
{
    static const struct http_route routes[] = {{"/readyz", HTTP_METHOD_GET, serve_readiness}};
    struct install_settings install = settings->install;
    install.placement.mode = CNI_MODE_HOLD;
    json_t *entry = cni_entry_new(PLUGIN_HOLD_NAME, NULL, &settings->policy.excluded_namespaces);
    struct installer *installer = NULL;
    TRY(installer_open(loop, &install, entry, &(struct installer_listener){on_glass_changed, NULL}, &installer));
    struct http_server *health = http_server_new(
        loop, &(struct http_server_options){.routes = routes, .route_count = ARRAY_LEN(routes), .context = installer});
    struct error *error = error_wrap(http_server_listen(health, settings->health_address), "serve health checks");
    if (!error) {
        installer_start(installer);
        loop_run(loop, NULL, NULL);
        error = cni_directory_lift_hold(install.placement.directory);
    }
    http_server_free(health);
    installer_free(installer);
    return error;
}
