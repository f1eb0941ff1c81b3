#include "control/remote/report.h"

#include "base/metrics.h"
#include "control/remote/remotes.h"
#include "translate/multi/imports.h"
#include "translate/places.h"

static const char *const state_names[REMOTE_STATE_COUNT] = {
    [REMOTE_SYNCING] = "syncing", [REMOTE_SYNCED] = "synced",   [REMOTE_TIMEOUT] = "timeout",
    [REMOTE_STALE] = "stale",     [REMOTE_REFUSED] = "refused", [REMOTE_IGNORED] = "ignored",
};

static json_t *describe_remote(const struct translator *local, const struct remote_report *report)
{
    json_t *out = json_pack("{ss ss so ss so*}", "id", report->id, "secret", report->secret_name, "server",
                            json_printable(report->server), "state", state_names[report->state], "error",
                            report->error ? json_printable(report->error) : NULL);
    struct import_summary summary;
    if (local && report->has_been_read && imports_summarize(local, report->id, &summary))
        json_object_update_new(out, json_pack("{ss sb sI sI sI}", "network", summary.network, "reachable",
                                              summary.is_reachable, "workloads", (json_int_t)summary.workloads,
                                              "globalServices", (json_int_t)summary.services, "gateways",
                                              (json_int_t)summary.gateways));
    return out;
}

json_t *remotes_describe(const struct source *source, const struct control_settings *settings)
{
    struct source_state state = source_state(source);
    AUTO_VECTOR struct remote_reports reports = {0};
    remotes_report(state.remotes, &reports);
    json_t *remotes = json_array();
    VECTOR_FOR_EACH (report, &reports)
        json_array_append_new(remotes, describe_remote(state.translator, report));
    return json_pack("{sb so ss so}", "enabled", settings->mesh.multi_network, "id",
                     json_printable(settings->mesh.cluster_id), "network",
                     state.translator ? local_network(state.translator) : "", "remotes", remotes);
}

static const char *istio_status_of(const struct remote_report *report)
{
    if (report->has_been_read)
        return "synced";
    return report->state == REMOTE_REFUSED ? "closed" : state_names[report->state];
}

json_t *remotes_describe_as_istio(const struct source *source, const struct control_settings *settings)
{
    AUTO_VECTOR struct remote_reports reports = {0};
    remotes_report(source_state(source).remotes, &reports);
    json_t *out = json_array();
    VECTOR_FOR_EACH (report, &reports) {
        if (report->state == REMOTE_IGNORED)
            continue;
        json_array_append_new(out,
                              json_pack("{ss ss++ ss}", "id", report->id, "secretName", settings->mesh.system_namespace,
                                        "/", report->secret_name, "syncStatus", istio_status_of(report)));
    }
    return out;
}

void remotes_write_metrics(const struct source *source, struct buffer *out)
{
    static const struct metric by_state = {"lateen_control_remote_clusters", METRIC_GAUGE,
                                           "Remote clusters in each state."};
    static const struct metric synced = {"lateen_control_remote_cluster_synced", METRIC_GAUGE,
                                         "1 while what is known of that cluster is up to date."};
    AUTO_VECTOR struct remote_reports reports = {0};
    remotes_report(source_state(source).remotes, &reports);
    uint64_t counts[REMOTE_STATE_COUNT] = {0};
    metrics_write_header(out, &synced);
    VECTOR_FOR_EACH (report, &reports) {
        counts[report->state]++;
        AUTO_BUFFER struct buffer labels = {0};
        metrics_add_label(&labels, "cluster", report->id);
        if (report->state != REMOTE_IGNORED)
            metrics_write_sample(out, &synced, buffer_slice(&labels), report->state == REMOTE_SYNCED);
    }
    metrics_write_by_label(out, &by_state, "state", state_names, counts, REMOTE_STATE_COUNT);
}
