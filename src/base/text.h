/* C strings, and users' text on its way into output. */
#pragma once

#include "base/buffer.h"
#include "base/vector.h"

/* NULL counts as the empty string in these three. */
static inline bool text_is_empty(const char *text)
{
    return !text || text[0] == '\0';
}

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "") == 0;
}

static inline const char *text_or(const char *text, const char *fallback)
{
    return text_is_empty(text) ? fallback : text;
}

/* Frees `*owned`, and leaves a copy of `text` there, or NULL for NULL. */
void text_replace(char **owned, const char *text);
/* For qsort over an array of strings. */
int text_compare_indirect(const void *a, const void *b);
/* Go's spellings: 1 t T true True TRUE, and 0 f F false False FALSE. */
bool text_parse_bool(const char *text, bool *ret);
bool text_is_utf8(struct slice text);

/* Appends `text` as a JSON string, quotes included. Control characters are escaped and bytes that are not UTF-8
 * become U+FFFD, so the result is also safe in a log line or on a terminal. */
void text_add_quoted(struct buffer *out, struct slice text);
/* The same without quotes, and leaving '"' and '\' alone. */
void text_add_printable(struct buffer *out, struct slice text);
void text_add_hex(struct buffer *out, struct slice bytes);
/* The whole of `hex` must give exactly `len` bytes. */
bool text_parse_hex(struct slice hex, uint8_t *out, size_t len);

/* Strings that the list owns. */
struct text_list VECTOR_BODY(char *);
void text_list_add(struct text_list *list, struct slice text);
/* Adds each field of "a, b,,c", trimmed, but for the empty ones. */
void text_list_add_fields(struct text_list *list, struct slice fields, char delimiter);
bool text_list_contains(const struct text_list *list, const char *text);
void text_list_done(struct text_list *list);
#define AUTO_TEXT_LIST __attribute__((cleanup(text_list_done)))
