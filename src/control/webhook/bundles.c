#include "control/webhook/bundles.h"

#include "base/base64.h"
#include "control/kept_object.h"
#include "kube/conventions/injectors.h"

struct configuration {
    char *name;
    struct kept_object *kept;
};

struct bundles {
    struct event_base *loop;
    struct store *store;
    const char *revision;
    struct store_watch *injector_watch;
    bool is_listing;
    VECTOR(struct configuration) injectors;
    struct kept_object *validator;
    struct buffer roots; /* In base64. */
    bool is_leading;
};

static json_t *with_roots(void *context, const json_t *current)
{
    const struct bundles *bundles = context;
    if (!current || bundles->roots.len == 0)
        return NULL;
    AUTO_JSON json_t *wanted = json_deep_copy(current);
    const json_t *entries = JSON_AT(wanted, "webhooks");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *client = JSON_AT(json_array_get(entries, i), "clientConfig");
        if (bundles->is_leading || text_is_empty(JSON_TEXT(client, "caBundle")))
            json_object_set_new(client, "caBundle", json_string(buffer_text(&bundles->roots)));
    }
    return json_equal(wanted, current) ? NULL : TAKE_PTR(wanted);
}

/* A tag can be seen to move to another revision before the list says so. */
static json_t *with_roots_if_own(void *context, const json_t *current)
{
    const struct bundles *bundles = context;
    return text_equal(object_label(current, REVISION_KEY), bundles->revision) ? with_roots(context, current) : NULL;
}

static struct configuration *find_injector(struct bundles *bundles, const char *name)
{
    VECTOR_FOR_EACH (injector, &bundles->injectors) {
        if (text_equal(injector->name, name))
            return injector;
    }
    return NULL;
}

static void on_injector_changed(void *context, enum kind kind, const json_t *object)
{
    struct bundles *bundles = context;
    if (find_injector(bundles, object_name(object)))
        return;
    char *name = xstrdup(object_name(object));
    struct kept_object *kept =
        kept_object_new(bundles->loop, bundles->store, (struct object_ref){kind, "", name}, with_roots_if_own, bundles);
    VECTOR_PUSH(&bundles->injectors, (struct configuration){name, kept});
}

static void on_injector_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct bundles *bundles = context;
    struct configuration *injector = find_injector(bundles, ref.name);
    if (!injector)
        return;
    kept_object_free(injector->kept);
    free(injector->name);
    *injector = bundles->injectors.items[--bundles->injectors.len];
}

static void on_injectors_synced(void *context, enum kind kind UNUSED)
{
    ((struct bundles *)context)->is_listing = false;
}

struct bundles *bundles_new(struct event_base *loop, struct store *store, const struct control_settings *settings)
{
    struct bundles *bundles = NEW(struct bundles);
    *bundles = (struct bundles){.loop = loop, .store = store, .revision = text_or(settings->mesh.revision, "default")};
    const struct object_ref validator = {KIND_VALIDATING_WEBHOOK_CONFIGURATION, "", settings->webhook_config};
    if (!text_is_empty(validator.name))
        bundles->validator = kept_object_new(loop, store, validator, with_roots, bundles);
    if (settings->injector) {
        AUTO_FREE char *labels = xasprintf(INJECTOR_LABEL "," REVISION_KEY "=%s", bundles->revision);
        bundles->is_listing = true;
        bundles->injector_watch = store_watch(
            store, &(struct store_query){KIND_MUTATING_WEBHOOK_CONFIGURATION, .labels = labels},
            &(struct store_watcher){on_injector_changed, on_injector_deleted, on_injectors_synced, .context = bundles});
    }
    return bundles;
}

void bundles_free(struct bundles *bundles)
{
    if (!bundles)
        return;
    store_watch_cancel(bundles->injector_watch);
    VECTOR_FOR_EACH (injector, &bundles->injectors) {
        kept_object_free(injector->kept);
        free(injector->name);
    }
    VECTOR_DONE(&bundles->injectors);
    kept_object_free(bundles->validator);
    buffer_done(&bundles->roots);
    free(bundles);
}

static void reconsider_all(struct bundles *bundles)
{
    if (bundles->validator)
        kept_object_reconsider(bundles->validator);
    VECTOR_FOR_EACH (injector, &bundles->injectors)
        kept_object_reconsider(injector->kept);
}

void bundles_set_roots(struct bundles *bundles, const char *roots_pem)
{
    buffer_truncate(&bundles->roots, 0);
    base64_encode(&bundles->roots, slice_of_text(roots_pem));
    reconsider_all(bundles);
}

void bundles_set_leading(struct bundles *bundles, bool is_leading)
{
    bundles->is_leading = is_leading;
    reconsider_all(bundles);
}

static bool is_filled(const struct kept_object *kept)
{
    const json_t *entries = JSON_AT(kept_object_current(kept), "webhooks");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (text_is_empty(JSON_TEXT(json_array_get(entries, i), "clientConfig", "caBundle")))
            return false;
    }
    return kept_object_is_known(kept);
}

bool bundles_are_filled(const struct bundles *bundles)
{
    /* A tag that RBAC does not let it write must not keep the control plane from serving. */
    VECTOR_FOR_EACH (injector, &bundles->injectors) {
        if (!slice_starts_with(slice_of_text(injector->name), TAG_NAME_PREFIX) && !is_filled(injector->kept))
            return false;
    }
    return !bundles->is_listing && (!bundles->validator || is_filled(bundles->validator));
}
