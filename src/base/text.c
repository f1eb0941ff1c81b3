#include "base/text.h"

static const char hex_digits[] = "0123456789abcdef";

void text_replace(char **owned, const char *text)
{
    char *copy = text ? xstrdup(text) : NULL;
    free(*owned);
    *owned = copy;
}

int text_compare_indirect(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool text_parse_bool(const char *text, bool *ret)
{
    static const char *const spellings[][2] = {{"0", "1"},        {"f", "t"},        {"F", "T"},
                                               {"false", "true"}, {"False", "True"}, {"FALSE", "TRUE"}};
    for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
        if (text_equal(text, spellings[i][0]) || text_equal(text, spellings[i][1])) {
            *ret = text_equal(text, spellings[i][1]);
            return true;
        }
    }
    return false;
}

/* RFC 3629: the shortest form only, and no surrogates. */
static bool take_code_point(struct slice *in, uint32_t *ret)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    struct slice rest = *in;
    uint8_t byte;
    if (!slice_take_u8(&rest, &byte) || (byte & 0xc0) == 0x80 || byte >= 0xf8)
        return false;
    unsigned following = (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
    uint32_t point = following ? byte & (0x3fU >> following) : byte;
    for (unsigned i = 0; i < following; i++) {
        if (!slice_take_u8(&rest, &byte) || (byte & 0xc0) != 0x80)
            return false;
        point = point << 6 | (byte & 0x3f);
    }
    if (point < smallest[following] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return false;
    *in = rest;
    *ret = point;
    return true;
}

bool text_is_utf8(struct slice text)
{
    for (uint32_t point; take_code_point(&text, &point);)
        continue;
    return text.len == 0;
}

static struct slice take_plain_ascii(struct slice *in)
{
    size_t len = 0;
    while (len < in->len && in->data[len] >= ' ' && in->data[len] <= '~' && in->data[len] != '"' &&
           in->data[len] != '\\')
        len++;
    return slice_take_at_most(in, len);
}

static void add_escaped(struct buffer *out, struct slice text, bool in_quotes)
{
    for (buffer_add(out, take_plain_ascii(&text)); text.len > 0; buffer_add(out, take_plain_ascii(&text))) {
        struct slice before = text;
        uint32_t point;
        if (!take_code_point(&text, &point)) {
            slice_skip(&text, 1);
            buffer_add_text(out, "\\ufffd");
        } else if (point == '\n') {
            buffer_add_text(out, "\\n");
        } else if (point < ' ' || (point >= 0x7f && point <= 0x9f)) {
            buffer_printf(out, "\\u%04x", point);
        } else {
            if (in_quotes && (point == '"' || point == '\\'))
                buffer_add_byte(out, '\\');
            buffer_add(out, slice_take_at_most(&before, before.len - text.len));
        }
    }
}

void text_add_quoted(struct buffer *out, struct slice text)
{
    buffer_add_byte(out, '"');
    add_escaped(out, text, true);
    buffer_add_byte(out, '"');
}

void text_add_printable(struct buffer *out, struct slice text)
{
    add_escaped(out, text, false);
}

void text_add_hex(struct buffer *out, struct slice bytes)
{
    uint8_t *digits = buffer_reserve(out, 2 * bytes.len);
    for (size_t i = 0; i < bytes.len; i++) {
        digits[2 * i] = (uint8_t)hex_digits[bytes.data[i] >> 4];
        digits[2 * i + 1] = (uint8_t)hex_digits[bytes.data[i] & 0xf];
    }
    buffer_commit(out, 2 * bytes.len);
}

static bool take_hex_digit(struct slice *in, unsigned *ret)
{
    uint8_t byte;
    if (!slice_take_u8(in, &byte))
        return false;
    const char *digit = byte == 0 ? NULL : strchr(hex_digits, byte >= 'A' && byte <= 'F' ? byte - 'A' + 'a' : byte);
    *ret = digit ? (unsigned)(digit - hex_digits) : 0;
    return digit != NULL;
}

bool text_parse_hex(struct slice hex, uint8_t *out, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        unsigned high, low;
        if (!take_hex_digit(&hex, &high) || !take_hex_digit(&hex, &low))
            return false;
        out[i] = (uint8_t)(high << 4 | low);
    }
    return hex.len == 0;
}

void text_list_add(struct text_list *list, struct slice text)
{
    VECTOR_PUSH(list, slice_dup(text));
}

void text_list_add_fields(struct text_list *list, struct slice fields, char delimiter)
{
    for (struct slice field; slice_take_field(&fields, delimiter, &field);) {
        field = slice_trim(field);
        if (field.len > 0)
            text_list_add(list, field);
    }
}

bool text_list_contains(const struct text_list *list, const char *text)
{
    VECTOR_FOR_EACH (item, list) {
        if (text_equal(*item, text))
            return true;
    }
    return false;
}

void text_list_done(struct text_list *list)
{
    VECTOR_FOR_EACH (item, list)
        free(*item);
    VECTOR_DONE(list);
}
