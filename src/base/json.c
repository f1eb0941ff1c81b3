#include "base/json.h"

#include "base/text.h"

/* jansson then never fails for lack of memory, like the rest of the program. */
__attribute__((constructor)) static void use_aborting_allocator(void)
{
    json_set_alloc_funcs(xmalloc, free);
}

json_t *json_follow(const json_t *root, const char *const *keys)
{
    json_t *value = json_object_get(root, *keys);
    while (*++keys)
        value = json_object_get(value, *keys);
    return json_is_null(value) ? NULL : value;
}

const char *json_text(const json_t *value)
{
    const char *text = json_string_value(value);
    return text ? text : "";
}

json_t *json_printable(const char *text)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, slice_of_text(text));
    return must_allocate(json_string(buffer_text(&printable)));
}

json_t *json_ensure_object(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

struct error *json_parse(struct slice text, json_t **ret)
{
    json_error_t problem;
    json_t *value = json_loadb(text.len > 0 ? (const char *)text.data : "", text.len, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        return error_new(EINVAL, "line %d: %s", problem.line, problem.text);
    *ret = value;
    return NULL;
}

static int add_chunk(const char *chunk, size_t len, void *out)
{
    buffer_add(out, slice_of(chunk, len));
    return 0;
}

void json_add_to_buffer(struct buffer *out, const json_t *value, size_t flags)
{
    json_dump_callback(value, add_chunk, out, flags | JSON_ENCODE_ANY);
}

json_t *json_find_by(const json_t *list, const char *key, const char *text)
{
    JSON_FOR_EACH (item, list) {
        if (text_equal(JSON_TEXT(item, key), text))
            return item;
    }
    return NULL;
}

json_t *json_find_named(const json_t *list, const char *name)
{
    return json_find_by(list, "name", name);
}
