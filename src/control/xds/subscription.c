#include "control/xds/subscription.h"

#include "base/text.h"
#include "control/xds/encoding.h"
#include "control/xds/lookup.h"
#include "control/xds/pages.h"
#include "mesh/codec.h"

enum { NAME_OVERHEAD_BYTES = 64 }; /* Its allocation, and its slot in the map. */

struct subscribed_name {
    bool was_asked; /* Otherwise it came along with another, and goes when its resource does. */
    char text[];
};

static void blob_list_done(struct blob_list *list)
{
    VECTOR_FOR_EACH (blob, list)
        blob_unref(*blob);
    VECTOR_DONE(list);
}

void delta_done(struct delta *delta)
{
    blob_list_done(&delta->changed);
    blob_list_done(&delta->removed);
}

void subscription_done(struct subscription *subscription)
{
    MAP_FOR_EACH (struct subscribed_name, name, &subscription->names)
        free(name);
    map_done(&subscription->names);
    free(subscription->node);
}

static struct subscribed_name *remember(struct subscription *subscription, const char *text)
{
    struct subscribed_name *name = map_get_text(&subscription->names, text);
    if (!name) {
        size_t size = strlen(text) + 1;
        name = xcalloc(1, sizeof(*name) + size);
        memcpy(name->text, text, size);
        map_put_text(&subscription->names, name->text, name);
    }
    return name;
}

static void forget(struct subscription *subscription, const char *text)
{
    AUTO_FREE struct subscribed_name *name = map_remove_text(&subscription->names, text);
    if (!name || !name->was_asked)
        return;
    subscription->asked_count--;
    subscription->asked_bytes -= NAME_OVERHEAD_BYTES + strlen(text);
}

/* Says whether `delta` has yet to deal with the resource, which from then on it has. */
static bool claim(struct subscription *subscription, struct delta *delta, struct resource *resource)
{
    if (delta->id == 0)
        delta->id = ++subscription->catalog->delta_count;
    bool is_new = resource->last_delta != delta->id && !delta->has_everything;
    resource->last_delta = delta->id;
    return is_new;
}

static void send_resource(struct subscription *subscription, struct delta *delta, struct resource *resource)
{
    if (!claim(subscription, delta, resource))
        return;
    bool with_aliases = !subscription->is_wildcard && resource->keys;
    VECTOR_PUSH(&delta->changed, blob_ref(with_aliases ? resource->keys->encoding : resource->encoding));
    delta->changed_count++;
    if (!subscription->is_wildcard)
        remember(subscription, resource->name);
}

static const struct list *keys_named(const struct subscription *subscription, enum key_kind kind, const char *text)
{
    static struct list none = {&none, &none};
    const struct lookup *lookup = subscription->catalog->lookup;
    return lookup && !subscription->is_wildcard ? lookup_find(lookup, kind, text) : &none;
}

/* A service brings those of its members that the client lacks. */
static void send_with_members(struct subscription *subscription, struct delta *delta, struct resource *resource)
{
    send_resource(subscription, delta, resource);
    LIST_FOR_EACH (struct resource_key, key, keys_named(subscription, KEY_SERVICE, resource->name), link) {
        if (!map_get_text(&subscription->names, key->resource->name))
            send_resource(subscription, delta, key->resource);
    }
}

static void send_all_with_key(struct subscription *subscription, struct delta *delta, enum key_kind kind,
                              const char *text)
{
    LIST_FOR_EACH (struct resource_key, key, keys_named(subscription, kind, text), link)
        send_with_members(subscription, delta, key->resource);
}

static bool is_wanted(const struct subscription *subscription, const struct resource *resource)
{
    if (subscription->is_wildcard || map_get_text(&subscription->names, resource->name))
        return true;
    if (!resource->keys)
        return false;
    VECTOR_FOR_EACH (key, &resource->keys->all) {
        if (key->kind == KEY_RANGE || (key->kind == KEY_NODE && text_equal(key->text, subscription->node)) ||
            (key->kind != KEY_NODE && map_get_text(&subscription->names, key->text)))
            return true;
    }
    return false;
}

static void send_change(struct subscription *subscription, struct delta *delta, struct resource *resource)
{
    if (!is_wanted(subscription, resource))
        return;
    if (!resource->is_removed) {
        send_with_members(subscription, delta, resource);
        return;
    }
    VECTOR_PUSH(&delta->removed, blob_ref(resource->encoding));
    const struct subscribed_name *name = map_get_text(&subscription->names, resource->name);
    if (name && !name->was_asked)
        forget(subscription, resource->name);
}

static void send_changes_in(struct subscription *subscription, struct delta *delta, const struct list *by_age)
{
    const struct list *at = by_age;
    while (at->prev != by_age && CONTAINER_OF(at->prev, struct resource, link)->sequence > subscription->sequence)
        at = at->prev;
    for (; at != by_age; at = at->next)
        send_change(subscription, delta, CONTAINER_OF(at, struct resource, link));
}

