#include "control/source/feed.h"

#include "base/log.h"
#include "base/map.h"

/* A deleted namespace is remembered, because its name may return and its objects come on other watches. */
enum { MAX_DELETED_NAMESPACES = 10000 };

struct discovery {
    bool is_discovered;
    bool has_objects; /* Or has had. */
    char namespace[];
};

struct feed {
    struct feed_options options;
    struct store *store;
    struct translator *translator;
    struct map discoveries; /* By namespace. Empty without discoverySelectors. */
    size_t deleted_namespace_count;
    uint64_t revision;
    bool is_stale;
};

static struct discovery *discovery_of(struct feed *feed, const char *namespace)
{
    struct discovery *discovery = map_get_text(&feed->discoveries, namespace);
    if (!discovery) {
        size_t size = strlen(namespace) + 1;
        discovery = xcalloc(1, sizeof(*discovery) + size);
        memcpy(discovery->namespace, namespace, size);
        discovery->is_discovered = translator_discovers(feed->translator, namespace, NULL);
        map_put_text(&feed->discoveries, discovery->namespace, discovery);
    }
    return discovery;
}

static void follow_labels(struct feed *feed, const json_t *namespace)
{
    const char *name = object_name(namespace);
    struct discovery *discovery = discovery_of(feed, name);
    bool is_discovered = translator_discovers(feed->translator, name, JSON_AT(namespace, "metadata", "labels"));
    if (!discovery->has_objects) {
        discovery->is_discovered = is_discovered;
    } else if (discovery->is_discovered != is_discovered && !feed->is_stale) {
        log_info("translate", "namespace %s %s discoverySelectors", name,
                 is_discovered ? "now matches" : "no longer matches");
        feed->is_stale = true;
    }
}

static bool note_and_select(struct feed *feed, enum kind kind, const json_t *object)
{
    if (kind == KIND_NAMESPACE)
        follow_labels(feed, object);
    if (!kind_info(kind)->namespaced)
        return true;
    struct discovery *discovery = discovery_of(feed, object_namespace(object));
    discovery->has_objects = true;
    return discovery->is_discovered;
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct feed *feed = context;
    feed->options.counters->object_changes++;
    if (feed->options.config->discovery_selectors && !note_and_select(feed, kind, object))
        return;
    const struct translator_settings *mesh = translator_get_settings(feed->translator);
    struct error *error = translator_put(feed->translator, kind, object);
    if (mesh->is_remote)
        error = error_wrap(error, "cluster %s", mesh->cluster_id);
    feed->options.counters->invalid_objects += log_failure(LOG_LEVEL_ERROR, "translate", error);
}

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct feed *feed = context;
    feed->options.counters->object_changes++;
    translator_delete(feed->translator, ref);
    if (ref.kind == KIND_NAMESPACE && feed->options.config->discovery_selectors)
        feed->is_stale |= ++feed->deleted_namespace_count > MAX_DELETED_NAMESPACES;
}

static void on_failed(void *context, enum kind kind UNUSED, const struct error *error)
{
    struct feed *feed = context;
    feed->options.on_failed(feed->options.context, feed, error);
}

static struct store_watcher watcher_of(struct feed *feed)
{
    return (struct store_watcher){on_changed, on_deleted, .context = feed,
                                  .failed = feed->options.on_failed ? on_failed : NULL};
}

static void on_namespaces_synced(void *context, enum kind namespaces)
{
    struct feed *feed = context;
    const struct store_watcher watcher = watcher_of(feed);
    for (int number = 0; number < KIND_COUNT; number++) {
        enum kind kind = (enum kind)number;
        const struct store_query query = {.kind = kind, .fields = kind == KIND_POD ? "status.phase!=Failed" : NULL};
        if (kind != namespaces && translator_needs(feed->translator, kind))
            store_watch(feed->store, &query, &watcher);
    }
}

static void on_settled(void *context, uint64_t revision)
{
    struct feed *feed = context;
    feed->revision = revision;
    feed->options.on_settled(feed->options.context, feed);
}

static struct feed *feed_new(struct store *store, struct translator_settings mesh, const struct feed_options *options)
{
    mesh.config = options->config;
    struct feed *feed = NEW(struct feed);
    *feed = (struct feed){.options = *options, .store = store, .translator = translator_new(&mesh)};
    /* Namespaces come first, since their labels decide what else is kept. */
    struct store_watcher watcher = watcher_of(feed);
    watcher.synced = on_namespaces_synced;
    store_watch(store, &(struct store_query){.kind = KIND_NAMESPACE}, &watcher);
    store_on_settled(store, on_settled, feed);
    return feed;
}

struct error *feed_open(struct event_base *loop, const struct feed_options *options, struct feed **ret)
{
    struct store *store = NULL;
    TRY(store_open(loop, &options->settings->store, &store));
    *ret = feed_new(store, options->settings->mesh, options);
    return NULL;
}

struct feed *feed_open_remote(struct store *store, const char *cluster_id, const struct feed_options *options)
{
    struct translator_settings mesh = options->settings->mesh;
    mesh.cluster_id = cluster_id;
    mesh.is_remote = true;
    return feed_new(store, mesh, options);
}

void feed_free(struct feed *feed)
{
    if (!feed)
        return;
    store_free(feed->store);
    translator_free(feed->translator);
    MAP_FOR_EACH (struct discovery, discovery, &feed->discoveries)
        free(discovery);
    map_done(&feed->discoveries);
    free(feed);
}

struct translator *feed_translator(const struct feed *feed)
{
    return feed->translator;
}

const struct store *feed_store(const struct feed *feed)
{
    return feed->store;
}

uint64_t feed_revision(const struct feed *feed)
{
    return feed->revision;
}

bool feed_is_stale(const struct feed *feed)
{
    return feed->is_stale;
}
