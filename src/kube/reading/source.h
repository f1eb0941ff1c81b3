/* YAML and JSON documents as trees that remember their lines. A tree lives in the arena that it was read into.
 * Errors are EINVAL, and start with "<file>:<line>: ". */
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "base/vector.h"

enum {
    SOURCE_MAX_DEPTH = 200,      /* The deepest real documents are CRDs, at about 30. */
    SOURCE_MAX_NODES = 16 << 20, /* In one file. A pod as the API server prints it has about 500. */
};

enum source_type { SOURCE_NULL, SOURCE_BOOLEAN, SOURCE_INTEGER, SOURCE_REAL, SOURCE_STRING, SOURCE_LIST, SOURCE_MAP };

struct source_node;

/* An item of a list, or an entry of a map. Through aliases, several can share one value. */
struct source_member {
    const char *key; /* NULL in a list. A key can repeat; the last one counts. */
    const struct source_node *value;
    uint32_t line;
    bool merged; /* It came through a merge key. */
};

struct source_node {
    enum source_type type;
    uint32_t line;
    union {
        bool boolean;
        int64_t integer;
        double real;
        const char *text; /* UTF-8. */
        struct {
            const struct source_member *members;
            size_t count;
        };
    };
};

struct source_members VECTOR_BODY(struct source_member);
struct source_documents VECTOR_BODY(const struct source_node *);

/* Appends each document of `bytes`, which is YAML or a run of JSON objects, in UTF-8 or UTF-16. */
struct error *source_read(struct arena *arena, const char *file, struct slice bytes, struct source_documents *out)
    MUST_USE;

/* These accept NULL and nodes of any type. */
const struct source_member *source_find(const struct source_node *map, const char *key);
const struct source_node *source_get(const struct source_node *map, const char *key);
const char *source_text(const struct source_node *node); /* "" unless it is a string. */
/* As manifest_line. */
unsigned source_line(const struct source_node *root, const char *field);

/* A key that a map gives twice, with different values, is an error. */
struct error *source_to_json(const char *file, const struct source_node *node, json_t **ret) MUST_USE;

struct error *source_error(const char *file, size_t line, const char *format, ...) PRINTF_LIKE(3, 4) ALLOCATES;