void subscription_catch_up(struct subscription *subscription, struct delta *delta)
{
    if (!subscription->is_open)
        return;
    send_changes_in(subscription, delta, &subscription->catalog->by_age);
    send_changes_in(subscription, delta, &subscription->catalog->removed);
    subscription->sequence = subscription->catalog->sequence;
}

static struct error *remember_as_asked(struct subscription *subscription, const char *text)
{
    struct subscribed_name *name = remember(subscription, text);
    if (name->was_asked)
        return NULL;
    name->was_asked = true;
    subscription->asked_bytes += NAME_OVERHEAD_BYTES + strlen(text);
    if (++subscription->asked_count > SUBSCRIPTION_MAX_NAMES)
        return error_new(E2BIG, "more than %d names are subscribed", SUBSCRIPTION_MAX_NAMES);
    if (subscription->is_tenants && subscription->asked_bytes > SUBSCRIPTION_MAX_TENANT_BYTES)
        return error_new(E2BIG, "the subscribed names take more than %zu MiB", SUBSCRIPTION_MAX_TENANT_BYTES / MIB);
    return NULL;
}

static struct error *subscribe(struct subscription *subscription, struct delta *delta, const char *text)
{
    if (strlen(text) > SUBSCRIPTION_MAX_NAME_LEN)
        return error_new(E2BIG, "a resource name is longer than %d bytes", SUBSCRIPTION_MAX_NAME_LEN);
    if (!subscription->is_wildcard)
        TRY(remember_as_asked(subscription, text));
    struct resource *resource = catalog_find(subscription->catalog, text);
    /* An address is "removed" even if resources have it: ztunnel ignores aliases, and waits to hear the very name. */
    if (resource)
        send_with_members(subscription, delta, resource);
    else
        VECTOR_PUSH(&delta->removed, xds_encode_removal(text));
    send_all_with_key(subscription, delta, KEY_ALIAS, text);
    return NULL;
}

static bool has_star(char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text_equal(names[i], "*"))
            return true;
    }
    return false;
}

/* Leaves out what the client already has, and removes what it should not have. */
static void compare_held(struct subscription *subscription, struct delta *delta, const Xds__DeltaRequest *request)
{
    for (size_t i = 0; i < request->n_held_versions; i++) {
        const Xds__HeldVersion *held = request->held_versions[i];
        struct resource *resource = catalog_find(subscription->catalog, held->name);
        if (!resource) {
            VECTOR_PUSH(&delta->removed, xds_encode_removal(held->name));
            continue;
        }
        if (text_equal(held->version, resource->version))
            claim(subscription, delta, resource);
        if (!subscription->is_wildcard)
            remember(subscription, resource->name);
    }
}

static void add_page(void *delta, struct blob *page)
{
    VECTOR_PUSH(&((struct delta *)delta)->changed, blob_ref(page));
}

static void send_all_unclaimed(struct subscription *subscription, struct delta *delta)
{
    struct catalog *catalog = subscription->catalog;
    bool none_is_claimed = delta->id == 0;
    if (none_is_claimed) {
        pages_visit_all(catalog, add_page, delta);
        delta->changed_count = catalog->live_count;
        delta->has_everything = true;
        return;
    }
    LIST_FOR_EACH (struct resource, resource, &catalog->by_age, link)
        send_resource(subscription, delta, resource);
}

static void open_subscription(struct subscription *subscription, struct delta *delta, const Xds__DeltaRequest *request,
                              const char *node)
{
    struct catalog *catalog = subscription->catalog;
    subscription->is_open = delta->is_first = true;
    subscription->sequence = catalog->sequence;
    subscription->is_wildcard = request->n_subscribe == 0 || (has_star(request->subscribe, request->n_subscribe) &&
                                                              !has_star(request->unsubscribe, request->n_unsubscribe));
    subscription->node = xstrdup(node);
    compare_held(subscription, delta, request);
    if (subscription->is_wildcard) {
        send_all_unclaimed(subscription, delta);
        return;
    }
    if (text_equal(catalog->type_url, MESH_ADDRESS_TYPE_URL))
        catalog_need_lookup(catalog);
    for (size_t i = 0; i < request->n_held_versions; i++) {
        struct resource *resource = catalog_find(catalog, request->held_versions[i]->name);
        if (resource)
            send_with_members(subscription, delta, resource);
        else /* ztunnel lists here the addresses for which it was still waiting. */
            send_all_with_key(subscription, delta, KEY_ALIAS, request->held_versions[i]->name);
    }
    send_all_with_key(subscription, delta, KEY_NODE, node);
    send_all_with_key(subscription, delta, KEY_RANGE, "");
}

struct error *subscription_request(struct subscription *subscription, const Xds__DeltaRequest *request,
                                   const char *node, struct delta *delta)
{
    if (subscription->is_open)
        subscription_catch_up(subscription, delta);
    else
        open_subscription(subscription, delta, request, node);
    for (size_t i = 0; i < request->n_unsubscribe; i++)
        forget(subscription, request->unsubscribe[i]);
    for (size_t i = 0; i < request->n_subscribe; i++) {
        if (!text_equal(request->subscribe[i], "*"))
            TRY(subscribe(subscription, delta, request->subscribe[i]));
    }
    return NULL;
}
