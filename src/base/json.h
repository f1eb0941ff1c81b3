/* Conveniences over jansson. Readers accept NULL and values of the wrong type, and treat both as absent. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

DEFINE_AUTO(json_t *, json_decref)
#define AUTO_JSON AUTO(json_decref)

/* JSON_AT(pod, "spec", "nodeName") follows object keys, and gives a borrowed value or NULL. */
#define JSON_AT(root, ...) json_follow(root, (const char *const[]){__VA_ARGS__, NULL})
/* The same for a string, with "" for an absent one. */
#define JSON_TEXT(root, ...) json_text(JSON_AT(root, __VA_ARGS__))

/* `item` is each element of an array in turn, and `item_index` its position. `array` is evaluated on each pass. */
#define JSON_FOR_EACH(item, array)                                                                                     \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                                       \
        for (json_t * (item); ((item) = json_array_get(array, item##_index)); item##_index++)

json_t *json_follow(const json_t *root, const char *const *keys);
const char *json_text(const json_t *value) __attribute__((returns_nonnull));
/* The first object of an array that has this text under `key`, or under "name". Borrowed. */
json_t *json_find_by(const json_t *list, const char *key, const char *text);
json_t *json_find_named(const json_t *list, const char *name);

/* A string of any bytes, as text_add_printable shows them. */
json_t *json_printable(const char *text) ALLOCATES;

/* The object under `key`, which is created if need be. Borrowed. */
json_t *json_ensure_object(json_t *parent, const char *key);

/* Refuses duplicate keys and NUL in strings. The error has the line and the cause. */
struct error *json_parse(struct slice text, json_t **ret) MUST_USE;
/* `flags` are those of json_dumps. */
void json_add_to_buffer(struct buffer *out, const json_t *value, size_t flags);
