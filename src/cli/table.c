#include "cli/table.h"

#include <stdio.h>

enum { COLUMN_GAP = 3 };

void table_done(struct table *table)
{
    VECTOR_FOR_EACH (row, &table->rows)
        text_list_done(row);
    VECTOR_DONE(&table->rows);
}

void table_add(struct table *table, const char *const *cells, size_t count)
{
    struct text_list row = {0};
    for (size_t i = 0; i < count; i++) {
        struct buffer cell = {0};
        text_add_printable(&cell, slice_of_text(text_or(cells[i], "-")));
        VECTOR_PUSH(&row, buffer_take_text(&cell));
    }
    VECTOR_PUSH(&table->rows, row);
}

void table_add_header(struct table *table, const char *const *cells)
{
    size_t count = 0;
    while (cells[count])
        count++;
    table_add(table, cells, count);
}

static int compare_rows(const void *a, const void *b)
{
    const struct text_list *first = a, *second = b;
    int order = 0;
    for (size_t i = 0; order == 0 && i < min_size(first->len, second->len); i++)
        order = strverscmp(first->items[i], second->items[i]);
    return order;
}

void table_sort(struct table *table)
{
    if (table->rows.len > 1)
        qsort(table->rows.items + 1, table->rows.len - 1, sizeof(*table->rows.items), compare_rows);
}

void table_print(const struct table *table)
{
    size_t columns = 1;
    VECTOR_FOR_EACH (row, &table->rows)
        columns = max_size(columns, row->len);
    AUTO_FREE size_t *widths = xcalloc(columns, sizeof(*widths));
    VECTOR_FOR_EACH (row, &table->rows) {
        for (size_t i = 0; i < row->len; i++)
            widths[i] = max_size(widths[i], strlen(row->items[i]));
    }
    VECTOR_FOR_EACH (row, &table->rows) {
        for (size_t i = 0; i < row->len; i++)
            printf("%-*s", i + 1 < row->len ? (int)widths[i] + COLUMN_GAP : 0, row->items[i]);
        putchar('\n');
    }
}

char *table_join(const json_t *texts)
{
    struct buffer cell = {0};
    JSON_FOR_EACH (text, texts)
        buffer_printf(&cell, "%s%s", text_index > 0 ? "," : "", json_text(text));
    return buffer_take_text(&cell);
}
