#include "agent/agent.h"

#include "agent/plugin_server.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/process.h"
#include "net/http_server.h"

struct agent {
    struct reconciler *reconciler;
    struct plugin_server *plugin_server;
    struct installer *installer; /* NULL if somebody else installs the plugin. */
    struct http_server *health, *metrics;
};

DEFINE_AUTO(struct agent *, agent_free)

static void serve_liveness(void *context UNUSED, struct http_request *request)
{
    http_reply_text(request, 200, "ok\n");
}

/* It does not wait for a proxy, which cannot itself be ready without an agent. */
static void serve_readiness(void *context, struct http_request *request)
{
    const struct agent *agent = context;
    const char *reason = reconciler_why_unready(agent->reconciler);
    if (!reason && agent->installer)
        reason = installer_why_unready(agent->installer);
    if (reason)
        http_reply_text(request, 503, "not ready: %s\n", reason);
    else
        http_reply_text(request, 200, "ready\n");
}

static void serve_metrics(void *context, struct http_request *request)
{
    const struct agent *agent = context;
    AUTO_BUFFER struct buffer body = {0};
    reconciler_write_metrics(agent->reconciler, &body);
    plugin_server_write_metrics(agent->plugin_server, &body);
    if (agent->installer)
        installer_write_metrics(agent->installer, &body);
    process_write_metrics(&body);
    metrics_write_end(&body);
    http_reply_metrics(request, buffer_slice(&body));
}

static struct error *serve_http(struct agent *agent, struct event_base *loop, const struct agent_settings *settings)
{
    static const struct http_route health[] = {
        {"/healthz", HTTP_METHOD_GET, serve_liveness},
        {"/readyz", HTTP_METHOD_GET, serve_readiness},
    };
    static const struct http_route metrics[] = {{"/metrics", HTTP_METHOD_GET, serve_metrics}};
    agent->health = http_server_new(
        loop, &(struct http_server_options){.routes = health, .route_count = ARRAY_LEN(health), .context = agent});
    agent->metrics = http_server_new(
        loop, &(struct http_server_options){.routes = metrics, .route_count = ARRAY_LEN(metrics), .context = agent});
    if (!text_is_empty(settings->health_address))
        TRY(error_wrap(http_server_listen(agent->health, settings->health_address), "serve health checks"));
    if (!text_is_empty(settings->metrics_address))
        TRY(error_wrap(http_server_listen(agent->metrics, settings->metrics_address), "serve metrics"));
    return NULL;
}

static void on_synced(void *context)
{
    struct agent *agent = context;
    plugin_server_start(agent->plugin_server);
    if (agent->installer)
        installer_start(agent->installer);
}

static void on_glass_changed(void *context UNUSED, bool broken)
{
    log_warn("agent", "the plugin %s", broken ? "lets every pod pass" : "asks about pods again");
}

static void on_advanced(void *context)
{
    plugin_server_review(((struct agent *)context)->plugin_server);
}

struct error *agent_start(struct event_base *loop, struct store *store, const struct agent_settings *settings,
                          struct agent **ret)
{
    AUTO(agent_free) struct agent *agent = NEW(struct agent);
    const struct reconciler_listener listener = {.synced = on_synced, .advanced = on_advanced, .context = agent};
    log_failure(LOG_LEVEL_WARN, "agent", process_raise_file_limit());
    TRY(reconciler_open(loop, store, settings, &listener, &agent->reconciler));
    TRY(plugin_server_open(loop, store, agent->reconciler, settings, &agent->plugin_server));
    TRY(serve_http(agent, loop, settings));
    if (settings->install.enabled)
        TRY(installer_open(loop, &settings->install,
                           cni_entry_new(settings->run_dir, &settings->policy.excluded_namespaces),
                           &(struct installer_listener){on_glass_changed, agent}, &agent->installer));
    *ret = TAKE_PTR(agent);
    return NULL;
}

void agent_free(struct agent *agent)
{
    if (!agent)
        return;
    http_server_free(agent->metrics);
    http_server_free(agent->health);
    installer_free(agent->installer);
    plugin_server_free(agent->plugin_server);
    reconciler_free(agent->reconciler);
    free(agent);
}
