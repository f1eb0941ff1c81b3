/* A secondary index: items filed under a hash, any number under each. It keeps no keys, so a search also yields items
 * that merely collide, and the caller checks each one. The caller owns the links. Zeroed is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct multimap_link {
    struct multimap_link *next;
    const void *item;
    uint32_t hash;
};

struct multimap {
    struct multimap_link **buckets;
    uint32_t capacity; /* Zero or a power of two. */
    uint32_t len;
};

void multimap_done(struct multimap *map);
void multimap_add(struct multimap *map, struct multimap_link *link, uint64_t hash, const void *item);
void multimap_remove(struct multimap *map, struct multimap_link *link); /* It must be in the map. */

/* Both give NULL at the end. */
const struct multimap_link *multimap_first(const struct multimap *map, uint64_t hash);
const struct multimap_link *multimap_next(const struct multimap_link *link);

#define MULTIMAP_FOR_EACH(link, map, hash)                                                                             \
    for (const struct multimap_link *(link) = multimap_first(map, hash); (link); (link) = multimap_next(link))
