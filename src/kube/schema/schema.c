#include "kube/schema/schema.h"

#include "kube/schema/formats.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_TEXT_SHOWN = 320 };

/* Fields that decide what the mesh does. Out of place, one of these was indented wrongly. */
static const char significant_fields[] = "metadata spec name namespace labels annotations selector matchLabels "
                                         "template replicas containers image ports containerPort port targetPort "
                                         "protocol serviceAccountName nodeName hostNetwork";

const struct schema any_schema = {.type = SCHEMA_ANY};
const struct schema boolean_schema = {.type = SCHEMA_BOOLEAN};
const struct schema string_schema = {.type = SCHEMA_STRING};

void checker_done(struct checker *checker)
{
    buffer_done(&checker->path);
}

static void add_shortened(struct buffer *out, struct slice text)
{
    text_add_printable(out, slice_take_at_most(&text, MAX_TEXT_SHOWN));
    if (text.len > 0)
        buffer_add_text(out, "...");
}

static void extend_path(struct buffer *path, const char *field)
{
    if (path->len > 0 && *field != '\0' && *field != '[')
        buffer_add_byte(path, '.');
    add_shortened(path, slice_of_text(field));
}

bool checker_fail(struct checker *checker, const char *field, const char *format, ...)
{
    if (!checker->fault)
        return false;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *unsafe = xvasprintf(format, args);
    va_end(args);
    struct buffer path = {0}, cause = {0};
    buffer_add(&path, buffer_slice(&checker->path));
    extend_path(&path, field);
    add_shortened(&cause, slice_of_text(unsafe));
    fault_done(checker->fault);
    *checker->fault = (struct fault){buffer_take_text(&path), buffer_take_text(&cause)};
    return false;
}

static const char *describe_type(const json_t *value)
{
    if (json_is_object(value))
        return "a map";
    if (json_is_array(value))
        return "a list";
    if (json_is_string(value))
        return "a string";
    return json_is_boolean(value) ? "a boolean" : json_is_real(value) ? "a fraction" : "a number";
}

static bool fail_type(struct checker *checker, const char *wanted, const json_t *value)
{
    if (json_is_null(value))
        return checker_fail(checker, "", "has no value; it must be %s", wanted);
    return checker_fail(checker, "", "must be %s, not %s", wanted, describe_type(value));
}

static bool fail_choice(struct checker *checker, const char *choices, const char *text)
{
    AUTO_BUFFER struct buffer listed = {0};
    struct slice rest = slice_of_text(choices), word;
    while (slice_take_field(&rest, ' ', &word))
        buffer_printf(&listed, "%s%.*s", listed.len == 0 ? "" : rest.len > 0 ? ", " : " or ", SLICE_ARGS(word));
    return checker_fail(checker, "", "must be %s, not \"%s\"", buffer_text(&listed), text);
}

static bool check_string(struct checker *checker, const struct schema *schema, const json_t *value)
{
    if (json_is_boolean(value) || json_is_number(value))
        return checker_fail(checker, "", "must be a string, not %s; put it in quotes", describe_type(value));
    if (!json_is_string(value))
        return fail_type(checker, "a string", value);
    const char *text = json_text(value);
    if (schema->choices && !words_include(schema->choices, text))
        return fail_choice(checker, schema->choices, text);
    const char *problem = schema->format ? schema->format(text) : NULL;
    return !problem || checker_fail(checker, "", "\"%.100s\" %s", text, problem);
}

static bool check_integer(struct checker *checker, const struct schema *schema, const json_t *value)
{
    if (!json_is_integer(value))
        return fail_type(checker, "a whole number", value);
    int64_t number = json_integer_value(value), max = schema->max ? schema->max : INT32_MAX;
    return (number >= schema->min && number <= max) ||
           checker_fail(checker, "", "must be between %" PRId64 " and %" PRId64, schema->min, max);
}

static bool check_count(struct checker *checker, const struct schema *schema, size_t count)
{
    if ((int64_t)count < schema->min)
        return checker_fail(checker, "", "must not be empty");
    return schema->max == 0 || (int64_t)count <= schema->max ||
           checker_fail(checker, "", "has %zu items, and may have at most %" PRId64, count, schema->max);
}

