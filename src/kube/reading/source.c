#include "kube/reading/source.h"

#include "base/map.h"
#include "base/text.h"
#include "kube/reading/reader.h"

struct error *source_read(struct arena *arena, const char *file, struct slice bytes, struct source_documents *out)
{
    struct reader reader = {arena, file, 0};
    AUTO_BUFFER struct buffer decoded = {0};
    TRY(reader_decode(&reader, bytes, &decoded));
    struct slice text = buffer_slice(&decoded), start = slice_trim(text);
    if (!slice_take_prefix(&start, "{") || !slice_starts_with(slice_trim(start), "\""))
        return read_yaml(&reader, text, out);

    size_t earlier = out->len;
    AUTO_ERROR struct error *as_json = read_json(&reader, text, out);
    if (!as_json)
        return NULL;
    /* With comments or "---" between its objects it is still YAML. */
    out->len = earlier;
    AUTO_ERROR struct error *as_yaml = read_yaml(&reader, text, out);
    return as_yaml ? TAKE_PTR(as_json) : NULL;
}

const struct source_member *source_find(const struct source_node *map, const char *key)
{
    for (size_t i = map && map->type == SOURCE_MAP ? map->count : 0; i-- > 0;) {
        if (text_equal(map->members[i].key, key))
            return &map->members[i];
    }
    return NULL;
}

const struct source_node *source_get(const struct source_node *map, const char *key)
{
    const struct source_member *member = source_find(map, key);
    return member ? member->value : NULL;
}

const char *source_text(const struct source_node *node)
{
    return node && node->type == SOURCE_STRING ? node->text : "";
}

static const struct source_member *take_index(struct slice *path, const struct source_node *list)
{
    struct slice digits;
    uint64_t index;
    if (!slice_take_prefix(path, "[") || !slice_take_until(path, ']', &digits) ||
        !slice_parse_uint(digits, SIZE_MAX, &index) || index >= list->count)
        return NULL;
    return &list->members[index];
}

/* Keys may hold dots, as those of labels do, so the longest that fits is taken. */
static const struct source_member *take_key(struct slice *path, const struct source_node *map)
{
    slice_take_prefix(path, ".");
    const struct source_member *best = NULL;
    struct slice shortest_rest = *path;
    for (size_t i = 0; i < map->count; i++) {
        struct slice rest = *path;
        if (slice_take_prefix(&rest, map->members[i].key) && rest.len <= shortest_rest.len &&
            (rest.len == 0 || slice_starts_with(rest, ".") || slice_starts_with(rest, "["))) {
            best = &map->members[i];
            shortest_rest = rest;
        }
    }
    *path = shortest_rest;
    return best;
}

unsigned source_line(const struct source_node *root, const char *field)
{
    unsigned line = root->line;
    struct slice path = slice_of_text(field);
    for (const struct source_node *node = root; path.len > 0;) {
        const struct source_member *member = NULL;
        if (node->type == SOURCE_MAP)
            member = take_key(&path, node);
        else if (node->type == SOURCE_LIST)
            member = take_index(&path, node);
        if (!member)
            break;
        line = member->line;
        node = member->value;
    }
    return line;
}

static struct error *fill_array(const char *file, const struct source_node *list, json_t *array)
{
    for (size_t i = 0; i < list->count; i++) {
        json_t *item = NULL;
        TRY(source_to_json(file, list->members[i].value, &item));
        json_array_append_new(array, item);
    }
    return NULL;
}

static struct error *fill_object(const char *file, const struct source_node *map, json_t *object)
{
    AUTO_MAP struct map written = {0}; /* The members that the map gives itself, by key. */
    for (size_t i = 0; i < map->count; i++) {
        const struct source_member *member = &map->members[i];
        AUTO_JSON json_t *value = NULL;
        TRY(source_to_json(file, member->value, &value));
        const struct source_member *first = member->merged ? NULL : map_put_text(&written, member->key, (void *)member);
        if (first && !json_equal(json_object_get(object, member->key), value))
            return source_error(file, member->line, "duplicate key \"%.100s\": line %u gives it another value",
                                member->key, first->line);
        json_object_set_nocheck(object, member->key, value);
    }
    return NULL;
}

struct error *source_to_json(const char *file, const struct source_node *node, json_t **ret)
{
    AUTO_JSON json_t *value = NULL;
    switch (node->type) {
    case SOURCE_NULL:
        value = json_null();
        break;
    case SOURCE_BOOLEAN:
        value = json_boolean(node->boolean);
        break;
    case SOURCE_INTEGER:
        value = json_integer(node->integer);
        break;
    case SOURCE_REAL:
        value = json_real(node->real);
        break;
    case SOURCE_STRING:
        value = json_string(node->text);
        break;
    case SOURCE_LIST:
        TRY(fill_array(file, node, value = json_array()));
        break;
    case SOURCE_MAP:
        TRY(fill_object(file, node, value = json_object()));
        break;
    }
    if (!value)
        return source_error(file, node->line, "JSON cannot hold this value; put it in quotes");
    *ret = TAKE_PTR(value);
    return NULL;
}
