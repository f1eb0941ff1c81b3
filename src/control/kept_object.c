#include "control/kept_object.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/loop.h"

struct kept_object {
    struct store *store;
    struct object_ref ref;
    struct store_watch *watch;
    json_t *current;
    bool is_synced;
    bool is_due;
    struct timer *turn;
    struct store_call *write;
    struct backoff backoff;
    kept_object_fn *reconsider;
    void *context;
};

void kept_object_reconsider(struct kept_object *kept)
{
    kept->is_due = true;
    if (kept->is_synced && !kept->write && !timer_is_running(kept->turn))
        timer_start(kept->turn, 0);
}

static void on_written(void *context, const struct error *error, const json_t *object UNUSED)
{
    struct kept_object *kept = context;
    kept->write = NULL;
    if (!error) {
        log_info("writer", "wrote %s", object_ref_to_text(kept->ref).text);
    } else {
        bool lost_race = error->code == EEXIST || error->code == ESTALE;
        log_printf(lost_race ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "writer", "write %s: %s",
                   object_ref_to_text(kept->ref).text, error->text);
    }
    /* Even after a success, so that two writers who disagree do not spin. */
    if (error || kept->is_due)
        timer_start(kept->turn, backoff_next_ms(&kept->backoff));
}

static void on_turn(void *context)
{
    struct kept_object *kept = context;
    kept->is_due = false;
    AUTO_JSON json_t *wanted = kept->reconsider(kept->context, kept->current);
    if (!wanted)
        backoff_reset(&kept->backoff);
    else if (kept->current)
        kept->write = store_update(kept->store, kept->ref.kind, wanted, on_written, kept);
    else
        kept->write = store_create(kept->store, kept->ref.kind, wanted, on_written, kept);
}

static void on_changed(void *context, enum kind kind UNUSED, const json_t *object)
{
    struct kept_object *kept = context;
    json_decref(kept->current);
    kept->current = json_incref((json_t *)object);
    kept_object_reconsider(kept);
}

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    on_changed(context, ref.kind, NULL);
}

static void on_synced(void *context, enum kind kind UNUSED)
{
    struct kept_object *kept = context;
    kept->is_synced = true;
    kept_object_reconsider(kept);
}

struct kept_object *kept_object_new(struct event_base *loop, struct store *store, struct object_ref ref,
                                    kept_object_fn *reconsider, void *context)
{
    struct kept_object *kept = NEW(struct kept_object);
    *kept = (struct kept_object){
        .store = store,
        .ref = ref,
        .turn = timer_new(loop, on_turn, kept),
        .backoff = {.first_ms = 10, .longest_ms = SECONDS(30)},
        .reconsider = reconsider,
        .context = context,
    };
    AUTO_FREE char *fields = xasprintf("metadata.name=%s", ref.name);
    kept->watch =
        store_watch(store, &(struct store_query){.kind = ref.kind, .namespace = ref.namespace, .fields = fields},
                    &(struct store_watcher){on_changed, on_deleted, on_synced, .context = kept});
    return kept;
}

void kept_object_free(struct kept_object *kept)
{
    if (!kept)
        return;
    store_call_cancel(kept->write);
    store_watch_cancel(kept->watch);
    timer_free(kept->turn);
    json_decref(kept->current);
    free(kept);
}

bool kept_object_is_known(const struct kept_object *kept)
{
    return kept->is_synced;
}

const json_t *kept_object_current(const struct kept_object *kept)
{
    return kept->current;
}
