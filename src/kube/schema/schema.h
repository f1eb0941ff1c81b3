/* Tables that say what a JSON value may hold, and the walk that checks one against them. */
#pragma once

#include "base/text.h"
#include "kube/validate.h"

struct checker;
struct schema;

enum schema_type {
    SCHEMA_ANY,
    SCHEMA_BOOLEAN,
    SCHEMA_INTEGER,
    SCHEMA_STRING,
    SCHEMA_LIST,
    SCHEMA_MAP,    /* Any keys, with values of one schema. */
    SCHEMA_RECORD, /* Known fields. */
};

enum presence {
    FIELD_OPTIONAL,
    FIELD_NOT_NULL, /* Optional, but a key with no value is more likely an accident than a wish for the default. */
    FIELD_REQUIRED,
};

struct schema_field {
    const char *name;
    const struct schema *schema;
    enum presence presence;
};

/* Returns what is wrong, to follow the field's name ("must be..."), or NULL. */
typedef const char *format_fn(const char *text);

/* Each list of words is separated by spaces. */
struct schema {
    enum schema_type type;
    int64_t min, max;                  /* Of an integer, or of the size of a list or a map. A zero `max` is no limit. */
    const char *choices;               /* The words that a string may be. */
    format_fn *format;                 /* Of a string, or of a map's keys. */
    const struct schema *items;        /* Of a list or a map. */
    bool skips_nulls;                  /* In a map. */
    const struct schema_field *fields; /* Ends with a zeroed one. */
    const char *unread;                /* Further fields, whose values are not checked. */
    /* Kubernetes adds fields to this record with each release, so an unknown one passes unless it looks mistaken. */
    bool growing;
    bool (*check)(struct checker *checker, const json_t *value); /* What a table cannot say. It runs last. */
};

#define SCHEMA(...) (&(const struct schema){__VA_ARGS__})
#define FIELDS(...) ((const struct schema_field[]){__VA_ARGS__, {0}})
#define OPTIONAL(name, schema)                                                                                         \
    {                                                                                                                  \
        name, schema, FIELD_OPTIONAL                                                                                   \
    }
#define NOT_NULL(name, schema)                                                                                         \
    {                                                                                                                  \
        name, schema, FIELD_NOT_NULL                                                                                   \
    }
#define REQUIRED(name, schema)                                                                                         \
    {                                                                                                                  \
        name, schema, FIELD_REQUIRED                                                                                   \
    }
#define LIST_OF(schema) SCHEMA(.type = SCHEMA_LIST, .items = (schema))
#define STRING_AS(function) SCHEMA(.type = SCHEMA_STRING, .format = (function))
#define ONE_OF(words) SCHEMA(.type = SCHEMA_STRING, .choices = (words))

extern const struct schema any_schema, boolean_schema, string_schema;

const struct schema_field *schema_find_field(const struct schema *record, const char *name); /* Or NULL. */

struct checker {
    struct buffer path;  /* Of the value that is being checked. */
    struct fault *fault; /* May be NULL. */
};

void checker_done(struct checker *checker);
#define AUTO_CHECKER __attribute__((cleanup(checker_done)))

/* In both, `field` leads on from the current value: "ports", "[2].name", or "" for the value itself. */
bool checker_visit(struct checker *checker, const char *field, const struct schema *schema, const json_t *value);
/* Records the fault and returns false. */
bool checker_fail(struct checker *checker, const char *field, const char *format, ...) PRINTF_LIKE(3, 4);

/* A whole walk, as an EINVAL that reads "<field>: <cause>". */
struct error *schema_check(const char *field, const struct schema *schema, const json_t *value) MUST_USE;
