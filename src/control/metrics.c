#include "control/metrics.h"

#include "base/metrics.h"
#include "base/process.h"
#include "control/ca/service.h"
#include "control/gate.h"
#include "control/remote/report.h"
#include "control/webhook/webhook.h"
#include "control/writers/writers.h"
#include "control/xds/server.h"
#include "net/http2/server.h"

struct reading {
    struct metric metric;
    uint64_t value;
};

static void write_readings(struct buffer *out, const struct reading *readings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        metrics_write_single(out, &readings[i].metric, readings[i].value);
}

static void write_cluster_metrics(const struct control *control, struct buffer *out)
{
    struct source_state source = source_state(control->source);
    struct write_counters writes = writers_counters(control->writers);
    struct webhook_counters reviews =
        control->webhook ? webhook_counters(control->webhook) : (struct webhook_counters){0};
    const struct reading all[] = {
        {{"lateen_control_object_changes", METRIC_COUNTER, "Objects read, changed or deleted."},
         source.counters.object_changes},
        {{"lateen_control_invalid_objects", METRIC_COUNTER, "Object versions that were invalid."},
         source.counters.invalid_objects},
        {{"lateen_control_objects_not_in_force", METRIC_GAUGE, "Policies, entries and Services that are invalid now."},
         source.translator ? translator_invalid_count(source.translator) : 0},
        {{"lateen_control_full_readings", METRIC_COUNTER, "Times that the whole cluster was read."}, source.readings},
        {{"lateen_control_mesh_config_refused", METRIC_GAUGE, "1 while the stored mesh configuration is not in use."},
         source.config_refusal != NULL},
        {{"lateen_control_mesh_config_ignored_fields", METRIC_GAUGE, "Its fields that have no effect."},
         source.config ? source.config->ignored.len : 0},
        {{"lateen_control_leader", METRIC_GAUGE, "1 while this replica leads."}, writers_are_leading(control->writers)},
        {{"lateen_control_writes", METRIC_COUNTER, "Objects written as the leader."}, writes.writes},
        {{"lateen_control_failed_writes", METRIC_COUNTER, "Such writes that failed."}, writes.failures},
        {{"lateen_control_admissions_allowed", METRIC_COUNTER, "Objects that the webhook allowed."}, reviews.allowed},
        {{"lateen_control_admissions_refused", METRIC_COUNTER, "Objects that the webhook refused."}, reviews.refused},
    };
    write_readings(out, all, ARRAY_LEN(all));
    webhook_write_injector_metrics(control->webhook, out);
    writers_write_report_metrics(control->writers, out);
    remotes_write_metrics(control->source, out);
    struct store_health health = source_store_health(control->source);
    store_add_health(control->store, &health);
    store_health_write_metrics(&health, out);
}

static void write_service_metrics(const struct control *control, struct buffer *out)
{
    struct xds_counters xds = xds_server_counters(control->xds);
    struct ca_counters ca = control->ca ? ca_service_counters(control->ca) : (struct ca_counters){0};
    struct http2_server_counters grpc =
        control->grpc ? http2_server_counters(control->grpc) : (struct http2_server_counters){0};
    const struct authority *authority = keeper_authority(control->keeper);
    uint64_t expiry_seconds = authority ? (uint64_t)x509_not_after_ms(authority->signer) / 1000 : 0;
    int64_t root_end_ms = authority ? authority_roots_end_ms(authority) : 0;
    const struct reading all[] = {
        {{"lateen_control_addresses", METRIC_GAUGE, "Workloads and services being served."}, xds.addresses},
        {{"lateen_control_policies", METRIC_GAUGE, "Policies being served."}, xds.policies},
        {{"lateen_control_xds_streams", METRIC_GAUGE, "Open xDS streams."}, xds.open_streams},
        {{"lateen_control_limited_proxies", METRIC_GAUGE, "Proxies that ignore a feature in use."},
         xds.limited_proxies},
        {{"lateen_control_xds_responses", METRIC_COUNTER, "xDS responses sent."}, xds.responses},
        {{"lateen_control_xds_sent_resources", METRIC_COUNTER, "Resources in those responses."}, xds.sent_resources},
        {{"lateen_control_xds_sent_bytes", METRIC_COUNTER, "Bytes in those responses."}, xds.sent_bytes},
        {{"lateen_control_xds_rejections", METRIC_COUNTER, "Responses that a proxy rejected."}, xds.rejections},
        {{"lateen_control_xds_refused_streams", METRIC_COUNTER, "Streams refused at a limit."}, xds.refused_streams},
        {{"lateen_control_xds_stalled_streams", METRIC_COUNTER, "Streams dropped for not reading."},
         xds.stalled_streams},
        {{"lateen_control_certificates_issued", METRIC_COUNTER, "Workload certificates signed."}, ca.issued},
        {{"lateen_control_certificates_refused", METRIC_COUNTER, "Signing requests refused."}, ca.refused},
        {{"lateen_control_ca_expiry_timestamp_seconds", METRIC_GAUGE, "When the CA expires."}, expiry_seconds},
        {{"lateen_control_root_expiry_timestamp_seconds", METRIC_GAUGE, "When the first root expires."},
         (uint64_t)root_end_ms / 1000},
        {{"lateen_control_ca_update_refused", METRIC_GAUGE, "1 while the stored CA is not the one in use."},
         keeper_is_refusing(control->keeper)},
        {{"lateen_control_authentication_failures", METRIC_COUNTER, "Calls not authenticated."},
         gate_refusals(control->gate)},
        {{"lateen_control_connections", METRIC_GAUGE, "Open gRPC connections."}, grpc.open_connections},
        {{"lateen_control_shed_connections", METRIC_COUNTER, "Connections closed at the limit."},
         grpc.shed_connections},
        {{"lateen_control_failed_handshakes", METRIC_COUNTER, "TLS handshakes that failed."}, grpc.failed_handshakes},
        {{"lateen_control_protocol_violations", METRIC_COUNTER, "Connections that broke a rule or a limit of HTTP/2."},
         grpc.violations},
    };
    write_readings(out, all, ARRAY_LEN(all));
}

void control_write_metrics(const struct control *control, struct buffer *out)
{
    write_cluster_metrics(control, out);
    write_service_metrics(control, out);
    process_write_metrics(out);
    metrics_write_end(out);
}
