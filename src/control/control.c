#include "control/control.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "control/ca/service.h"
#include "control/debug/service.h"
#include "control/gate.h"
#include "control/status.h"
#include "control/webhook/webhook.h"
#include "control/writers/writers.h"
#include "control/xds/server.h"
#include "mesh/codec.h"
#include "net/http2/server.h"
#include "net/listener.h"
#include "net/loop.h"

static void on_xds_call(void *context, struct grpc_call *call)
{
    struct control *control = context;
    gate_check(control->gate, call, xds_server_admit, control->xds);
}

static void on_ca_call(void *context, struct grpc_call *call)
{
    struct control *control = context;
    gate_check(control->gate, call, ca_service_admit, control->ca);
}

static void on_request(void *context, struct http2_stream *stream)
{
    struct control *control = context;
    const struct grpc_method methods[] = {
        {XDS_METHOD, control->settings->max_request_bytes, on_xds_call, control},
        {MESH_DEBUG_METHOD, DEBUG_MAX_REQUEST_BYTES, debug_serve_grpc, control},
        {CA_METHOD, CA_MAX_REQUEST_BYTES, on_ca_call, control},
    };
    grpc_dispatch(control->loop, methods, ARRAY_LEN(methods), stream);
}

static void update_writers(struct control *control)
{
    const struct authority *authority = keeper_authority(control->keeper);
    if (authority)
        writers_update(control->writers, source_state(control->source).translator, authority->roots_pem);
}

static void on_serving_context(void *context, SSL_CTX *tls)
{
    struct control *control = context;
    if (control->grpc) {
        http2_server_set_tls(control->grpc, tls);
    } else {
        const struct http2_server_options options = {
            .tls = tls, .invites_certificates = true, .on_request = on_request, .context = control};
        control->grpc = http2_server_new(control->loop, take_fd(&control->grpc_fd), &options);
        log_info("control", "serving xDS and certificates on %s", control->settings->grpc_address);
    }
    if (control->webhook)
        webhook_set_certificate(control->webhook, tls, keeper_authority(control->keeper)->roots_pem);
    update_writers(control);
}

static void on_ca_unusable(void *context, struct error *error)
{
    struct control *control = context;
    error_free(control->failure);
    error->code = EINVAL;
    control->failure = error;
    loop_stop(control->loop);
}

static void on_mesh_changed(void *context, struct translator *translator, bool is_new)
{
    struct control *control = context;
    if (!control->keeper) {
        control->keeper = keeper_new(control->loop, control->store, control->settings,
                                     translator_get_settings(translator)->trust_domain,
                                     &(struct keeper_events){on_serving_context, on_ca_unusable, control});
        control->ca = ca_service_new(control->loop, control->settings, control->keeper);
    }
    xds_server_update(control->xds, translator, is_new);
    ca_service_pods_changed(control->ca, translator);
    if (is_new)
        update_writers(control);
    else
        writers_mesh_changed(control->writers);
}

static void on_leading(void *context, bool is_leading)
{
    struct control *control = context;
    if (control->webhook)
        webhook_set_leading(control->webhook, is_leading);
}

static void on_resigned(void *context)
{
    loop_stop(((struct control *)context)->loop);
}

static void on_signal(void *context)
{
    struct control *control = context;
    if (!control->is_stopping)
        writers_resign(control->writers, on_resigned, control);
    control->is_stopping = true;
}

static struct error *start(struct control *control)
{
    const struct control_settings *settings = control->settings;
    log_failure(LOG_LEVEL_WARN, "control", process_raise_file_limit());
    control->http = status_server_new(control);
    if (!text_is_empty(settings->readiness_address))
        TRY(http_server_listen(control->http, settings->readiness_address));
    if (!text_is_empty(settings->monitoring_address))
        TRY(http_server_listen(control->http, settings->monitoring_address));
    TRY(listen_tcp(settings->grpc_address, &control->grpc_fd));
    TRY(store_open(control->loop, &settings->store, &control->store));

    control->gate = gate_new(control->store, settings);
    control->xds = xds_server_new(control->loop, settings);
    control->source = source_new(control->loop, control->store, settings, on_mesh_changed, control);
    control->writers = writers_new(control->loop, control->store, settings, on_leading, control);
    if (!text_is_empty(settings->webhook_config) || settings->injector)
        TRY(webhook_open(control->loop, control->store, settings, control->source, &control->webhook));
    return NULL;
}

static void stop(struct control *control)
{
    xds_server_free(control->xds);    /* First, so that the proxies are told why. */
    http2_server_free(control->grpc); /* Ends the calls that the next two still have. */
    ca_service_free(control->ca);
    gate_free(control->gate);
    http_server_free(control->http);
    writers_free(control->writers);
    webhook_free(control->webhook);
    keeper_free(control->keeper);
    source_free(control->source);
    store_free(control->store);
    close_fd(&control->grpc_fd);
    loop_free(control->loop);
}

struct error *control_run(const struct control_settings *settings)
{
    struct control control = {.settings = settings, .loop = loop_new(), .grpc_fd = -1};
    control.failure = start(&control);
    if (!control.failure)
        loop_run(control.loop, on_signal, &control);
    stop(&control);
    return control.failure;
}
