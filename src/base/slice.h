/* Borrowed bytes, and the checked cursor through which all outside input is read.
 * A slice_take* function consumes from the front of `in`; one that fails consumes nothing. */
#pragma once

#include "base/macros.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct slice {
    const uint8_t *data;
    size_t len;
};

#define SLICE_LITERAL(text) ((struct slice){(const uint8_t *)("" text), sizeof(text) - 1})
/* The arguments for "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).len, ((slice).data ? (const char *)(slice).data : "")

static inline struct slice slice_of(const void *data, size_t len)
{
    return (struct slice){data, len};
}

/* NULL gives the empty slice. */
static inline struct slice slice_of_text(const char *text)
{
    return slice_of(text, text ? strlen(text) : 0);
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool slice_is(struct slice slice, const char *text)
{
    return slice_equal(slice, slice_of_text(text));
}

static inline bool slice_take(struct slice *in, size_t len, struct slice *ret)
{
    if (len > in->len)
        return false;
    *ret = (struct slice){in->data, len};
    if (len > 0) /* An empty slice may hold NULL, which allows no arithmetic. */
        *in = (struct slice){in->data + len, in->len - len};
    return true;
}

static inline bool slice_skip(struct slice *in, size_t len)
{
    struct slice skipped;
    return slice_take(in, len, &skipped);
}

/* Takes `len` bytes, or all that is left if that is fewer. */
static inline struct slice slice_take_at_most(struct slice *in, size_t len)
{
    struct slice taken = {0};
    slice_take(in, min_size(len, in->len), &taken);
    return taken;
}

/* Takes an unsigned big-endian number of `width` bytes, at most 8. */
static inline bool slice_take_be(struct slice *in, size_t width, uint64_t *ret)
{
    struct slice bytes;
    if (!slice_take(in, width, &bytes))
        return false;
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++)
        value = value << 8 | bytes.data[i];
    *ret = value;
    return true;
}

#define SLICE_DEFINE_TAKE(name, type, width)                                                                           \
    static inline bool name(struct slice *in, type *ret)                                                               \
    {                                                                                                                  \
        uint64_t value;                                                                                                \
        if (!slice_take_be(in, width, &value))                                                                         \
            return false;                                                                                              \
        *ret = (type)value;                                                                                            \
        return true;                                                                                                   \
    }
SLICE_DEFINE_TAKE(slice_take_u8, uint8_t, 1)
SLICE_DEFINE_TAKE(slice_take_be16, uint16_t, 2)
SLICE_DEFINE_TAKE(slice_take_be24, uint32_t, 3)
SLICE_DEFINE_TAKE(slice_take_be32, uint32_t, 4)

static inline void store_be(uint8_t *out, size_t width, uint64_t value)
{
    for (size_t i = width; i-- > 0; value >>= 8)
        out[i] = (uint8_t)value;
}

/* Takes what precedes the first `delimiter`, and consumes the delimiter too. Fails if there is none. */
bool slice_take_until(struct slice *in, char delimiter, struct slice *ret);
/* For lists: as slice_take_until, but the last field needs no delimiter. Fails once `in` is empty. */
bool slice_take_field(struct slice *in, char delimiter, struct slice *ret);
bool slice_take_prefix(struct slice *in, const char *prefix);
/* The one cursor that consumes from the back. */
bool slice_take_suffix(struct slice *in, const char *suffix);

bool slice_starts_with(struct slice slice, const char *prefix);
bool slice_ends_with(struct slice slice, const char *suffix);
bool slice_contains(struct slice slice, char byte);
bool slice_is_ignoring_case(struct slice slice, const char *text);
struct slice slice_trim(struct slice slice); /* Drops ASCII white space at both ends. */
/* The whole slice must be decimal digits, with a value of at most `max`. */
bool slice_parse_uint(struct slice slice, uint64_t max, uint64_t *ret);
/* A terminated copy, which the caller frees. */
char *slice_dup(struct slice slice) MUST_USE;
/* Fails if the text and its terminator do not fit, or it holds a NUL. */
bool slice_copy_text(struct slice slice, char *out, size_t out_size);
