#include "kube/selector.h"

#include "base/text.h"

bool labels_include(const json_t *labels, const json_t *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)wanted, key, value) {
        if (!json_equal(json_object_get(labels, key), value))
            return false;
    }
    return true;
}

static bool is_among(const json_t *value, const json_t *values)
{
    for (size_t i = 0; i < json_array_size(values); i++) {
        if (json_equal(value, json_array_get(values, i)))
            return true;
    }
    return false;
}

static bool expression_matches(const json_t *expression, const json_t *labels)
{
    const json_t *value = JSON_AT(labels, JSON_TEXT(expression, "key"));
    const char *operation = JSON_TEXT(expression, "operator");
    if (text_equal(operation, "In"))
        return is_among(value, JSON_AT(expression, "values"));
    if (text_equal(operation, "NotIn"))
        return !is_among(value, JSON_AT(expression, "values"));
    return text_equal(operation, value ? "Exists" : "DoesNotExist");
}

bool label_selector_matches(const json_t *selector, const json_t *labels)
{
    if (!json_is_object(selector) || !labels_include(labels, JSON_AT(selector, "matchLabels")))
        return false;
    const json_t *expressions = JSON_AT(selector, "matchExpressions");
    for (size_t i = 0; i < json_array_size(expressions); i++) {
        if (!expression_matches(json_array_get(expressions, i), labels))
            return false;
    }
    return true;
}

static bool requirement_matches(struct slice requirement, const json_t *object)
{
    struct slice path, key;
    if (!slice_take_until(&requirement, '=', &path))
        return false;
    bool negated = slice_take_suffix(&path, "!");
    if (!negated)
        slice_take_prefix(&requirement, "="); /* "==" is the same as "=". */
    while (slice_take_field(&path, '.', &key))
        object = json_object_getn(object, (const char *)key.data, key.len);
    return slice_is(requirement, json_text(object)) != negated;
}

bool field_selector_matches(const char *selector, const json_t *object)
{
    struct slice rest = slice_of_text(selector), requirement;
    while (slice_take_field(&rest, ',', &requirement)) {
        if (!requirement_matches(requirement, object))
            return false;
    }
    return true;
}

static bool label_requirement_matches(struct slice requirement, const json_t *labels)
{
    struct slice key = requirement;
    bool has_value = slice_take_until(&requirement, '=', &key);
    bool negated = has_value ? slice_take_suffix(&key, "!") : slice_take_prefix(&key, "!");
    if (has_value && !negated)
        slice_take_prefix(&requirement, "=");
    const json_t *value = json_object_getn(labels, (const char *)key.data, key.len);
    return (value && (!has_value || slice_is(requirement, json_text(value)))) != negated;
}

bool label_query_matches(const char *query, const json_t *labels)
{
    struct slice rest = slice_of_text(query), requirement;
    while (slice_take_field(&rest, ',', &requirement)) {
        if (!label_requirement_matches(requirement, labels))
            return false;
    }
    return true;
}
