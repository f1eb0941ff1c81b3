/* A hash table from bytes to pointers. Zeroed is empty. It takes no locks.
 *
 * Keys are borrowed, not copied: a key must stay valid and unchanged while its entry exists, which is simplest
 * when it lives inside the value. Values are never NULL. */
#pragma once

#include "base/slice.h"

struct map_slot;

struct map {
    struct map_slot *slots;
    uint32_t capacity; /* Zero or a power of two. */
    uint32_t len;
};

/* Frees the table but not the values, and leaves the map empty and usable. */
void map_done(struct map *map);
#define AUTO_MAP __attribute__((cleanup(map_done)))

void *map_get(const struct map *map, struct slice key);
/* Returns the value that was replaced, or NULL. The entry borrows the new key from then on. */
void *map_put(struct map *map, struct slice key, void *value);
/* Returns the value that was removed, or NULL. */
void *map_remove(struct map *map, struct slice key);
/* Returns the next value, in no particular order, or NULL at the end. `*cursor` starts at zero. */
void *map_next(const struct map *map, size_t *cursor);

static inline void *map_get_text(const struct map *map, const char *key)
{
    return map_get(map, slice_of_text(key));
}

static inline void *map_put_text(struct map *map, const char *key, void *value)
{
    return map_put(map, slice_of_text(key), value);
}

static inline void *map_remove_text(struct map *map, const char *key)
{
    return map_remove(map, slice_of_text(key));
}

/* The body must not put or remove entries. It may free the value, if map_done follows. */
#define MAP_FOR_EACH(type, item, map)                                                                                  \
    for (size_t item##_cursor = 0, item##_once = 1; item##_once; item##_once = 0)                                      \
        for (type * (item); ((item) = map_next(map, &item##_cursor));)
