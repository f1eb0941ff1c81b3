#include "base/buffer.h"

#include <stdio.h>

enum { BUFFER_FIRST_CAPACITY = 64 };

void buffer_done(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_wipe(struct buffer *buffer)
{
    if (buffer->data)
        explicit_bzero(buffer->data, buffer->capacity);
    buffer_done(buffer);
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t len)
{
    if (!buffer->data || len >= buffer->capacity - buffer->len) {
        size_t needed;
        if (__builtin_add_overflow(buffer->len + 1, len, &needed))
            abort();
        buffer->capacity = max_size(needed, max_size(buffer->capacity * 2, BUFFER_FIRST_CAPACITY));
        buffer->data = xreallocarray(buffer->data, buffer->capacity, 1);
        buffer->data[buffer->len] = '\0';
    }
    return buffer->data + buffer->len;
}

void buffer_commit(struct buffer *buffer, size_t len)
{
    buffer->len += len;
    buffer->data[buffer->len] = '\0';
}

void buffer_add(struct buffer *buffer, struct slice bytes)
{
    if (bytes.len == 0)
        return;
    memcpy(buffer_reserve(buffer, bytes.len), bytes.data, bytes.len);
    buffer_commit(buffer, bytes.len);
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, slice_of_text(text));
}

void buffer_add_byte(struct buffer *buffer, uint8_t byte)
{
    buffer_add_be(buffer, 1, byte);
}

void buffer_add_be(struct buffer *buffer, size_t width, uint64_t value)
{
    store_be(buffer_reserve(buffer, width), width, value);
    buffer_commit(buffer, width);
}

void buffer_add_decimal(struct buffer *buffer, uint64_t value)
{
    char digits[20];
    size_t start = sizeof(digits);
    do {
        digits[--start] = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    buffer_add(buffer, slice_of(digits + start, sizeof(digits) - start));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    for (size_t wanted = 0;;) {
        char *out = (char *)buffer_reserve(buffer, wanted);
        size_t room = buffer->capacity - buffer->len;
        va_list args;
        va_start(args, format);
        int len = vsnprintf(out, room, format, args);
        va_end(args);
        wanted = len < 0 ? 0 : (size_t)len;
        if (wanted < room) {
            buffer_commit(buffer, wanted);
            return;
        }
    }
}

void buffer_truncate(struct buffer *buffer, size_t len)
{
    if (len >= buffer->len)
        return;
    buffer->len = len;
    buffer->data[len] = '\0';
}

void buffer_drop_front(struct buffer *buffer, size_t len)
{
    if (len < buffer->len)
        memmove(buffer->data, buffer->data + len, buffer->len - len);
    buffer_truncate(buffer, buffer->len - min_size(len, buffer->len));
}

char *buffer_take_text(struct buffer *buffer)
{
    buffer_reserve(buffer, 0);
    char *text = (char *)buffer->data;
    *buffer = (struct buffer){0};
    return text;
}
