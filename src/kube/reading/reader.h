/* What the readers of the two syntaxes share. */
#pragma once

#include "kube/reading/source.h"

struct reader {
    struct arena *arena;
    const char *file;
    size_t node_count;
};

/* A null, for the caller to fill in. `depth` is the number of lists and maps around it. */
struct error *reader_new_node(struct reader *reader, size_t line, size_t depth, struct source_node **ret) MUST_USE;
/* Copies `members` into the arena. */
void reader_set_members(struct reader *reader, struct source_node *node, const struct source_members *members);
struct error *reader_set_text(struct reader *reader, struct source_node *node, struct slice text) MUST_USE;
/* A whole value, such as 80.0 or 1e3, becomes an integer, as it does on its way through kubectl. */
void source_set_number(struct source_node *node, double number);

/* Appends `bytes` as UTF-8 without byte-order marks. */
struct error *reader_decode(const struct reader *reader, struct slice bytes, struct buffer *out) MUST_USE;
size_t line_at_offset(struct slice text, size_t offset);

struct error *read_yaml(struct reader *reader, struct slice text, struct source_documents *out) MUST_USE;
struct error *read_json(struct reader *reader, struct slice text, struct source_documents *out) MUST_USE;
/* Sets `node` to the null, boolean or number that an unquoted YAML scalar stands for. Fails if it is a string. */
bool resolve_plain_scalar(const char *text, struct source_node *node);
