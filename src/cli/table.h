/* Columns for people, aligned as kubectl aligns them. Zeroed is empty. */
#pragma once

#include "base/json.h"
#include "base/text.h"

struct table {
    VECTOR(struct text_list) rows; /* The first is the header. */
};

void table_done(struct table *table);
#define AUTO_TABLE __attribute__((cleanup(table_done)))

/* Cells are copied, with control characters escaped. An empty one is shown as "-". */
#define TABLE_ADD(table, ...)                                                                                          \
    table_add(table, (const char *const[]){__VA_ARGS__}, ARRAY_LEN(((const char *const[]){__VA_ARGS__})))
void table_add(struct table *table, const char *const *cells, size_t count);

void table_add_header(struct table *table, const char *const *cells); /* They end with NULL. */

void table_sort(struct table *table); /* By each column in turn. */
void table_print(const struct table *table);

/* For a cell: the strings of an array, with commas between them. The caller frees it. */
char *table_join(const json_t *texts) ALLOCATES;
