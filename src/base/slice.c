#include "base/slice.h"

#include "base/memory.h"

#include <strings.h>

bool slice_take_until(struct slice *in, char delimiter, struct slice *ret)
{
    const uint8_t *found = in->len > 0 ? memchr(in->data, delimiter, in->len) : NULL;
    return found && slice_take(in, (size_t)(found - in->data), ret) && slice_skip(in, 1);
}

bool slice_take_field(struct slice *in, char delimiter, struct slice *ret)
{
    return in->len > 0 && (slice_take_until(in, delimiter, ret) || slice_take(in, in->len, ret));
}

bool slice_take_prefix(struct slice *in, const char *prefix)
{
    struct slice rest = *in, head;
    if (!slice_take(&rest, strlen(prefix), &head) || !slice_is(head, prefix))
        return false;
    *in = rest;
    return true;
}

bool slice_take_suffix(struct slice *in, const char *suffix)
{
    size_t len = strlen(suffix);
    struct slice tail = *in, head;
    if (len > in->len || !slice_take(&tail, in->len - len, &head) || !slice_is(tail, suffix))
        return false;
    *in = head;
    return true;
}

bool slice_starts_with(struct slice slice, const char *prefix)
{
    return slice_take_prefix(&slice, prefix);
}

bool slice_ends_with(struct slice slice, const char *suffix)
{
    return slice_take_suffix(&slice, suffix);
}

bool slice_contains(struct slice slice, char byte)
{
    struct slice before;
    return slice_take_until(&slice, byte, &before);
}

bool slice_is_ignoring_case(struct slice slice, const char *text)
{
    return slice.len == strlen(text) && (slice.len == 0 || strncasecmp((const char *)slice.data, text, slice.len) == 0);
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

struct slice slice_trim(struct slice slice)
{
    while (slice.len > 0 && is_space(slice.data[0]))
        slice_skip(&slice, 1);
    while (slice.len > 0 && is_space(slice.data[slice.len - 1]))
        slice.len--;
    return slice;
}

bool slice_parse_uint(struct slice slice, uint64_t max, uint64_t *ret)
{
    if (slice.len == 0)
        return false;
    uint64_t value = 0;
    for (uint8_t byte; slice_take_u8(&slice, &byte);) {
        if (byte < '0' || byte > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, byte - '0', &value))
            return false;
    }
    if (value > max)
        return false;
    *ret = value;
    return true;
}

char *slice_dup(struct slice slice)
{
    char *text = xmalloc(slice.len + 1);
    if (slice.len > 0)
        memcpy(text, slice.data, slice.len);
    text[slice.len] = '\0';
    return text;
}

bool slice_copy_text(struct slice slice, char *out, size_t out_size)
{
    if (slice.len >= out_size || slice_contains(slice, '\0'))
        return false;
    if (slice.len > 0)
        memcpy(out, slice.data, slice.len);
    out[slice.len] = '\0';
    return true;
}
