#include "control/status.h"

#include "control/debug/service.h"
#include "control/metrics.h"
#include "control/webhook/webhook.h"
#include "net/log_route.h"

static const char *what_is_awaited(const struct control *control)
{
    struct source_state source = source_state(control->source);
    if (!source.config && source.config_refusal)
        return "a good mesh configuration";
    if (source.awaits_remotes)
        return "remote clusters";
    if (!source.translator)
        return "the store";
    return control->grpc ? "the webhook's caBundle" : "the CA";
}

static void serve_ready(void *context, struct http_request *request)
{
    struct control *control = context;
    /* Once ready, always: what cuts one replica off from the API server cuts off all, and stale beats absent. */
    control->is_ready |= control->grpc && (!control->webhook || webhook_is_registered(control->webhook));
    if (control->is_ready)
        http_reply_text(request, 200, "ready\n");
    else
        http_reply_text(request, 503, "not ready: waiting for %s\n", what_is_awaited(control));
}

static void serve_version(void *context UNUSED, struct http_request *request)
{
    http_reply_text(request, 200, "lateen " LATEEN_VERSION "\n");
}

static void serve_metrics(void *context, struct http_request *request)
{
    AUTO_BUFFER struct buffer body = {0};
    control_write_metrics(context, &body);
    http_reply_metrics(request, buffer_slice(&body));
}

struct http_server *status_server_new(struct control *control)
{
    static const struct http_route routes[] = {
        {"/ready", HTTP_METHOD_GET, serve_ready},        {"/version", HTTP_METHOD_GET, serve_version},
        {"/metrics", HTTP_METHOD_GET, serve_metrics},    {"/logging", HTTP_METHOD_POST, log_route_serve},
        {"/debug/*", HTTP_METHOD_GET, debug_serve_http},
    };
    return http_server_new(control->loop, &(struct http_server_options){routes, ARRAY_LEN(routes), .context = control});
}
