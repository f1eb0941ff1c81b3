#include "control/xds/lookup.h"

#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "control/xds/encoding.h"
#include "mesh/codec.h"

struct key_bucket {
    struct list keys;
    char *text;
};

struct lookup {
    struct map buckets[KEY_KIND_COUNT];
    struct list no_keys;
};

struct lookup *lookup_new(void)
{
    struct lookup *lookup = NEW(struct lookup);
    list_init(&lookup->no_keys);
    return lookup;
}

void lookup_free(struct lookup *lookup)
{
    for (size_t i = 0; lookup && i < KEY_KIND_COUNT; i++)
        map_done(&lookup->buckets[i]);
    free(lookup);
}

static void add_key(struct lookup *lookup, struct resource *resource, enum key_kind kind, const char *text)
{
    struct key_bucket *bucket = map_get_text(&lookup->buckets[kind], text);
    if (!bucket) {
        bucket = NEW(struct key_bucket);
        bucket->text = xstrdup(text);
        list_init(&bucket->keys);
        map_put_text(&lookup->buckets[kind], bucket->text, bucket);
    }
    VECTOR_PUSH(&resource->keys->all,
                (struct resource_key){.kind = kind, .text = bucket->text, .resource = resource, .bucket = bucket});
}

static void add_alias(struct lookup *lookup, struct resource *resource, const char *network,
                      struct address_text address)
{
    AUTO_FREE char *alias = xasprintf("%s/%s", network, address.text);
    add_key(lookup, resource, KEY_ALIAS, alias);
}

static void add_keys(struct lookup *lookup, struct resource *resource, const struct mesh_address *address)
{
    const struct workload *workload = address->workload;
    if (workload) {
        for (size_t i = 0; i < workload->address_count; i++)
            add_alias(lookup, resource, workload->network, ip_addr_to_text(&workload->addresses[i]));
        for (size_t i = 0; i < workload->service_count; i++)
            add_key(lookup, resource, KEY_SERVICE, workload->services[i].service_key);
        if (!text_is_empty(workload->node))
            add_key(lookup, resource, KEY_NODE, workload->node);
    }
    for (size_t i = 0; address->service && i < address->service->address_count; i++) {
        const struct network_address *vip = &address->service->addresses[i];
        add_alias(lookup, resource, vip->network,
                  network_address_is_host(vip) ? ip_addr_to_text(&vip->range.addr) : ip_range_to_text(&vip->range));
        if (!network_address_is_host(vip))
            add_key(lookup, resource, KEY_RANGE, "");
    }
}

void lookup_add(struct lookup *lookup, struct resource *resource)
{
    struct slice bytes = blob_slice(resource->encoding);
    Xds__DeltaResponse *response = must_allocate(xds__delta_response__unpack(NULL, bytes.len, bytes.data));
    Xds__Resource *entry = response->resources[0];
    struct slice content = message_slice(entry->resource->value);
    struct mesh_address address = {0};
    log_failure(
        LOG_LEVEL_WARN, "xds",
        error_wrap(mesh_address_decode(content, NULL, 0, &address), "%s can be found by name only", resource->name));
    resource->keys = NEW(struct resource_keys);
    add_keys(lookup, resource, &address);
    mesh_address_release(&address);

    /* The keys are linked only now that their vector has stopped moving. */
    AUTO_VECTOR VECTOR(char *) aliases = {0};
    VECTOR_FOR_EACH (key, &resource->keys->all) {
        list_append(&key->bucket->keys, &key->link);
        if (key->kind == KEY_ALIAS)
            VECTOR_PUSH(&aliases, key->bucket->text);
    }
    entry->aliases = aliases.items;
    entry->n_aliases = aliases.len;
    resource->keys->encoding = xds_encode(response);
    entry->aliases = NULL;
    entry->n_aliases = 0;
    xds__delta_response__free_unpacked(response, NULL);
}

void lookup_remove(struct lookup *lookup, struct resource *resource)
{
    AUTO_FREE struct resource_keys *keys = TAKE_PTR(resource->keys);
    VECTOR_FOR_EACH (key, &keys->all) {
        list_remove(&key->link);
        if (list_is_empty(&key->bucket->keys)) {
            map_remove_text(&lookup->buckets[key->kind], key->text);
            free(key->bucket->text);
            free(key->bucket);
        }
    }
    VECTOR_DONE(&keys->all);
    blob_unref(keys->encoding);
}

const struct list *lookup_find(const struct lookup *lookup, enum key_kind kind, const char *text)
{
    const struct key_bucket *bucket = map_get_text(&lookup->buckets[kind], text);
    return bucket ? &bucket->keys : &lookup->no_keys;
}
