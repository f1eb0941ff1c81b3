#include "base/map.h"

#include "base/hash.h"
#include "base/memory.h"

enum { MAP_FIRST_CAPACITY = 4 };

/* Open addressing with linear probing. A slot is free when it has no value. */
struct map_slot {
    void *value;
    const uint8_t *key;
    uint32_t key_len;
    uint32_t hash;
};

void map_done(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

/* The slot that holds `key`, or else the free one where it belongs. */
static struct map_slot *probe(const struct map *map, struct slice key, uint32_t hash)
{
    for (uint32_t i = hash;; i++) {
        struct map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->value || (slot->hash == hash && slice_equal(slice_of(slot->key, slot->key_len), key)))
            return slot;
    }
}

static void resize(struct map *map, uint32_t capacity)
{
    struct map_slot *slots = xcalloc(capacity, sizeof(*slots));
    for (uint32_t from = 0; from < map->capacity; from++) {
        if (!map->slots[from].value)
            continue;
        uint32_t to = map->slots[from].hash & (capacity - 1);
        while (slots[to].value)
            to = (to + 1) & (capacity - 1);
        slots[to] = map->slots[from];
    }
    free(map->slots);
    map->slots = slots;
    map->capacity = capacity;
}

void *map_get(const struct map *map, struct slice key)
{
    return map->len > 0 ? probe(map, key, (uint32_t)hash_for_table(key))->value : NULL;
}

void *map_put(struct map *map, struct slice key, void *value)
{
    /* A fifth of the slots, and at least one, stay free: that is what ends a probe. */
    if (map->capacity - map->len <= max_size(map->capacity / 5, 1))
        resize(map, map->capacity ? map->capacity * 2 : MAP_FIRST_CAPACITY);
    uint32_t hash = (uint32_t)hash_for_table(key);
    struct map_slot *slot = probe(map, key, hash);
    void *replaced = slot->value;
    *slot = (struct map_slot){value, key.data, (uint32_t)key.len, hash};
    if (!replaced)
        map->len++;
    return replaced;
}

/* Shifts later entries back over the hole, so that probing needs no tombstones. */
static void close_hole(struct map *map, uint32_t hole)
{
    uint32_t mask = map->capacity - 1;
    for (uint32_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
        if (((i - map->slots[i].hash) & mask) >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole] = (struct map_slot){0};
}

void *map_remove(struct map *map, struct slice key)
{
    if (map->len == 0)
        return NULL;
    struct map_slot *slot = probe(map, key, (uint32_t)hash_for_table(key));
    void *removed = slot->value;
    if (!removed)
        return NULL;
    close_hole(map, (uint32_t)(slot - map->slots));
    if (--map->len == 0)
        map_done(map);
    else if (map->len < map->capacity / 8)
        resize(map, map->capacity / 2);
    return removed;
}

void *map_next(const struct map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}
