#include "control/source/source.h"

#include "base/clock.h"
#include "base/log.h"
#include "control/remote/remotes.h"
#include "net/loop.h"

struct source {
    struct event_base *loop;
    const struct control_settings *settings;
    source_changed_fn *on_changed;
    void *context;

    struct store_watch *config_watch;
    struct mesh_config *config;
    struct error *config_refusal;
    uint64_t config_revision;

    struct feed *current, *next, *retired;
    struct timer *begin_reading, *free_retired;
    int64_t earliest_reading_ms;
    uint64_t revision, readings, retired_watch_failures;
    struct feed_counters counters;
    struct remotes *remotes;
    bool awaits_remotes;
};

static bool is_outdated(const struct source *source)
{
    return !source->current || feed_is_stale(source->current) ||
           !mesh_config_equal(source->config, translator_get_settings(feed_translator(source->current))->config);
}

static void take_stock(struct source *source)
{
    if (!source->config || source->next)
        return;
    if (is_outdated(source)) {
        int64_t wait_ms = source->earliest_reading_ms - clock_monotonic_ms();
        timer_start(source->begin_reading, wait_ms > 0 ? wait_ms : 0);
        return;
    }
    timer_stop(source->begin_reading);
    if (translator_awaits_addresses(feed_translator(source->current))) /* The leader's write is a part of the change. */
        return;
    uint64_t revision = feed_revision(source->current);
    source->revision = revision < source->config_revision ? revision : source->config_revision;
}

static void on_free_retired(void *context)
{
    struct source *source = context;
    feed_free(TAKE_PTR(source->retired));
}

/* Its translator must outlast the news that there is another. */
static void retire_current(struct source *source)
{
    struct store_health health = {0};
    if (source->current)
        store_add_health(feed_store(source->current), &health);
    source->retired_watch_failures += health.watch_failures;
    source->retired = TAKE_PTR(source->current);
    timer_start(source->free_retired, 0);
}

static void on_feed_settled(void *context, struct feed *feed)
{
    struct source *source = context;
    if (feed == source->retired)
        return;
    bool is_new = feed == source->next;
    /* Proxies that were told of this cluster alone would drop the endpoints that they have in the others. */
    source->awaits_remotes = !source->current && source->remotes && remotes_are_awaited(source->remotes);
    if (source->awaits_remotes)
        return;
    if (is_new) {
        if (source->remotes)
            remotes_set_local(source->remotes, feed_translator(feed));
        retire_current(source);
        source->current = TAKE_PTR(source->next);
        source->readings++;
        source->earliest_reading_ms = clock_monotonic_ms() + FEED_PAUSE_BETWEEN_READINGS_MS;
    }
    source->on_changed(source->context, feed_translator(feed), is_new);
    take_stock(source);
}

static void on_remotes_changed(void *context)
{
    struct source *source = context;
    if (source->current)
        source->on_changed(source->context, feed_translator(source->current), false);
    else if (source->awaits_remotes)
        on_feed_settled(source, source->next);
}

static void on_begin_reading(void *context)
{
    struct source *source = context;
    const struct feed_options options = {source->settings, source->config, &source->counters, on_feed_settled,
                                         .context = source};
    if (source->current)
        log_info("control", "reading the cluster afresh");
    if (log_failure(LOG_LEVEL_ERROR, "control", feed_open(source->loop, &options, &source->next))) {
        source->earliest_reading_ms = clock_monotonic_ms() + FEED_PAUSE_BETWEEN_READINGS_MS;
        take_stock(source);
    }
}

static void report_ignored_fields(const struct mesh_config *config)
{
    AUTO_BUFFER struct buffer names = {0};
    VECTOR_FOR_EACH (name, &config->ignored)
        buffer_printf(&names, "%s%s", names.len > 0 ? ", " : "", *name);
    if (names.len > 0)
        log_warn("control", "these fields of the mesh configuration have no effect: %.2000s", buffer_text(&names));
}

