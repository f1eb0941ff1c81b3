#include "kube/schema/mend.h"

#include "kube/schema/formats.h"

static json_t *mend_string(const struct schema *schema, const json_t *value)
{
    if (json_is_integer(value))
        return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    struct slice rest = slice_of_text(schema->choices), word;
    while (slice_take_field(&rest, ' ', &word)) {
        if (slice_is_ignoring_case(word, json_text(value)))
            return json_stringn((const char *)word.data, word.len);
    }
    return json_deep_copy(value);
}

static json_t *mend_list(const struct schema *schema, const json_t *value)
{
    json_t *list = json_array();
    if (!json_is_array(value))
        json_array_append_new(list, schema_mend(schema->items, value));
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append_new(list, schema_mend(schema->items, json_array_get(value, i)));
    return list;
}

/* NULL unless the name is that of a field, or nearly that of one which the record lacks. */
static const struct schema_field *field_meant(const struct schema *schema, const char *name, const json_t *record,
                                              const json_t *mended)
{
    const struct schema_field *known = schema_find_field(schema, name), *meant = NULL;
    for (const struct schema_field *field = schema->fields; !known && field && field->name; field++) {
        struct slice similar;
        if (!words_find_similar(field->name, name, &similar))
            continue;
        if (meant)
            return NULL;
        meant = field;
    }
    return meant && !json_object_get(record, meant->name) && !json_object_get(mended, meant->name) ? meant : known;
}

static json_t *mend_members(const struct schema *schema, const json_t *record)
{
    json_t *mended = json_object(), *value;
    const char *name;
    json_object_foreach ((json_t *)record, name, value) {
        const struct schema_field *field = field_meant(schema, name, record, mended);
        const struct schema *inner = field ? field->schema : schema->items;
        json_object_set_new(mended, field ? field->name : name, schema_mend(inner ? inner : &any_schema, value));
    }
    return mended;
}

json_t *schema_mend(const struct schema *schema, const json_t *value)
{
    if (schema->type == SCHEMA_STRING)
        return mend_string(schema, value);
    if (schema->type == SCHEMA_LIST && value && !json_is_null(value))
        return mend_list(schema, value);
    if ((schema->type == SCHEMA_RECORD || schema->type == SCHEMA_MAP) && json_is_object(value))
        return mend_members(schema, value);
    return json_deep_copy(value);
}
