#include "cli/inspect/cluster.h"

#include "base/log.h"
#include "cli/command.h"
#include "net/loop.h"

struct reading {
    struct event_base *loop;
    struct translator *translator;
    struct store_watch *watches[KIND_COUNT];
    size_t unfinished;
    struct error *failure;
};

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct reading *reading = context;
    AUTO_ERROR struct error *error = translator_put(reading->translator, kind, object);
    if (error)
        command_warn("%s", error->text);
}

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct reading *reading = context;
    translator_delete(reading->translator, ref);
}

/* Cancelled before it starts to watch, so the right to list is enough. */
static void on_synced(void *context, enum kind kind)
{
    struct reading *reading = context;
    store_watch_cancel(reading->watches[kind]);
    if (--reading->unfinished == 0)
        loop_stop(reading->loop);
}

static void on_failed(void *context, enum kind kind UNUSED, const struct error *error)
{
    struct reading *reading = context;
    if (!reading->failure)
        reading->failure = error_new(EIO, "%s", error->text);
    loop_stop(reading->loop);
}

struct error *cluster_read(const struct store_choice *choice, struct translator *translator)
{
    TRY(log_filter_add("store=warn"));
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct store *store = NULL;
    TRY(store_open(loop, choice, &store));
    struct reading reading = {.loop = loop, .translator = translator};
    const struct store_watcher watcher = {
        .changed = on_changed, .deleted = on_deleted, .synced = on_synced, .failed = on_failed, .context = &reading};
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        if (!translator_reads(kind))
            continue;
        const struct store_query query = {.kind = kind, .fields = kind == KIND_POD ? "status.phase!=Failed" : NULL};
        reading.watches[kind] = store_watch(store, &query, &watcher);
        reading.unfinished++;
    }
    event_base_dispatch(loop); /* Not loop_run: a signal should end the command as it ends any other. */
    store_free(store);
    return reading.failure;
}
