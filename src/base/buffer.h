/* Owned bytes that grow at the end. Zeroed is empty. The content is always followed by a NUL, so it is also text. */
#pragma once

#include "base/memory.h"
#include "base/slice.h"

struct buffer {
    uint8_t *data;
    size_t len;
    size_t capacity;
};

void buffer_done(struct buffer *buffer); /* Frees the storage and leaves the buffer empty and usable. */
void buffer_wipe(struct buffer *buffer); /* The same, for content that is secret. */
#define AUTO_BUFFER __attribute__((cleanup(buffer_done)))
#define AUTO_SECRET_BUFFER __attribute__((cleanup(buffer_wipe)))

/* Returns room for `len` more bytes; buffer_commit then says how many were written. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t len) __attribute__((returns_nonnull));
void buffer_commit(struct buffer *buffer, size_t len);

void buffer_add(struct buffer *buffer, struct slice bytes);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_byte(struct buffer *buffer, uint8_t byte);
void buffer_add_be(struct buffer *buffer, size_t width, uint64_t value);
void buffer_add_decimal(struct buffer *buffer, uint64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

void buffer_truncate(struct buffer *buffer, size_t len);
void buffer_drop_front(struct buffer *buffer, size_t len);
/* Hands the content to the caller, who frees it, and leaves the buffer empty. */
char *buffer_take_text(struct buffer *buffer) ALLOCATES;

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return slice_of(buffer->data, buffer->len);
}

static inline const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? (const char *)buffer->data : "";
}
