#include "translate/ledger.h"

#include "base/hash.h"

struct resource {
    struct list link;
    resource_encode_fn *encode;
    const void *source; /* NULL once it is released. */
    uint64_t digest;    /* Keyed, so that nobody can craft a change that goes unnoticed. */
    enum translated_type type : 8;
    bool reported;
    char name[];
};

void ledger_init(struct ledger *ledger)
{
    *ledger = (struct ledger){0};
    for (int type = 0; type < TRANSLATED_TYPE_COUNT; type++)
        list_init(&ledger->touched[type]);
}

void ledger_done(struct ledger *ledger)
{
    for (int type = 0; type < TRANSLATED_TYPE_COUNT; type++) {
        MAP_FOR_EACH (struct resource, resource, &ledger->by_name[type])
            free(resource);
        map_done(&ledger->by_name[type]);
    }
}

const char *resource_name(const struct resource *resource)
{
    return resource->name;
}

struct resource *ledger_claim(struct ledger *ledger, enum translated_type type, const char *name,
                              resource_encode_fn *encode, const void *source)
{
    struct resource *resource = map_get_text(&ledger->by_name[type], name);
    if (!resource) {
        size_t size = strlen(name) + 1;
        resource = xcalloc(1, sizeof(*resource) + size);
        list_init(&resource->link);
        resource->type = type;
        memcpy(resource->name, name, size);
        map_put_text(&ledger->by_name[type], resource->name, resource);
    }
    resource->encode = encode;
    resource->source = source;
    ledger_touch(ledger, resource);
    return resource;
}

void ledger_release(struct ledger *ledger, struct resource *resource, const void *source)
{
    if (!resource || resource->source != source)
        return;
    resource->source = NULL;
    ledger_touch(ledger, resource);
}

void ledger_touch(struct ledger *ledger, struct resource *resource)
{
    if (resource && !list_is_linked(&resource->link))
        list_append(&ledger->touched[resource->type], &resource->link);
}

/* Leaves in the list those that have no encoding. */
static void report_changes(struct list *touched, const struct translator *translator,
                           const struct translator_output *output)
{
    AUTO_BUFFER struct buffer encoding = {0};
    LIST_FOR_EACH (struct resource, resource, touched, link) {
        buffer_truncate(&encoding, 0);
        if (!resource->source || !resource->encode(translator, resource->source, &encoding))
            continue;
        list_remove(&resource->link);
        uint64_t digest = hash_for_table(buffer_slice(&encoding));
        if (!resource->reported || digest != resource->digest)
            output->changed(output->context, resource->type, resource->name, buffer_slice(&encoding));
        resource->reported = true;
        resource->digest = digest;
    }
}

static void report_removals(struct ledger *ledger, enum translated_type type, const struct translator_output *output)
{
    for (struct list *link; (link = list_pop(&ledger->touched[type]));) {
        struct resource *resource = CONTAINER_OF(link, struct resource, link);
        if (resource->reported)
            output->removed(output->context, type, resource->name);
        resource->reported = false;
        if (!resource->source)
            free(map_remove_text(&ledger->by_name[type], resource->name));
    }
}

void ledger_flush(struct ledger *ledger, const struct translator *translator, const struct translator_output *output)
{
    /* What workloads refer to comes before them, and goes after them. */
    static const enum translated_type order[] = {TRANSLATED_POLICY, TRANSLATED_SERVICE, TRANSLATED_WORKLOAD};
    for (size_t i = 0; i < ARRAY_LEN(order); i++)
        report_changes(&ledger->touched[order[i]], translator, output);
    for (size_t i = ARRAY_LEN(order); i-- > 0;)
        report_removals(ledger, order[i], output);
}
