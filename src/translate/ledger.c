#include "translate/ledger.h"

#include "base/groups.h"
#include "base/hash.h"

enum { TYPE_COUNT = TRANSLATED_POLICY + 1 };

struct resource {
    struct derivation derivation;
    resource_encode_fn *encode;
    const void *source; /* NULL once it is released. */
    uint64_t digest;    /* Keyed, so that nobody can craft a change that goes unnoticed. */
    uint32_t shares;
    bool reported;
    char name[];
};

/* On a topic, or else on a shared resource. */
struct dependency {
    struct dependency *next;
    struct derivation *dependent;
    struct group_member topic;
    struct resource *shared;
};

struct ledger {
    struct map by_name[TYPE_COUNT];
    struct list touched[TYPE_COUNT];
    struct list absent[TYPE_COUNT]; /* During a flush: those that have no encoding. */
    struct groups topics;
    struct derivation *current;
};

struct ledger *ledger_new(void)
{
    struct ledger *ledger = NEW(struct ledger);
    for (int type = 0; type < TYPE_COUNT; type++) {
        list_init(&ledger->touched[type]);
        list_init(&ledger->absent[type]);
    }
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    for (int type = 0; type < TYPE_COUNT; type++) {
        MAP_FOR_EACH (struct resource, resource, &ledger->by_name[type])
            ledger_forget(ledger, &resource->derivation);
    }
    for (int type = 0; type < TYPE_COUNT; type++) {
        MAP_FOR_EACH (struct resource, resource, &ledger->by_name[type])
            free(resource);
        map_done(&ledger->by_name[type]);
    }
    free(ledger);
}

void derivation_init(struct derivation *derivation, struct list *stale)
{
    *derivation = (struct derivation){.stale = stale};
    list_init(&derivation->link);
}

void derivation_touch(struct derivation *derivation)
{
    list_remove(&derivation->link);
    list_append(derivation->stale, &derivation->link);
}

void ledger_forget(struct ledger *ledger, struct derivation *derivation)
{
    list_remove(&derivation->link);
    while (derivation->dependencies) {
        struct dependency *dependency = derivation->dependencies;
        derivation->dependencies = dependency->next;
        groups_leave(&ledger->topics, &dependency->topic);
        resource_unshare(dependency->shared);
        free(dependency);
    }
}

void ledger_begin(struct ledger *ledger, struct derivation *derivation)
{
    ledger_forget(ledger, derivation);
    ledger->current = derivation;
}

void ledger_end(struct ledger *ledger)
{
    ledger->current = NULL;
}

static struct dependency *add_dependency(struct derivation *dependent)
{
    struct dependency *dependency = NEW(struct dependency);
    *dependency = (struct dependency){.next = dependent->dependencies, .dependent = dependent};
    return dependent->dependencies = dependency;
}

void ledger_depend(struct ledger *ledger, const char *topic)
{
    if (ledger->current)
        groups_join(&ledger->topics, &add_dependency(ledger->current)->topic, topic);
}

const char *ledger_require_policy(struct ledger *ledger, const char *name, resource_encode_fn *encode)
{
    struct resource *policy = ledger_share(ledger, TRANSLATED_POLICY, name, encode);
    add_dependency(ledger->current)->shared = policy;
    return policy->name;
}

void ledger_notify(struct ledger *ledger, const char *topic)
{
    GROUP_FOR_EACH (struct dependency, dependency, &ledger->topics, topic, topic)
        derivation_touch(dependency->dependent);
}

const void *ledger_source(const struct ledger *ledger, enum translated_type type, const char *name,
                          resource_encode_fn *encode)
{
    const struct resource *resource = map_get_text(&ledger->by_name[type], name);
    return resource && resource->encode == encode ? resource->source : NULL;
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
        derivation_init(&resource->derivation, &ledger->touched[type]);
        memcpy(resource->name, name, size);
        map_put_text(&ledger->by_name[type], resource->name, resource);
    }
    resource->encode = encode;
    resource->source = source;
    resource_touch(resource);
    return resource;
}

void resource_release(struct resource *resource, const void *source)
{
    if (!resource || resource->source != source)
        return;
    resource->source = NULL;
    resource_touch(resource);
}

struct resource *ledger_share(struct ledger *ledger, enum translated_type type, const char *name,
                              resource_encode_fn *encode)
{
    struct resource *resource = ledger_claim(ledger, type, name, encode, NULL);
    resource->source = resource->name;
    resource->shares++;
    return resource;
}

void resource_unshare(struct resource *resource)
{
    if (resource && --resource->shares == 0)
        resource->source = NULL;
    resource_touch(resource);
}

void resource_touch(struct resource *resource)
{
    if (resource)
        derivation_touch(&resource->derivation);
}

static void report_changes(struct ledger *ledger, enum translated_type type, const struct translator *translator,
                           const struct translator_output *output)
{
    AUTO_BUFFER struct buffer encoding = {0};
    for (struct list *link; (link = list_pop(&ledger->touched[type]));) {
        struct resource *resource = CONTAINER_OF(link, struct resource, derivation.link);
        buffer_truncate(&encoding, 0);
        ledger_begin(ledger, &resource->derivation);
        bool exists = resource->source && resource->encode(translator, resource->source, &encoding);
        ledger_end(ledger);
        if (type == TRANSLATED_WORKLOAD) /* Those that it has just required. */
            report_changes(ledger, TRANSLATED_POLICY, translator, output);
        if (!exists) {
            list_append(&ledger->absent[type], link);
            continue;
        }
        uint64_t digest = hash_for_table(buffer_slice(&encoding));
        if (!resource->reported || digest != resource->digest)
            output->changed(output->context, type, resource->name, buffer_slice(&encoding));
        resource->reported = true;
        resource->digest = digest;
    }
}

static void report_removals(struct ledger *ledger, enum translated_type type, const struct translator_output *output)
{
    for (struct list *link; (link = list_pop(&ledger->absent[type]));) {
        struct resource *resource = CONTAINER_OF(link, struct resource, derivation.link);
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
        report_changes(ledger, order[i], translator, output);
    for (size_t i = ARRAY_LEN(order); i-- > 0;)
        report_removals(ledger, order[i], output);
}
