#include "base/arena.h"

#include <stdalign.h>

enum { ARENA_FIRST_BLOCK = 256, ARENA_LARGEST_BLOCK = 64 * 1024 };

struct arena_block {
    struct arena_block *older;
    size_t used;
    size_t capacity;
    alignas(void *) uint8_t bytes[];
};

void arena_done(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}

void arena_wipe(struct arena *arena)
{
    for (struct arena_block *block = arena->newest; block; block = block->older)
        explicit_bzero(block->bytes, block->used);
    arena_done(arena);
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t len;
    if (__builtin_mul_overflow(count, size, &len) || len > SIZE_MAX / 2)
        abort();
    len = (len + alignof(void *) - 1) & ~(alignof(void *) - 1);

    struct arena_block *block = arena->newest;
    if (!block || len > block->capacity - block->used) {
        size_t capacity = max_size(len, block ? min_size(block->capacity * 2, ARENA_LARGEST_BLOCK) : ARENA_FIRST_BLOCK);
        block = xmalloc(sizeof(*block) + capacity);
        *block = (struct arena_block){.older = arena->newest, .capacity = capacity};
        arena->newest = block;
    }
    void *bytes = block->bytes + block->used;
    block->used += len;
    return memset(bytes, 0, len);
}

void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = arena_alloc(arena, count, size);
    return count > 0 ? memcpy(copy, items, count * size) : copy;
}

char *arena_dup(struct arena *arena, struct slice text)
{
    char *copy = arena_alloc(arena, text.len + 1, 1);
    if (text.len > 0)
        memcpy(copy, text.data, text.len);
    return copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    return arena_dup(arena, slice_of_text(text));
}
