#include "kube/reading/reader.h"

#include "base/text.h"

struct error *source_error(const char *file, size_t line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *cause = xvasprintf(format, args);
    va_end(args);
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, slice_of_text(cause));
    return error_new(EINVAL, "%s:%zu: %s", file, line, buffer_text(&printable));
}

struct error *reader_new_node(struct reader *reader, size_t line, size_t depth, struct source_node **ret)
{
    if (depth > SOURCE_MAX_DEPTH)
        return source_error(reader->file, line, "values are nested more than %d deep", SOURCE_MAX_DEPTH);
    if (++reader->node_count > SOURCE_MAX_NODES)
        return source_error(reader->file, line, "the file holds more than %d values; split it", SOURCE_MAX_NODES);
    *ret = ARENA_NEW(reader->arena, struct source_node, 1);
    (*ret)->line = (uint32_t)line;
    return NULL;
}

void reader_set_members(struct reader *reader, struct source_node *node, const struct source_members *members)
{
    node->members = ARENA_COPY(reader->arena, members->items, members->len);
    node->count = members->len;
}

struct error *reader_set_text(struct reader *reader, struct source_node *node, struct slice text)
{
    if (slice_contains(text, '\0'))
        return source_error(reader->file, node->line, "a string holds a NUL character");
    node->type = SOURCE_STRING;
    node->text = arena_dup(reader->arena, text);
    return NULL;
}

void source_set_number(struct source_node *node, double number)
{
    if (number > -0x1p63 && number < 0x1p63 && (double)(int64_t)number == number) {
        node->type = SOURCE_INTEGER;
        node->integer = (int64_t)number;
    } else {
        node->type = SOURCE_REAL;
        node->real = number;
    }
}

size_t line_at_offset(struct slice text, size_t offset)
{
    struct slice before = slice_take_at_most(&text, offset), line;
    size_t number = 1;
    while (slice_take_until(&before, '\n', &line))
        number++;
    return number;
}

static bool take_utf16_unit(struct slice *in, bool big_endian, uint32_t *ret)
{
    uint16_t unit;
    if (!slice_take_be16(in, &unit))
        return false;
    *ret = big_endian ? unit : __builtin_bswap16(unit);
    return true;
}

static bool take_utf16(struct slice *in, bool big_endian, uint32_t *ret)
{
    uint32_t first, second;
    if (!take_utf16_unit(in, big_endian, &first))
        return false;
    *ret = first;
    if (first < 0xd800 || first > 0xdfff)
        return true;
    if (first > 0xdbff || !take_utf16_unit(in, big_endian, &second) || second < 0xdc00 || second > 0xdfff)
        return false;
    *ret = 0x10000 + ((first & 0x3ff) << 10 | (second & 0x3ff));
    return true;
}

static void add_utf8(struct buffer *out, uint32_t code)
{
    static const uint8_t lead[] = {0x00, 0xc0, 0xe0, 0xf0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buffer_add_byte(out, lead[trailing] | code >> 6 * trailing);
    while (trailing-- > 0)
        buffer_add_byte(out, 0x80 | (code >> 6 * trailing & 0x3f));
}

struct error *reader_decode(const struct reader *reader, struct slice bytes, struct buffer *out)
{
    AUTO_BUFFER struct buffer converted = {0};
    bool big_endian = slice_take_prefix(&bytes, "\xfe\xff");
    if (big_endian || slice_take_prefix(&bytes, "\xff\xfe")) {
        for (uint32_t code; bytes.len > 0; add_utf8(&converted, code)) {
            if (!take_utf16(&bytes, big_endian, &code))
                return source_error(reader->file, line_at_offset(buffer_slice(&converted), SIZE_MAX),
                                    "not valid UTF-16");
        }
        bytes = buffer_slice(&converted);
    }
    bool ends_with_newline = slice_ends_with(bytes, "\n");
    struct slice line;
    for (size_t number = 1; slice_take_field(&bytes, '\n', &line); number++) {
        slice_take_prefix(&line, "\xef\xbb\xbf"); /* Files that were joined have a mark each. */
        if (slice_contains(line, '\0') || !text_is_utf8(line))
            return source_error(reader->file, number, "not UTF-8 text; save the file as UTF-8");
        buffer_add(out, line);
        if (bytes.len > 0 || ends_with_newline)
            buffer_add_byte(out, '\n');
    }
    return NULL;
}
