/* Typed arrays that grow. Zeroed is empty. A vector owns its storage but not what the items point to. */
#pragma once

#include "base/memory.h"

/* `VECTOR(int) ports;` or, to pass it around, `struct port_list VECTOR_BODY(int);` */
#define VECTOR_BODY(type)                                                                                              \
    {                                                                                                                  \
        type *items;                                                                                                   \
        size_t len;                                                                                                    \
        size_t capacity;                                                                                               \
    }
#define VECTOR(type) struct VECTOR_BODY(type)

#define VECTOR_PUSH(vector, ...)                                                                                       \
    do {                                                                                                               \
        __typeof__(vector) grown_ = (vector);                                                                          \
        __typeof__(*grown_->items) pushed_ = (__VA_ARGS__);                                                            \
        if (grown_->len == grown_->capacity) {                                                                         \
            grown_->capacity = grown_->capacity ? grown_->capacity * 2 : 4;                                            \
            grown_->items = xreallocarray(grown_->items, grown_->capacity, sizeof(pushed_));                           \
        }                                                                                                              \
        grown_->items[grown_->len++] = pushed_;                                                                        \
    } while (0)

#define VECTOR_DONE(vector)                                                                                            \
    do {                                                                                                               \
        free((void *)(vector)->items);                                                                                 \
        *(vector) = (__typeof__(*(vector))){0};                                                                        \
    } while (0)

/* Works for any vector, because `items` comes first. */
#define AUTO_VECTOR AUTO_FREE

/* `item` points to each element in turn. The vector must not grow meanwhile. */
#define VECTOR_FOR_EACH(item, vector)                                                                                  \
    for (__typeof__(*(vector)->items) *(item) = (vector)->items; (item) && (item) < (vector)->items + (vector)->len;   \
         (item)++)

#define VECTOR_SORT(vector, compare)                                                                                   \
    do {                                                                                                               \
        if ((vector)->len > 1)                                                                                         \
            qsort((void *)(vector)->items, (vector)->len, sizeof(*(vector)->items), compare);                          \
    } while (0)
