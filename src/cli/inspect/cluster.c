#include "cli/inspect/cluster.h"

#include "base/arena.h"
#include "base/log.h"
#include "cli/command.h"
#include "kube/validate.h"
#include "net/loop.h"

#define USUAL_NAMESPACE "istio-system"

/* Each step runs the loop until it is done. Not by loop_run, so that a signal ends this command like any other. */
struct reading {
    struct event_base *loop;
    struct store *store;
    struct error *failure;
    json_t *fetched;

    struct translator *translator;
    json_t *namespace_labels; /* By name. */
    struct store_watch *watches[KIND_COUNT];
    size_t unfinished;
};

static void reading_done(struct reading *reading)
{
    store_free(reading->store);
    loop_free(reading->loop);
    translator_free(reading->translator);
    json_decref(reading->namespace_labels);
}

static void on_fetched(void *context, const struct error *error, const json_t *object)
{
    struct reading *reading = context;
    reading->failure = error ? error_new(error->code, "%s", error->text) : NULL;
    reading->fetched = json_incref((json_t *)object);
    loop_stop(reading->loop);
}

static struct error *fetch_config(struct reading *reading, struct object_ref ref, struct mesh_config **ret)
{
    store_get(reading->store, ref, on_fetched, reading);
    event_base_dispatch(reading->loop);
    AUTO_JSON json_t *config_map = TAKE_PTR(reading->fetched);
    return reading->failure ? TAKE_PTR(reading->failure) : mesh_config_read(config_map, ret);
}

/* Without it the answer may still be right, so a user who may not read it gets one, and a warning. */
static struct error *find_config(struct reading *reading, struct mesh_config **ret)
{
    AUTO_ERROR struct error *error =
        fetch_config(reading, (struct object_ref){KIND_CONFIG_MAP, USUAL_NAMESPACE, "lateen-mesh"}, ret);
    if (error && error->code == ENOENT) {
        error_free(error);
        error = fetch_config(reading, (struct object_ref){KIND_CONFIG_MAP, USUAL_NAMESPACE, "istio"}, ret);
    }
    if (error && error->code != ENOENT && error->code != EPERM)
        return TAKE_PTR(error);
    if (error)
        command_warn("assuming the default mesh configuration: %s",
                     error->code == EPERM ? error->text
                                          : USUAL_NAMESPACE
                         " has no ConfigMap lateen-mesh or istio; see --mesh-config-map");
    return NULL;
}

static struct error *make_translator(struct reading *reading, const char *config_map,
                                     struct translator_settings settings)
{
    AUTO(mesh_config_release) struct mesh_config *config = NULL;
    AUTO_ARENA struct arena arena = {0};
    if (config_map) {
        struct slice name = slice_of_text(config_map), namespace = {0};
        slice_take_until(&name, '/', &namespace);
        const struct object_ref ref = {KIND_CONFIG_MAP, arena_dup(&arena, namespace), arena_dup(&arena, name)};
        if (!object_ref_is_valid(ref))
            return error_new(EINVAL, "--mesh-config-map takes NAMESPACE/NAME, not \"%s\"", config_map);
        TRY(fetch_config(reading, ref, &config));
        settings.system_namespace = settings.root_namespace = ref.namespace;
    } else {
        TRY(find_config(reading, &config));
    }
    settings.config = config;
    reading->translator = translator_new(&settings);
    return NULL;
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct reading *reading = context;
    const char *namespace = object_namespace(object);
    if (kind == KIND_NAMESPACE)
        json_object_set(reading->namespace_labels, object_name(object), JSON_AT(object, "metadata", "labels"));
    if (kind_info(kind)->namespaced &&
        !translator_discovers(reading->translator, namespace, JSON_AT(reading->namespace_labels, namespace)))
        return;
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

static void start_listing(struct reading *reading, enum kind kind)
{
    const struct store_query query = {.kind = kind, .fields = kind == KIND_POD ? "status.phase!=Failed" : NULL};
    const struct store_watcher watcher = {on_changed, on_deleted, on_synced, reading, on_failed};
    reading->watches[kind] = store_watch(reading->store, &query, &watcher);
    reading->unfinished++;
}

static struct error *finish_listings(struct reading *reading)
{
    event_base_dispatch(reading->loop);
    return TAKE_PTR(reading->failure);
}

struct error *cluster_read(const struct cluster_choice *choice, const struct translator_settings *settings,
                           struct translator **ret)
{
    __attribute__((cleanup(reading_done))) struct reading reading = {.loop = loop_new(),
                                                                     .namespace_labels = json_object()};
    struct store_choice store = choice->store;
    store.is_for_command = true;
    TRY(log_filter_add("store=warn"));
    TRY(store_open(reading.loop, &store, &reading.store));
    TRY(make_translator(&reading, choice->mesh_config_map, *settings));

    start_listing(&reading, KIND_NAMESPACE); /* First, because their labels decide which other objects count. */
    TRY(finish_listings(&reading));
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        if (translator_reads(kind) && kind != KIND_NAMESPACE)
            start_listing(&reading, kind);
    }
    TRY(finish_listings(&reading));
    *ret = TAKE_PTR(reading.translator);
    return NULL;
}
