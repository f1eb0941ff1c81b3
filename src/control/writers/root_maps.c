#include "control/writers/root_maps.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/map.h"
#include "control/ca/authority.h"
#include "control/writers/queue.h"
#include "net/loop.h"

#define ISTIOD_LOCK_NAME "istio-namespace-controller-election"
#define ISTIOD_LOCK_ANNOTATION "control-plane.alpha.kubernetes.io/leader"

/* istiod renews its lock every few seconds. This outlasts its restart. */
enum { ISTIOD_ABSENCE_MS = MINUTES(2) };
enum { WATCH_COUNT = 3 };

struct place {
    char *namespace;
    json_t *labels; /* NULL if the namespace does not exist, or is going. */
    bool has_map;
    uint64_t roots_digest;
};

struct root_maps {
    const struct writer_inputs *inputs;
    struct store_watch *watches[WATCH_COUNT];
    size_t synced_count;
    struct write_queue *queue;
    struct map places;
    uint64_t roots_digest;
    struct timer *istiod_presence; /* Runs while an istiod counts as present. */
    bool has_reported_conflict;
};

/* The same for the same certificates, however they are ordered and laid out. */
static uint64_t digest_roots(const char *pem)
{
    AUTO(x509_list_free) x509_list *roots = NULL;
    error_free(x509_list_parse(slice_of_text(pem), &roots));
    uint64_t digest = 0;
    for (int i = 0; i < sk_X509_num(roots); i++) {
        AUTO_BUFFER struct buffer one = {0};
        x509_add_pem(&one, sk_X509_value(roots, i));
        digest += hash_for_table(buffer_slice(&one));
    }
    return digest;
}

static bool is_served(const struct root_maps *maps, const struct place *place)
{
    static const char *const without_workloads[] = {"kube-public", "kube-node-lease", "local-path-storage"};
    if (text_equal(place->namespace, maps->inputs->settings->mesh.system_namespace))
        return true;
    for (size_t i = 0; i < ARRAY_LEN(without_workloads); i++) {
        if (text_equal(place->namespace, without_workloads[i]))
            return false;
    }
    return place->labels && translator_discovers(maps->inputs->translator, place->namespace, place->labels);
}

static struct store_call *write_map(void *context, const char *namespace, store_done_fn *done, void *token)
{
    struct root_maps *maps = context;
    const struct writer_inputs *inputs = maps->inputs;
    const struct place *place = map_get_text(&maps->places, namespace);
    if (!place || !is_served(maps, place) || (place->has_map && place->roots_digest == maps->roots_digest))
        return NULL;
    struct object_ref ref = {KIND_CONFIG_MAP, namespace, inputs->settings->root_config_map};
    if (place->has_map && timer_is_running(maps->istiod_presence)) {
        if (!maps->has_reported_conflict)
            log_warn("writer",
                     "%s holds other roots than this CA's, and is left to istiod; if the two are meant to have "
                     "different CAs, set PILOT_CA_CERT_CONFIGMAP",
                     object_ref_to_text(ref).text);
        maps->has_reported_conflict = true;
        return NULL;
    }
    AUTO_JSON json_t *map = object_new(ref);
    json_object_set_new(JSON_AT(map, "metadata"), "labels", json_pack("{ss}", "istio.io/config", "true"));
    json_object_set_new(map, "data", json_pack("{ss}", AUTHORITY_ROOTS_KEY, inputs->roots_pem));
    return store_apply(inputs->store, KIND_CONFIG_MAP, &(struct store_apply){map, .manager = WRITER_NAME}, done, token);
}

static void review_all(void *context)
{
    struct root_maps *maps = context;
    maps->has_reported_conflict = false;
    if (maps->synced_count < WATCH_COUNT)
        return;
    /* First, because the proxies wait for it. */
    write_queue_add(maps->queue, maps->inputs->settings->mesh.system_namespace);
    MAP_FOR_EACH (struct place, place, &maps->places)
        write_queue_add(maps->queue, place->namespace);
}

static struct place *place_of(struct root_maps *maps, const char *namespace)
{
    struct place *place = map_get_text(&maps->places, namespace);
    if (!place) {
        place = NEW(struct place);
        place->namespace = xstrdup(namespace);
        map_put_text(&maps->places, place->namespace, place);
    }
    return place;
}

static void place_free(struct place *place)
{
    json_decref(place->labels);
    free(place->namespace);
    free(place);
}