static void on_config_changed(void *context, enum kind kind UNUSED, const json_t *config_map)
{
    struct source *source = context;
    struct mesh_config *config = NULL;
    error_free(source->config_refusal);
    source->config_refusal = mesh_config_read(config_map, &config);
    if (source->config_refusal) {
        /* Defaults would be no substitute: another root namespace drops the policies of the whole mesh. */
        log_error("control", "%s: %s",
                  source->config ? "keeping the last good mesh configuration" : "waiting for a good mesh configuration",
                  source->config_refusal->text);
        return;
    }
    report_ignored_fields(config);
    mesh_config_release(source->config);
    source->config = config;
    if (source->remotes)
        remotes_set_config(source->remotes, config);
    take_stock(source);
}

static void start_without_config_map(struct source *source)
{
    const struct control_settings *settings = source->settings;
    if (!settings->needs_mesh_config_map) {
        on_config_changed(source, KIND_CONFIG_MAP, NULL);
        return;
    }
    error_free(source->config_refusal);
    source->config_refusal =
        error_new(ENOENT, "ConfigMap %s/%s does not exist", settings->mesh.system_namespace, settings->mesh_config_map);
    log_error("control", "waiting for a good mesh configuration: %s", source->config_refusal->text);
}

/* An upgrade may delete the ConfigMap on its way to replacing it, so the last good configuration stays. */
static void on_config_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct source *source = context;
    if (!source->config) {
        start_without_config_map(source);
        return;
    }
    error_free(source->config_refusal);
    source->config_refusal = error_new(ENOENT, "%s was deleted", object_ref_to_text(ref).text);
    log_error("control", "keeping the last good mesh configuration: %s", source->config_refusal->text);
}

static void on_config_synced(void *context, enum kind kind UNUSED)
{
    struct source *source = context;
    if (!source->config && !source->config_refusal)
        start_without_config_map(source);
}

static void on_store_settled(void *context, uint64_t revision)
{
    struct source *source = context;
    source->config_revision = revision;
    take_stock(source);
}

struct source *source_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                          source_changed_fn *on_changed, void *context)
{
    struct source *source = NEW(struct source);
    *source = (struct source){
        .loop = loop,
        .settings = settings,
        .on_changed = on_changed,
        .context = context,
        .begin_reading = timer_new(loop, on_begin_reading, source),
        .free_retired = timer_new(loop, on_free_retired, source),
    };
    AUTO_FREE char *fields = xasprintf("metadata.name=%s", settings->mesh_config_map);
    source->config_watch =
        store_watch(store, &(struct store_query){KIND_CONFIG_MAP, settings->mesh.system_namespace, .fields = fields},
                    &(struct store_watcher){on_config_changed, on_config_deleted, on_config_synced, .context = source});
    store_on_settled(store, on_store_settled, source);
    if (settings->mesh.multi_network)
        source->remotes =
            remotes_new(store, &(struct remote_inputs){loop, settings, &source->counters,
                                                       .on_changed = on_remotes_changed, .context = source});
    return source;
}

void source_free(struct source *source)
{
    if (!source)
        return;
    store_watch_cancel(source->config_watch);
    remotes_free(source->remotes);
    feed_free(source->current);
    feed_free(source->next);
    feed_free(source->retired);
    timer_free(source->begin_reading);
    timer_free(source->free_retired);
    mesh_config_release(source->config);
    error_free(source->config_refusal);
    free(source);
}

struct source_state source_state(const struct source *source)
{
    return (struct source_state){
        .translator = source->current ? feed_translator(source->current) : NULL,
        .config = source->config,
        .config_refusal = source->config_refusal ? source->config_refusal->text : NULL,
        .revision = source->revision,
        .readings = source->readings,
        .remotes = source->remotes,
        .awaits_remotes = source->awaits_remotes,
        .counters = source->counters,
    };
}

struct store_health source_store_health(const struct source *source)
{
    struct store_health health = {.watch_failures = source->retired_watch_failures};
    if (source->current)
        store_add_health(feed_store(source->current), &health);
    if (source->next)
        store_add_health(feed_store(source->next), &health);
    return health;
}
