#include "kube/patch.h"

#include "kube/kind.h"

static void merge_into(json_t *target, const json_t *merge)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)merge, key, value) {
        if (json_is_null(value))
            json_object_del(target, key);
        else if (json_is_object(value))
            merge_into(json_ensure_object(target, key), value);
        else
            json_object_set_new(target, key, json_deep_copy(value));
    }
}

json_t *patch_merge(const json_t *target, const json_t *merge)
{
    if (!json_is_object(merge))
        return must_allocate(merge ? json_deep_copy(merge) : json_null());
    json_t *result = must_allocate(json_is_object(target) ? json_deep_copy(target) : json_object());
    merge_into(result, merge);
    return result;
}

/* A map that is no longer wanted loses only what was applied to it, so that others' labels and annotations stay. */
static void remove_abandoned(json_t *target, json_t *applied, const json_t *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach (applied, key, value) {
        json_t *present = json_object_get(target, key);
        const json_t *still_wanted = JSON_AT(wanted, key);
        bool is_map = json_is_object(value) && json_is_object(present);
        if (is_map)
            remove_abandoned(present, value, still_wanted);
        if (!still_wanted && (!is_map || json_object_size(present) == 0))
            json_object_del(target, key);
    }
}

json_t *patch_apply(const json_t *current, const json_t *wanted)
{
    AUTO_JSON json_t *applying = json_deep_copy(wanted);
    json_object_del(applying, "status");
    json_object_del(JSON_AT(applying, "metadata"), "creationTimestamp");
    json_object_del(JSON_AT(applying, "metadata", "annotations"), LAST_APPLIED_ANNOTATION);

    json_t *result = must_allocate(current ? json_deep_copy(current) : json_object());
    AUTO_JSON json_t *applied = json_loads(object_annotation(current, LAST_APPLIED_ANNOTATION), 0, NULL);
    remove_abandoned(result, applied, applying);
    merge_into(result, applying);

    AUTO_BUFFER struct buffer record = {0};
    json_add_to_buffer(&record, applying, JSON_COMPACT | JSON_SORT_KEYS);
    json_t *annotations = json_ensure_object(json_ensure_object(result, "metadata"), "annotations");
    json_object_set_new(annotations, LAST_APPLIED_ANNOTATION, json_string(buffer_text(&record)));
    return result;
}

/* RFC 6901. */
static void add_pointer_step(struct buffer *pointer, const char *key)
{
    buffer_add_byte(pointer, '/');
    for (; *key; key++) {
        if (*key == '~' || *key == '/')
            buffer_add_text(pointer, *key == '~' ? "~0" : "~1");
        else
            buffer_add_byte(pointer, (uint8_t)*key);
    }
}

static void add_differences(json_t *operations, struct buffer *pointer, const json_t *before, const json_t *after)
{
    size_t len = pointer->len;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)before, key, value) {
        add_pointer_step(pointer, key);
        if (!json_object_get(after, key))
            json_array_append_new(operations, json_pack("{ss ss}", "op", "remove", "path", buffer_text(pointer)));
        buffer_truncate(pointer, len);
    }
    json_object_foreach ((json_t *)after, key, value) {
        const json_t *old = json_object_get(before, key);
        add_pointer_step(pointer, key);
        if (json_is_object(old) && json_is_object(value))
            add_differences(operations, pointer, old, value);
        else if (!json_equal(old, value))
            json_array_append_new(operations, json_pack("{ss ss so}", "op", old ? "replace" : "add", "path",
                                                        buffer_text(pointer), "value", json_deep_copy(value)));
        buffer_truncate(pointer, len);
    }
}

json_t *patch_between(const json_t *before, const json_t *after)
{
    json_t *operations = must_allocate(json_array());
    AUTO_BUFFER struct buffer pointer = {0};
    add_differences(operations, &pointer, before, after);
    return operations;
}
