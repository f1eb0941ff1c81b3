#include "control/writers/writers.h"

#include "base/log.h"
#include "base/metrics.h"
#include "control/writers/gateways.h"
#include "control/writers/ignored.h"
#include "control/writers/root_maps.h"
#include "control/writers/statuses.h"
#include "control/writers/untaint.h"
#include "kube/events.h"
#include "kube/lease.h"

struct writers {
    struct writer_inputs inputs;
    char *roots_pem;
    struct write_counters counters;
    writers_leading_fn *on_leading;
    void *context;
    struct lease *lease;
    bool is_leading, has_resigned;

    struct ignored_reporter *ignored;
    struct root_maps *root_maps;
    struct status_writer *statuses;
    struct untainter *untainter;
    struct gateway_writer *gateways;
};

static void start_writing(struct writers *writers)
{
    writers->inputs.events = event_recorder_new(writers->inputs.store, WRITER_NAME, NULL);
    writers->ignored = ignored_reporter_new(&writers->inputs);
    writers->root_maps = root_maps_new(&writers->inputs);
    writers->statuses = status_writer_new(&writers->inputs);
    if (writers->inputs.settings->untaints_nodes)
        writers->untainter = untainter_new(&writers->inputs);
    if (writers->inputs.settings->mesh.multi_network)
        writers->gateways = gateway_writer_new(&writers->inputs);
}

static void stop_writing(struct writers *writers)
{
    root_maps_free(TAKE_PTR(writers->root_maps));
    status_writer_free(TAKE_PTR(writers->statuses));
    gateway_writer_free(TAKE_PTR(writers->gateways));
    untainter_free(TAKE_PTR(writers->untainter));
    ignored_reporter_free(TAKE_PTR(writers->ignored));
    event_recorder_free(TAKE_PTR(writers->inputs.events));
}

static void set_leading(void *context, bool is_leading)
{
    struct writers *writers = context;
    if (is_leading == writers->is_leading)
        return;
    log_info("writer", "this replica %s", is_leading ? "leads" : "no longer leads");
    writers->is_leading = is_leading;
    (is_leading ? start_writing : stop_writing)(writers);
    writers->on_leading(writers->context, is_leading);
}

static void stand_for_election(struct writers *writers)
{
    const struct control_settings *settings = writers->inputs.settings;
    /* One for each revision, and none of istiod's. */
    AUTO_FREE char *name = name_for_revision(WRITER_NAME, settings->mesh.revision);
    const struct lease_options options = {
        .namespace = settings->mesh.system_namespace,
        .name = name,
        .identity = settings->replica_name,
        .duration_s = settings->lease_seconds,
        .changed = set_leading,
        .context = writers,
    };
    writers->inputs.lease = writers->lease = lease_new(writers->inputs.loop, writers->inputs.store, &options);
}

void writers_mesh_changed(struct writers *writers)
{
    if (writers->is_leading)
        status_writer_catch_up(writers->statuses);
}

void writers_update(struct writers *writers, struct translator *translator, const char *roots_pem)
{
    free(writers->roots_pem);
    writers->inputs.roots_pem = writers->roots_pem = xstrdup(roots_pem);
    if (writers->ignored && translator != writers->inputs.translator) { /* It may discover other namespaces. */
        ignored_reporter_free(writers->ignored);
        writers->ignored = ignored_reporter_new(&writers->inputs);
    }
    writers->inputs.translator = translator;
    writers_mesh_changed(writers);
    if (writers->is_leading)
        root_maps_inputs_changed(writers->root_maps);
    else if (writers->has_resigned || writers->lease)
        return;
    else if (writers->inputs.settings->elects_leader)
        stand_for_election(writers);
    else
        set_leading(writers, true);
}

void writers_resign(struct writers *writers, void (*done)(void *context), void *context)
{
    writers->has_resigned = true;
    set_leading(writers, false);
    if (writers->lease)
        lease_release(writers->lease, done, context);
    else
        done(context);
}

struct writers *writers_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                            writers_leading_fn *on_leading, void *context)
{
    struct writers *writers = NEW(struct writers);
    *writers = (struct writers){
        .inputs = {.loop = loop, .store = store, .settings = settings, .counters = &writers->counters},
        .on_leading = on_leading,
        .context = context,
    };
    return writers;
}

void writers_free(struct writers *writers)
{
    if (!writers)
        return;
    stop_writing(writers);
    lease_free(writers->lease);
    free(writers->roots_pem);
    free(writers);
}

bool writers_are_leading(const struct writers *writers)
{
    return writers->is_leading;
}

struct write_counters writers_counters(const struct writers *writers)
{
    return writers->counters;
}

void writers_write_report_metrics(const struct writers *writers, struct buffer *out)
{
    static const struct metric remarked = {
        "lateen_control_partly_ignored_objects", METRIC_GAUGE,
        "Kubernetes objects with a field that has no effect, by the leader's count."};
    metrics_write_single(out, &remarked,
                         writers->is_leading ? translator_remarked_count(writers->inputs.translator) : 0);
    ignored_reporter_write_metrics(writers->ignored, out);
}