static bool check_list(struct checker *checker, const struct schema *schema, const json_t *list)
{
    if (!json_is_array(list))
        return fail_type(checker, "a list", list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        char index[24];
        snprintf(index, sizeof(index), "[%zu]", i);
        if (!checker_visit(checker, index, schema->items, json_array_get(list, i)))
            return false;
    }
    return check_count(checker, schema, json_array_size(list));
}

static bool check_map(struct checker *checker, const struct schema *schema, const json_t *map)
{
    if (!json_is_object(map))
        return fail_type(checker, "a map", map);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)map, key, value) {
        const char *problem = schema->format ? schema->format(key) : NULL;
        if (problem)
            return checker_fail(checker, key, "the key %s", problem);
        if (!(schema->skips_nulls && json_is_null(value)) && !checker_visit(checker, key, schema->items, value))
            return false;
    }
    return check_count(checker, schema, json_object_size(map));
}

const struct schema_field *schema_find_field(const struct schema *record, const char *name)
{
    for (const struct schema_field *field = record->fields; field && field->name; field++) {
        if (text_equal(field->name, name))
            return field;
    }
    return NULL;
}

static bool check_unknown_field(struct checker *checker, const struct schema *record, const char *name)
{
    AUTO_BUFFER struct buffer known = {0};
    for (const struct schema_field *field = record->fields; field && field->name; field++)
        buffer_printf(&known, "%s ", field->name);
    buffer_add_text(&known, text_or(record->unread, ""));

    struct slice meant;
    if (words_find_similar(buffer_text(&known), name, &meant))
        return checker_fail(checker, name, "unknown field; did you mean %.*s?", SLICE_ARGS(meant));
    if (words_include(significant_fields, name))
        return checker_fail(checker, name, "unknown field here; check its indentation");
    return record->growing || checker_fail(checker, name, "unknown field; the fields here are: %.*s",
                                           SLICE_ARGS(slice_trim(buffer_slice(&known))));
}

static bool check_record(struct checker *checker, const struct schema *schema, const json_t *record)
{
    if (!json_is_object(record))
        return fail_type(checker, "a map", record);
    const char *name;
    json_t *value;
    /* A misspelt name comes first, because it explains whatever else seems to be missing. */
    json_object_foreach ((json_t *)record, name, value) {
        if (!schema_find_field(schema, name) && !words_include(schema->unread, name) &&
            !check_unknown_field(checker, schema, name))
            return false;
    }
    for (const struct schema_field *field = schema->fields; field && field->name; field++) {
        value = json_object_get(record, field->name);
        if (!value && field->presence == FIELD_REQUIRED)
            return checker_fail(checker, field->name, "is required");
        bool absent = !value || (json_is_null(value) && field->presence == FIELD_OPTIONAL);
        if (!absent && !checker_visit(checker, field->name, field->schema, value))
            return false;
    }
    return true;
}

static bool check_type(struct checker *checker, const struct schema *schema, const json_t *value)
{
    switch (schema->type) {
    case SCHEMA_ANY:
        return true;
    case SCHEMA_BOOLEAN:
        return json_is_boolean(value) || fail_type(checker, "true or false", value);
    case SCHEMA_INTEGER:
        return check_integer(checker, schema, value);
    case SCHEMA_STRING:
        return check_string(checker, schema, value);
    case SCHEMA_LIST:
        return check_list(checker, schema, value);
    case SCHEMA_MAP:
        return check_map(checker, schema, value);
    case SCHEMA_RECORD:
        return check_record(checker, schema, value);
    }
    abort();
}

bool checker_visit(struct checker *checker, const char *field, const struct schema *schema, const json_t *value)
{
    size_t outer_len = checker->path.len;
    extend_path(&checker->path, field);
    bool valid = check_type(checker, schema, value) && (!schema->check || schema->check(checker, value));
    buffer_truncate(&checker->path, outer_len);
    return valid;
}

struct error *schema_check(const char *field, const struct schema *schema, const json_t *value)
{
    AUTO_FAULT struct fault fault = {0};
    AUTO_CHECKER struct checker checker = {.fault = &fault};
    if (checker_visit(&checker, field, schema, value))
        return NULL;
    return error_new(EINVAL, "%s%s%s", fault.field, *fault.field ? ": " : "", fault.cause);
}
