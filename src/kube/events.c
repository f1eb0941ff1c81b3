#include "kube/events.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/random.h"
#include "base/text.h"

enum {
    MAX_SERIES = 1024,
    MAX_MESSAGE_BYTES = 1024,
    MAX_NAME_STEM_BYTES = 200,
    /* Enough for every pod of a node at once. After that, one write a second. */
    BURST = 256,
    WRITE_COST_MS = SECONDS(1),
};

struct event_recorder {
    struct store *store;
    char *component, *host;
    struct map series_by_key;
    struct list series; /* The one that was posted to longest ago is first. */
    int64_t paid_until_ms;
    bool has_complained;
};

/* One Event, and its repetitions. */
struct series {
    struct list link;
    struct event_recorder *recorder;
    char *key;
    json_t *event;
    json_int_t count, sent_count;
    bool is_stored;
    struct store_call *write;
};

struct event_recorder *event_recorder_new(struct store *store, const char *component, const char *host)
{
    struct event_recorder *recorder = NEW(struct event_recorder);
    *recorder =
        (struct event_recorder){.store = store, .component = xstrdup(component), .host = xstrdup(text_or(host, ""))};
    list_init(&recorder->series);
    return recorder;
}

static void series_free(struct series *series)
{
    map_remove_text(&series->recorder->series_by_key, series->key);
    list_remove(&series->link);
    store_call_cancel(series->write);
    json_decref(series->event);
    free(series->key);
    free(series);
}

void event_recorder_free(struct event_recorder *recorder)
{
    if (!recorder)
        return;
    LIST_FOR_EACH (struct series, series, &recorder->series, link)
        series_free(series);
    map_done(&recorder->series_by_key);
    free(recorder->component);
    free(recorder->host);
    free(recorder);
}

static bool may_write(struct event_recorder *recorder)
{
    int64_t now_ms = clock_monotonic_ms();
    int64_t paid_until_ms = (recorder->paid_until_ms > now_ms ? recorder->paid_until_ms : now_ms) + WRITE_COST_MS;
    if (paid_until_ms - now_ms > (int64_t)BURST * WRITE_COST_MS)
        return false;
    recorder->paid_until_ms = paid_until_ms;
    return true;
}

static void on_written(void *context, const struct error *error, const json_t *object);

/* What cannot be written now is counted in the next write. */
static void write_series(struct series *series)
{
    struct store *store = series->recorder->store;
    if (series->write || !may_write(series->recorder))
        return;
    series->sent_count = series->count;
    AUTO_JSON json_t *latest =
        json_pack("{s:I, s:s}", "count", series->count, "lastTimestamp", time_to_text(clock_wall_ms()).text);
    json_object_update(series->event, latest);
    if (series->is_stored)
        series->write = store_patch(store, object_ref_of(KIND_EVENT, series->event),
                                    &(struct store_patch){.merge = latest}, on_written, series);
    else
        series->write = store_create(store, KIND_EVENT, series->event, on_written, series);
}

static void on_written(void *context, const struct error *error, const json_t *object UNUSED)
{
    struct series *series = context;
    struct event_recorder *recorder = series->recorder;
    series->write = NULL;
    /* The server deletes an Event after an hour, and a create whose answer was lost may have worked. */
    if (error && error->code == (series->is_stored ? ENOENT : EEXIST)) {
        series->is_stored = !series->is_stored;
        write_series(series);
        return;
    }
    if (error)
        log_printf(recorder->has_complained ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "store", "%s", error->text);
    recorder->has_complained = error != NULL;
    series->is_stored |= !error;
    if (!error && series->count > series->sent_count)
        write_series(series);
}

static json_t *event_new_for(const struct event_recorder *recorder, const struct event_report *report,
                             const char *message)
{
    const struct kind_info *info = kind_info(report->about.kind);
    const char *namespace = info->namespaced ? report->about.namespace : NULL;
    struct slice whole = slice_of_text(report->about.name), stem = slice_take_at_most(&whole, MAX_NAME_STEM_BYTES);
    while (slice_take_suffix(&stem, "-") || slice_take_suffix(&stem, ".")) {
    }
    uint64_t suffix;
    random_secret(&suffix, sizeof(suffix));
    return json_pack(
        "{s:s, s:s, s:{s:s, s:o}, s:{s:s, s:s, s:s*, s:s, s:s*}, s:s, s:s, s:s, s:{s:s, s:s}, s:s, s:s, s:s}",
        "apiVersion", "v1", "kind", "Event", "metadata", "namespace", text_or(namespace, "default"), "name",
        json_sprintf("%.*s.%016llx", SLICE_ARGS(stem), (unsigned long long)suffix), "involvedObject", "apiVersion",
        info->api_version, "kind", info->name, "namespace", namespace, "name", report->about.name, "uid", report->uid,
        "type", report->type == EVENT_WARNING ? "Warning" : "Normal", "reason", report->reason, "message", message,
        "source", "component", recorder->component, "host", recorder->host, "reportingComponent", recorder->component,
        "reportingInstance", recorder->host, "firstTimestamp", time_to_text(clock_wall_ms()).text);
}

void event_recorder_post(struct event_recorder *recorder, const struct event_report *report)
{
    AUTO_BUFFER struct buffer message = {0};
    struct slice whole = slice_of_text(report->message);
    text_add_printable(&message, slice_take_at_most(&whole, MAX_MESSAGE_BYTES));
    AUTO_FREE char *object = object_ref_key(report->about);
    AUTO_FREE char *key =
        xasprintf("%s %s %s %s", object, text_or(report->uid, ""), report->reason, buffer_text(&message));

    struct series *series = map_get_text(&recorder->series_by_key, key);
    if (!series) {
        json_t *event = event_new_for(recorder, report, buffer_text(&message));
        if (!event) /* A name that is not UTF-8 is no object's. */
            return;
        if (recorder->series_by_key.len == MAX_SERIES)
            series_free(CONTAINER_OF(recorder->series.next, struct series, link));
        series = NEW(struct series);
        *series = (struct series){.recorder = recorder, .key = TAKE_PTR(key), .event = event};
        list_init(&series->link);
        map_put_text(&recorder->series_by_key, series->key, series);
    }
    list_remove(&series->link);
    list_append(&recorder->series, &series->link);
    series->count++;
    write_series(series);
}
