#include "base/multimap.h"

#include "base/memory.h"

enum { MULTIMAP_FIRST_CAPACITY = 8 };

void multimap_done(struct multimap *map)
{
    free((void *)map->buckets);
    *map = (struct multimap){0};
}

static struct multimap_link **bucket(const struct multimap *map, uint32_t hash)
{
    return &map->buckets[hash & (map->capacity - 1)];
}

static void push(struct multimap *map, struct multimap_link *link)
{
    link->next = *bucket(map, link->hash);
    *bucket(map, link->hash) = link;
}

static void resize(struct multimap *map, uint32_t capacity)
{
    struct multimap old = *map;
    map->buckets = xcalloc(capacity, sizeof(*map->buckets));
    map->capacity = capacity;
    for (uint32_t i = 0; i < old.capacity; i++) {
        for (struct multimap_link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            push(map, link);
        }
    }
    multimap_done(&old);
}

void multimap_add(struct multimap *map, struct multimap_link *link, uint64_t hash, const void *item)
{
    if (map->len++ == map->capacity)
        resize(map, map->capacity ? map->capacity * 2 : MULTIMAP_FIRST_CAPACITY);
    *link = (struct multimap_link){.item = item, .hash = (uint32_t)hash};
    push(map, link);
}

void multimap_remove(struct multimap *map, struct multimap_link *link)
{
    struct multimap_link **at = bucket(map, link->hash);
    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    if (--map->len < map->capacity / 8 && map->capacity > MULTIMAP_FIRST_CAPACITY)
        resize(map, map->capacity / 2);
}

static const struct multimap_link *skip_to(const struct multimap_link *link, uint32_t hash)
{
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

const struct multimap_link *multimap_first(const struct multimap *map, uint64_t hash)
{
    return map->len > 0 ? skip_to(*bucket(map, (uint32_t)hash), (uint32_t)hash) : NULL;
}

const struct multimap_link *multimap_next(const struct multimap_link *link)
{
    return skip_to(link->next, link->hash);
}
