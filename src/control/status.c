#include "control/status.h"

#include "base/metrics.h"
#include "base/process.h"
#include "control/ca/service.h"
#include "control/gate.h"
#include "control/xds/server.h"
#include "net/http2/server.h"

static void serve_ready(void *context, struct http_request *request)
{
    const struct control *control = context;
    if (control->grpc)
        http_reply_text(request, 200, "ready\n");
    else
        http_reply_text(request, 503, "not ready: waiting for %s\n", control->is_synced ? "the CA" : "the store");
}

static void serve_version(void *context UNUSED, struct http_request *request)
{
    http_reply_text(request, 200, "lateen " LATEEN_VERSION "\n");
}

static void serve_sync(void *context, struct http_request *request)
{
    const struct control *control = context;
    AUTO_JSON json_t *report = json_pack("{s:I, s:o}", "storeRevision", (json_int_t)control->store_revision, "proxies",
                                         xds_server_describe_proxies(control->xds));
    AUTO_BUFFER struct buffer body = {0};
    json_add_to_buffer(&body, report, http_request_query(request, "pretty") ? JSON_INDENT(2) : JSON_COMPACT);
    buffer_add_byte(&body, '\n');
    http_reply(request, 200, HTTP_TYPE_JSON, buffer_slice(&body));
}

static void serve_metrics(void *context, struct http_request *request)
{
    const struct control *control = context;
    struct xds_counters xds = xds_server_counters(control->xds);
    struct ca_counters ca = ca_service_counters(control->ca);
    struct http2_server_counters grpc =
        control->grpc ? http2_server_counters(control->grpc) : (struct http2_server_counters){0};
    const struct authority *authority = keeper_authority(control->keeper);
    uint64_t expiry_seconds = authority ? (uint64_t)x509_not_after_ms(authority->signer) / 1000 : 0;
    const struct {
        struct metric metric;
        uint64_t value;
    } all[] = {
        {{"lateen_control_object_changes", METRIC_COUNTER, "Objects read, changed or deleted."},
         control->object_changes},
        {{"lateen_control_invalid_objects", METRIC_COUNTER, "Object versions that were invalid."},
         control->invalid_objects},
        {{"lateen_control_addresses", METRIC_GAUGE, "Workloads and services being served."}, xds.addresses},
        {{"lateen_control_policies", METRIC_GAUGE, "Policies being served."}, xds.policies},
        {{"lateen_control_xds_streams", METRIC_GAUGE, "Open xDS streams."}, xds.open_streams},
        {{"lateen_control_xds_responses", METRIC_COUNTER, "xDS responses sent."}, xds.responses},
        {{"lateen_control_xds_sent_resources", METRIC_COUNTER, "Resources in those responses."}, xds.sent_resources},
        {{"lateen_control_xds_sent_bytes", METRIC_COUNTER, "Bytes in those responses."}, xds.sent_bytes},
        {{"lateen_control_xds_rejections", METRIC_COUNTER, "Responses that a proxy rejected."}, xds.rejections},
        {{"lateen_control_certificates_issued", METRIC_COUNTER, "Workload certificates signed."}, ca.issued},
        {{"lateen_control_certificates_refused", METRIC_COUNTER, "Signing requests refused."}, ca.refused},
        {{"lateen_control_ca_expiry_timestamp_seconds", METRIC_GAUGE, "When the CA expires."}, expiry_seconds},
        {{"lateen_control_authentication_failures", METRIC_COUNTER, "Calls not authenticated."},
         gate_refusals(control->gate)},
        {{"lateen_control_connections", METRIC_GAUGE, "Open gRPC connections."}, grpc.open_connections},
        {{"lateen_control_shed_connections", METRIC_COUNTER, "Connections closed at the limit."},
         grpc.shed_connections},
        {{"lateen_control_failed_handshakes", METRIC_COUNTER, "TLS handshakes that failed."}, grpc.failed_handshakes},
    };
    AUTO_BUFFER struct buffer body = {0};
    for (size_t i = 0; i < ARRAY_LEN(all); i++)
        metrics_write_single(&body, &all[i].metric, all[i].value);
    process_write_metrics(&body);
    metrics_write_end(&body);
    http_reply_metrics(request, buffer_slice(&body));
}

struct http_server *status_server_new(struct control *control)
{
    static const struct http_route routes[] = {
        {"/ready", HTTP_METHOD_GET, serve_ready},
        {"/version", HTTP_METHOD_GET, serve_version},
        {"/metrics", HTTP_METHOD_GET, serve_metrics},
        {"/debug/sync", HTTP_METHOD_GET, serve_sync},
    };
    return http_server_new(control->loop, &(struct http_server_options){routes, ARRAY_LEN(routes), .context = control});
}
