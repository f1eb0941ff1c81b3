#include "control/writers/ignored.h"

#include "base/log.h"
#include "base/metrics.h"

/* For each kind. A mesh that had Envoy may have thousands, and the metric counts them all. */
enum { MAX_NAMED_OBJECTS = 20 };

struct ignored_kind {
    const struct writer_inputs *inputs;
    struct store_watch *watch;
    json_t *objects; /* A set, by object_ref_key. */
    bool is_listed;
};

struct ignored_reporter {
    struct ignored_kind kinds[IGNORED_KIND_COUNT];
};

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct ignored_kind *ignored = context;
    AUTO_FREE char *key = object_ref_key(ref);
    json_object_del(ignored->objects, key);
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct ignored_kind *ignored = context;
    struct object_ref ref = object_ref_of(kind, object);
    if (!translator_is_addressed_by(ignored->inputs->translator, object)) {
        on_deleted(ignored, ref, NULL);
        return;
    }
    AUTO_FREE char *key = object_ref_key(ref);
    if (json_object_get(ignored->objects, key))
        return;
    json_object_set_new(ignored->objects, key, json_true());
    if (!ignored->is_listed && json_object_size(ignored->objects) > MAX_NAMED_OBJECTS)
        return;
    AUTO_FREE char *text =
        xasprintf("Lateen does not act on %s of %s", kind_info(kind)->plural, kind_info(kind)->api_version);
    writer_warn(ignored->inputs, ref, object_uid(object), text);
}

static void on_synced(void *context, enum kind kind)
{
    struct ignored_kind *ignored = context;
    ignored->is_listed = true;
    size_t count = json_object_size(ignored->objects);
    if (count > MAX_NAMED_OBJECTS)
        log_warn("translate", "nor does Lateen act on %zu more %s", count - MAX_NAMED_OBJECTS, kind_info(kind)->plural);
}

struct ignored_reporter *ignored_reporter_new(const struct writer_inputs *inputs)
{
    if (inputs->settings->store.directory)
        return NULL;
    struct ignored_reporter *reporter = NEW(struct ignored_reporter);
    for (int i = 0; i < IGNORED_KIND_COUNT; i++) {
        struct ignored_kind *ignored = &reporter->kinds[i];
        *ignored = (struct ignored_kind){.inputs = inputs, .objects = must_allocate(json_object())};
        ignored->watch = store_watch(inputs->store, &(struct store_query){.kind = ignored_kind(i), .background = true},
                                     &(struct store_watcher){on_changed, on_deleted, on_synced, .context = ignored});
    }
    return reporter;
}

void ignored_reporter_free(struct ignored_reporter *reporter)
{
    for (int i = 0; reporter && i < IGNORED_KIND_COUNT; i++) {
        store_watch_cancel(reporter->kinds[i].watch);
        json_decref(reporter->kinds[i].objects);
    }
    free(reporter);
}

void ignored_reporter_write_metrics(const struct ignored_reporter *reporter, struct buffer *out)
{
    static const struct metric metric = {"lateen_control_ignored_objects", METRIC_GAUGE,
                                         "Objects of Istio's kinds that Lateen does not act on, as the leader counts."};
    const char *names[IGNORED_KIND_COUNT];
    uint64_t counts[IGNORED_KIND_COUNT];
    for (int i = 0; i < IGNORED_KIND_COUNT; i++) {
        names[i] = kind_info(ignored_kind(i))->name;
        counts[i] = reporter ? json_object_size(reporter->kinds[i].objects) : 0;
    }
    metrics_write_by_label(out, &metric, "kind", names, counts, IGNORED_KIND_COUNT);
}
