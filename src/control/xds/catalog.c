#include "control/xds/catalog.h"

#include "base/hash.h"
#include "control/xds/encoding.h"
#include "control/xds/lookup.h"
#include "control/xds/pages.h"

#include <inttypes.h>
#include <stdio.h>

void catalog_init(struct catalog *catalog, const char *type_url)
{
    *catalog = (struct catalog){.type_url = type_url};
    list_init(&catalog->by_age);
    list_init(&catalog->removed);
    list_init(&catalog->pages);
}

static void resource_clear(struct catalog *catalog, struct resource *resource)
{
    page_discard(resource->page);
    if (resource->keys)
        lookup_remove(catalog->lookup, resource);
    blob_unref(TAKE_PTR(resource->encoding));
    list_remove(&resource->link);
}

void catalog_done(struct catalog *catalog)
{
    MAP_FOR_EACH (struct resource, resource, &catalog->by_name) {
        resource_clear(catalog, resource);
        free(resource);
    }
    map_done(&catalog->by_name);
    lookup_free(catalog->lookup);
}

static struct resource *find_or_add(struct catalog *catalog, const char *name)
{
    struct resource *resource = map_get_text(&catalog->by_name, name);
    if (resource)
        return resource;
    size_t name_size = strlen(name) + 1;
    resource = xcalloc(1, sizeof(*resource) + name_size);
    memcpy(resource->name, name, name_size);
    resource->is_removed = true;
    list_init(&resource->link);
    map_put_text(&catalog->by_name, resource->name, resource);
    return resource;
}

void catalog_put(struct catalog *catalog, const char *name, struct slice content)
{
    struct resource *resource = find_or_add(catalog, name);
    /* By content, so that it holds across replicas and restarts. */
    snprintf(resource->version, sizeof(resource->version), "%016" PRIx64, hash_stable(content));
    AUTO(blob_unref) struct blob *encoding = xds_encode_resource(catalog->type_url, name, resource->version, content);
    resource->is_doomed = false;
    if (!resource->is_removed && slice_equal(blob_slice(encoding), blob_slice(resource->encoding)))
        return;
    resource_clear(catalog, resource);
    catalog->live_count += resource->is_removed;
    resource->is_removed = false;
    resource->sequence = ++catalog->sequence;
    resource->encoding = TAKE_PTR(encoding);
    list_append(&catalog->by_age, &resource->link);
    if (catalog->lookup)
        lookup_add(catalog->lookup, resource);
}

void catalog_remove(struct catalog *catalog, const char *name)
{
    struct resource *resource = catalog_find(catalog, name);
    if (!resource)
        return;
    resource_clear(catalog, resource);
    catalog->live_count--;
    resource->is_removed = true;
    resource->sequence = ++catalog->sequence;
    resource->encoding = xds_encode_removal(resource->name);
    list_append(&catalog->removed, &resource->link);
}

void catalog_begin_refill(struct catalog *catalog)
{
    LIST_FOR_EACH (struct resource, resource, &catalog->by_age, link)
        resource->is_doomed = true;
}

void catalog_end_refill(struct catalog *catalog)
{
    LIST_FOR_EACH (struct resource, resource, &catalog->by_age, link) {
        if (resource->is_doomed)
            catalog_remove(catalog, resource->name);
    }
}

void catalog_prune(struct catalog *catalog, uint64_t sequence)
{
    LIST_FOR_EACH (struct resource, resource, &catalog->removed, link) {
        if (resource->sequence > sequence)
            return;
        map_remove_text(&catalog->by_name, resource->name);
        resource_clear(catalog, resource);
        free(resource);
    }
}

struct resource *catalog_find(const struct catalog *catalog, const char *name)
{
    struct resource *resource = map_get_text(&catalog->by_name, name);
    return resource && !resource->is_removed ? resource : NULL;
}

void catalog_need_lookup(struct catalog *catalog)
{
    if (catalog->lookup)
        return;
    catalog->lookup = lookup_new();
    LIST_FOR_EACH (struct resource, resource, &catalog->by_age, link)
        lookup_add(catalog->lookup, resource);
}
