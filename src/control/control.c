#include "control/control.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "control/ca/service.h"
#include "control/gate.h"
#include "control/status.h"
#include "control/xds/server.h"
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
        {CA_METHOD, CA_MAX_REQUEST_BYTES, on_ca_call, control},
    };
    grpc_dispatch(control->loop, methods, ARRAY_LEN(methods), stream);
}

/* Not before: a proxy that was told of only part of the mesh would send plaintext to the rest. */
static void serve_if_ready(struct control *control)
{
    if (control->grpc || !control->is_synced || !control->tls)
        return;
    const struct http2_server_options options = {.tls = control->tls, .on_request = on_request, .context = control};
    control->grpc = http2_server_new(control->loop, take_fd(&control->grpc_fd), &options);
    log_info("control", "ready: serving xDS and certificates on %s", control->settings->grpc_address);
}

static void on_serving_context(void *context, SSL_CTX *tls)
{
    struct control *control = context;
    SSL_CTX_up_ref(tls);
    SSL_CTX_free(control->tls);
    control->tls = tls;
    if (control->grpc)
        http2_server_set_tls(control->grpc, tls);
    serve_if_ready(control);
}

static void on_ca_unusable(void *context, struct error *error)
{
    struct control *control = context;
    control->failure = error;
    loop_stop(control->loop);
}

static void on_object_changed(void *context, enum kind kind, const json_t *object)
{
    struct control *control = context;
    control->object_changes++;
    control->invalid_objects +=
        log_failure(LOG_LEVEL_WARN, "translate", translator_put(control->translator, kind, object));
}

static void on_object_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct control *control = context;
    control->object_changes++;
    translator_delete(control->translator, ref);
}

static void on_store_settled(void *context, uint64_t revision)
{
    struct control *control = context;
    xds_server_update(control->xds, control->translator);
    ca_service_pods_changed(control->ca);
    control->store_revision = revision;
    control->is_synced = true;
    serve_if_ready(control);
}

static void watch_objects(struct control *control)
{
    const struct store_watcher watcher = {
        .changed = on_object_changed, .deleted = on_object_deleted, .context = control};
    for (int number = 0; number < KIND_COUNT; number++) {
        enum kind kind = (enum kind)number;
        const struct store_query query = {.kind = kind, .fields = kind == KIND_POD ? "status.phase!=Failed" : NULL};
        if (translator_reads(kind))
            store_watch(control->store, &query, &watcher);
    }
    store_on_settled(control->store, on_store_settled, control);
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

    control->translator = translator_new(&settings->mesh);
    control->gate = gate_new(control->store, settings);
    control->xds = xds_server_new(control->loop, settings);
    control->keeper = keeper_new(control->loop, control->store, settings,
                                 &(struct keeper_events){on_serving_context, on_ca_unusable, control});
    control->ca = ca_service_new(control->loop, settings, control->keeper, control->translator);
    watch_objects(control);
    return NULL;
}

static void stop(struct control *control)
{
    http_server_free(control->http);
    xds_server_free(control->xds);    /* First, so that the proxies are told why. */
    http2_server_free(control->grpc); /* Ends the calls that the next two still have. */
    ca_service_free(control->ca);
    gate_free(control->gate);
    keeper_free(control->keeper);
    store_free(control->store);
    translator_free(control->translator);
    SSL_CTX_free(control->tls);
    close_fd(&control->grpc_fd);
    loop_free(control->loop);
}

struct error *control_run(const struct control_settings *settings)
{
    struct control control = {.settings = settings, .loop = loop_new(), .grpc_fd = -1};
    control.failure = start(&control);
    if (!control.failure)
        loop_run(control.loop, NULL, NULL);
    stop(&control);
    return control.failure;
}
