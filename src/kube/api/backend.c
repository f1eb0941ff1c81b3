#include "kube/api/backend.h"

#include "net/loop.h"

void api_add_collection_path(struct buffer *out, enum kind kind, unsigned version_age, const char *namespace)
{
    const char *version = kind_version(kind, version_age);
    buffer_printf(out, "/%s/%s", strchr(version, '/') ? "apis" : "api", version);
    if (kind_info(kind)->namespaced && !text_is_empty(namespace)) {
        buffer_add_text(out, "/namespaces/");
        url_add_escaped(out, namespace);
    }
    buffer_printf(out, "/%s", kind_info(kind)->plural);
}

void api_set_type(json_t *object, enum kind kind, unsigned version_age)
{
    json_object_set_new(object, "apiVersion", json_string(kind_version(kind, version_age)));
    json_object_set_new(object, "kind", json_string(kind_info(kind)->name));
}

static bool is_synced(const struct store *store)
{
    LIST_FOR_EACH (struct store_watch, watch, &store->watches, link) {
        if (!watch->synced && !watch->cancelled && !watch->query.background)
            return false;
    }
    return true;
}

static void take_turn(void *context)
{
    struct api_store *self = context;
    api_calls_send(self);
    api_followers_update(self);
    if (!self->unsettled || !is_synced(&self->store))
        return;
    self->unsettled = false;
    if (self->store.settled)
        self->store.settled(self->store.settled_context, 0);
}

void api_store_wake(struct api_store *self)
{
    if (!timer_is_running(self->turn))
        timer_start(self->turn, 0);
}

static void wake(struct store *store)
{
    api_store_wake(CONTAINER_OF(store, struct api_store, store));
}

static void api_store_free(struct store *store)
{
    struct api_store *self = CONTAINER_OF(store, struct api_store, store);
    api_calls_free(self);
    api_followers_free(self);
    api_client_free(self->client);
    timer_free(self->turn);
    free(self);
}

struct error *api_store_open(struct event_base *loop, struct api_access *access, bool may_prompt, struct store **ret)
{
    static const struct store_backend backend = {wake, api_store_free};
    struct api_client *client = NULL;
    TRY(api_client_open(loop, access, may_prompt, &client));
    struct api_store *self = NEW(struct api_store);
    *self = (struct api_store){.loop = loop, .client = client, .turn = timer_new(loop, take_turn, self)};
    store_init(&self->store, &backend);
    list_init(&self->followers);
    for (size_t i = 0; i < LANE_COUNT; i++) {
        list_init(&self->lanes[i].waiting);
        list_init(&self->lanes[i].sent);
    }
    *ret = &self->store;
    return NULL;
}
