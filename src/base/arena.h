/* Memory for things that die together. Zeroed is empty. */
#pragma once

#include "base/memory.h"
#include "base/slice.h"

struct arena_block;

struct arena {
    struct arena_block *newest;
};

void arena_done(struct arena *arena); /* Frees everything and leaves the arena usable. */
void arena_wipe(struct arena *arena); /* The same for one that has held secrets. */
#define AUTO_ARENA __attribute__((cleanup(arena_done)))

/* Zeroed, and aligned for any type that holds nothing wider than a pointer. */
void *arena_alloc(struct arena *arena, size_t count, size_t size) ALLOCATES;
void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size) ALLOCATES;
char *arena_dup(struct arena *arena, struct slice text) ALLOCATES;
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3) ALLOCATES;

#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))
#define ARENA_COPY(arena, items, count) ((__typeof__(*(items)) *)arena_copy(arena, items, count, sizeof(*(items))))
