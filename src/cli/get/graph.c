/* Who talks to whom, in Graphviz's language: a node for each workload, and an edge for its connections to another. */
#include "cli/get/get.h"

static void add_node(struct buffer *out, const json_t *end)
{
    AUTO_FREE char *name = JSON_AT(end, "workload")
                               ? xasprintf("%s/%s", JSON_TEXT(end, "namespace"), JSON_TEXT(end, "workload"))
                               : xstrdup(JSON_TEXT(end, "ip"));
    text_add_quoted(out, slice_of_text(name));
}

static void count_connection(json_t *edges, const json_t *row)
{
    const char *direction = JSON_TEXT(row, "direction");
    bool is_inbound = text_equal(direction, "inbound");
    AUTO_BUFFER struct buffer key = {0};
    add_node(&key, JSON_AT(row, is_inbound ? "peer" : "pod"));
    buffer_add_text(&key, " -> ");
    add_node(&key, JSON_AT(row, is_inbound ? "pod" : "peer"));
    buffer_add_text(&key, text_equal(JSON_TEXT(row, "protocol"), "TCP") ? " [style=dashed, color=red, " : " [");
    json_t *counts = json_ensure_object(edges, buffer_text(&key));
    json_object_set_new(counts, direction, json_integer(json_integer_value(JSON_AT(counts, direction)) + 1));
}

void graph_write(const json_t *connections, struct buffer *out)
{
    AUTO_JSON json_t *edges = json_object();
    JSON_FOR_EACH (connection, connections)
        count_connection(edges, connection);
    AUTO_TEXT_LIST struct text_list lines = {0};
    const char *edge;
    json_t *counts;
    json_object_foreach (edges, edge, counts) {
        /* Both ends report a connection if both were asked. */
        size_t count = max_size((size_t)json_integer_value(JSON_AT(counts, "inbound")),
                                (size_t)json_integer_value(JSON_AT(counts, "outbound")));
        VECTOR_PUSH(&lines, xasprintf("  %slabel=%zu];\n", edge, count));
    }
    VECTOR_SORT(&lines, text_compare_indirect);
    buffer_add_text(out, "digraph mesh {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n");
    VECTOR_FOR_EACH (line, &lines)
        buffer_add_text(out, *line);
    buffer_add_text(out, "}\n");
}
