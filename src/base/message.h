/* Building protobuf-c messages in an arena, and reading their bytes. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#include <protobuf-c/protobuf-c.h>

static inline void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = arena_alloc(arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static inline void message_add_packed(struct buffer *out, const ProtobufCMessage *message)
{
    buffer_commit(out,
                  protobuf_c_message_pack(message, buffer_reserve(out, protobuf_c_message_get_packed_size(message))));
}

/* The field borrows the bytes. */
static inline ProtobufCBinaryData message_bytes(struct slice bytes)
{
    return (ProtobufCBinaryData){bytes.len, (uint8_t *)bytes.data};
}

static inline ProtobufCBinaryData message_copy_bytes(struct arena *arena, struct slice bytes)
{
    return (ProtobufCBinaryData){bytes.len, bytes.len > 0 ? arena_copy(arena, bytes.data, bytes.len, 1) : NULL};
}

static inline struct slice message_slice(ProtobufCBinaryData field)
{
    return slice_of(field.data, field.len);
}

/* Appends to a repeated field, whose storage doubles within the arena. */
#define MESSAGE_APPEND(arena, message, field, item)                                                                    \
    do {                                                                                                               \
        size_t count_ = (message)->n_##field++;                                                                        \
        if ((count_ & (count_ - 1)) == 0) {                                                                            \
            void *before_ = (message)->field;                                                                          \
            (message)->field = arena_alloc(arena, count_ ? 2 * count_ : 1, sizeof(*(message)->field));                 \
            if (count_ > 0)                                                                                            \
                memcpy((message)->field, before_, count_ * sizeof(*(message)->field));                                 \
        }                                                                                                              \
        (message)->field[count_] = (item);                                                                             \
    } while (0)