static void place_changed(struct root_maps *maps, struct place *place)
{
    if (!place->labels && !place->has_map && !is_served(maps, place))
        place_free(map_remove_text(&maps->places, place->namespace));
    else if (maps->synced_count == WATCH_COUNT)
        write_queue_add(maps->queue, place->namespace);
}

/* `object` is NULL if it was deleted. */
static void note_object(struct root_maps *maps, struct object_ref ref, const json_t *object)
{
    struct place *place = place_of(maps, ref.kind == KIND_NAMESPACE ? ref.name : ref.namespace);
    if (ref.kind == KIND_NAMESPACE) {
        json_decref(TAKE_PTR(place->labels));
        json_t *labels = JSON_AT(object, "metadata", "labels");
        if (object && !JSON_AT(object, "metadata", "deletionTimestamp"))
            place->labels = labels ? json_incref(labels) : json_object();
    } else {
        const char *pem = JSON_TEXT(object, "data", AUTHORITY_ROOTS_KEY);
        place->has_map = object != NULL;
        place->roots_digest = text_equal(pem, maps->inputs->roots_pem) ? maps->roots_digest : digest_roots(pem);
    }
    place_changed(maps, place);
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    note_object(context, object_ref_of(kind, object), object);
}

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    note_object(context, ref, NULL);
}

static void on_lock_changed(void *context, enum kind kind UNUSED, const json_t *lock)
{
    struct root_maps *maps = context;
    AUTO_JSON json_t *record = NULL;
    error_free(json_parse(slice_of_text(object_annotation(lock, ISTIOD_LOCK_ANNOTATION)), &record));
    int64_t renewed_ms;
    if (!text_equal(maps->inputs->settings->root_config_map, ROOT_CONFIG_MAP_OF_ISTIO) ||
        !time_parse(slice_of_text(JSON_TEXT(record, "renewTime")), &renewed_ms))
        return;
    int64_t age_ms = clock_wall_ms() - renewed_ms;
    if (age_ms < ISTIOD_ABSENCE_MS)
        timer_start(maps->istiod_presence, ISTIOD_ABSENCE_MS - (age_ms > 0 ? age_ms : 0));
    else if (timer_is_running(maps->istiod_presence))
        timer_start(maps->istiod_presence, 0);
}

static void on_synced(void *context, enum kind kind UNUSED)
{
    struct root_maps *maps = context;
    maps->synced_count++;
    review_all(maps);
}

void root_maps_inputs_changed(struct root_maps *maps)
{
    maps->roots_digest = digest_roots(maps->inputs->roots_pem);
    review_all(maps);
}

struct root_maps *root_maps_new(const struct writer_inputs *inputs)
{
    const char *system = inputs->settings->mesh.system_namespace;
    struct root_maps *maps = NEW(struct root_maps);
    *maps = (struct root_maps){
        .inputs = inputs,
        .queue = write_queue_new(inputs, "publish the roots in", write_map, maps),
        .roots_digest = digest_roots(inputs->roots_pem),
        .istiod_presence = timer_new(inputs->loop, review_all, maps),
    };
    place_of(maps, system); /* The directory store may have no object for it. */

    AUTO_FREE char *named = xasprintf("metadata.name=%s", inputs->settings->root_config_map);
    const struct store_watcher watcher = {on_changed, on_deleted, on_synced, .context = maps};
    const struct store_query lock = {KIND_CONFIG_MAP, system, .fields = "metadata.name=" ISTIOD_LOCK_NAME};
    maps->watches[0] = store_watch(inputs->store, &(struct store_query){.kind = KIND_NAMESPACE}, &watcher);
    maps->watches[1] = store_watch(inputs->store, &(struct store_query){KIND_CONFIG_MAP, .fields = named}, &watcher);
    maps->watches[2] =
        store_watch(inputs->store, &lock, &(struct store_watcher){on_lock_changed, NULL, on_synced, .context = maps});
    return maps;
}

void root_maps_free(struct root_maps *maps)
{
    if (!maps)
        return;
    for (size_t i = 0; i < WATCH_COUNT; i++)
        store_watch_cancel(maps->watches[i]);
    write_queue_free(maps->queue);
    timer_free(maps->istiod_presence);
    MAP_FOR_EACH (struct place, place, &maps->places)
        place_free(place);
    map_done(&maps->places);
    free(maps);
}
