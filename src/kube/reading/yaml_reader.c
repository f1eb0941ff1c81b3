/* Builds trees from libyaml's events. An alias shares its anchor's node, and is charged for all that it stands for. */
#include "base/map.h"
#include "base/text.h"
#include "kube/reading/reader.h"

#include <inttypes.h>
#include <yaml.h>

/* What the aliases of one file may add, counting text by its length and each value as NODE_WEIGHT more. */
#define MAX_ALIAS_WEIGHT (64 * MIB)
enum { NODE_WEIGHT = 64 };

/* A node, with its size and depth once aliases are expanded. */
struct subtree {
    const struct source_node *node;
    size_t weight;
    size_t height;
};

struct yaml_reader {
    struct reader *reader;
    struct slice text;
    yaml_parser_t parser;
    yaml_event_t event; /* The next to be used. */
    struct map anchors; /* Of this document: subtrees by name. */
    size_t alias_weight;
};

static struct error *read_node(struct yaml_reader *in, size_t depth, struct subtree *ret);

static const char *hint_for_line(struct slice line)
{
    AUTO_FREE char *whole = slice_dup(line);
    const char *text = whole + strspn(whole, " ");
    if (*text == '#')
        return "";
    if (*text == '\t')
        return "; indent with spaces, not tabs";
    if (strncmp(text, "```", 3) == 0)
        return "; remove the Markdown fence";
    if (strncmp(text, "//", 2) == 0)
        return "; // does not start a comment";
    if (strstr(text, "\xc2\xa0"))
        return "; replace the non-breaking spaces with plain ones";
    if (strstr(text, "{{"))
        return "; if this is a template, render it first";
    return strchr(text, '*') ? "; put a value that starts with '*' in quotes" : "";
}

/* libyaml's own words do not name the commonest slips, which it often notices a line or two late. */
static const char *hint_near(struct slice text, size_t line_number)
{
    const char *hint = "";
    struct slice line;
    for (size_t number = 1; number <= line_number && slice_take_field(&text, '\n', &line); number++) {
        if (number + 2 >= line_number)
            hint = text_or(hint_for_line(line), hint);
    }
    return hint;
}

static struct error *syntax_error(const struct yaml_reader *in)
{
    const yaml_parser_t *parser = &in->parser;
    size_t line = parser->error == YAML_READER_ERROR ? line_at_offset(in->text, parser->problem_offset)
                                                     : parser->problem_mark.line + 1;
    const char *problem = text_or(parser->problem, "out of memory"), *hint = hint_near(in->text, line);
    if (!parser->context || parser->context_mark.line + 1 == line)
        return source_error(in->reader->file, line, "not valid YAML: %s%s", problem, hint);
    return source_error(in->reader->file, line, "not valid YAML: %s %s from line %zu%s", problem, parser->context,
                        parser->context_mark.line + 1, hint);
}

static struct error *advance(struct yaml_reader *in)
{
    yaml_event_delete(&in->event);
    return yaml_parser_parse(&in->parser, &in->event) ? NULL : syntax_error(in);
}

static size_t current_line(const struct yaml_reader *in)
{
    return in->event.start_mark.line + 1;
}

static struct error *read_alias(struct yaml_reader *in, size_t depth, struct subtree *ret)
{
    const char *name = (const char *)in->event.data.alias.anchor;
    const struct subtree *anchored = map_get_text(&in->anchors, name);
    if (!anchored)
        return source_error(in->reader->file, current_line(in),
                            "*%.100s names no earlier anchor of this document; if it is text, put it in quotes", name);
    in->alias_weight += anchored->weight;
    if (in->alias_weight > MAX_ALIAS_WEIGHT)
        return source_error(in->reader->file, current_line(in), "aliases expand to more than %zu MiB",
                            MAX_ALIAS_WEIGHT / MIB);
    if (depth + anchored->height > SOURCE_MAX_DEPTH)
        return source_error(in->reader->file, current_line(in), "aliases are nested more than %d deep",
                            SOURCE_MAX_DEPTH);
    *ret = *anchored;
    return advance(in);
}

static struct error *read_scalar(struct yaml_reader *in, struct source_node *node)
{
    const char *text = (const char *)in->event.data.scalar.value, *tag = (const char *)in->event.data.scalar.tag;
    bool typed = text_equal(tag, YAML_INT_TAG) || text_equal(tag, YAML_FLOAT_TAG) || text_equal(tag, YAML_BOOL_TAG) ||
                 text_equal(tag, YAML_NULL_TAG);
    bool plain = !tag && in->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if ((typed || plain) && resolve_plain_scalar(text, node))
        return NULL;
    if (typed)
        return source_error(in->reader->file, node->line, "the value is not a %s", tag);
    return reader_set_text(in->reader, node, slice_of(text, in->event.data.scalar.length));
}

static struct error *read_child(struct yaml_reader *in, size_t depth, struct subtree *parent,
                                const struct source_node **ret)
{
    struct subtree child = {0};
    TRY(read_node(in, depth + 1, &child));
    parent->weight += child.weight;
    parent->height = max_size(parent->height, child.height + 1);
    *ret = child.node;
    return NULL;
}

/* JSON has only strings for keys. */
static struct error *key_to_text(struct yaml_reader *in, const struct source_node *key, const char **ret)
{
    if (key->type == SOURCE_STRING)
        *ret = key->text;
    else if (key->type == SOURCE_BOOLEAN)
        *ret = key->boolean ? "true" : "false";
    else if (key->type == SOURCE_INTEGER)
        *ret = arena_printf(in->reader->arena, "%" PRId64, key->integer);
    else if (key->type == SOURCE_REAL)
        *ret = arena_printf(in->reader->arena, "%g", key->real);
    else
        return source_error(in->reader->file, key->line, "a key must be a string%s", hint_near(in->text, key->line));
    return NULL;
}

/* As in kubectl, merged keys replace those written before them, and the first of a list of maps wins. */
static struct error *merge(struct yaml_reader *in, const struct source_member *from, struct source_members *into)
{
    bool several = from->value->type == SOURCE_LIST;
    for (size_t i = several ? from->value->count : 1; i-- > 0;) {
        const struct source_node *map = several ? from->value->members[i].value : from->value;
        if (map->type != SOURCE_MAP)
            return source_error(in->reader->file, from->line, "<< needs a map or a list of maps");
        in->reader->node_count += map->count; /* Maps that merge one another in place need no alias to multiply. */
        for (size_t j = 0; j < map->count; j++) {
            struct source_member member = map->members[j];
            member.merged = true;
            VECTOR_PUSH(into, member);
        }
    }
    return NULL;
}

static bool at_merge_key(const struct yaml_reader *in)
{
    return in->event.type == YAML_SCALAR_EVENT && in->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           text_equal((const char *)in->event.data.scalar.value, "<<");
}

static struct error *read_members(struct yaml_reader *in, size_t depth, struct source_node *node, struct subtree *tree)
{
    AUTO_VECTOR struct source_members members = {0};
    TRY(advance(in));
    while (in->event.type != YAML_SEQUENCE_END_EVENT && in->event.type != YAML_MAPPING_END_EVENT) {
        struct source_member member = {.line = (uint32_t)current_line(in)};
        bool merging = node->type == SOURCE_MAP && at_merge_key(in);
        if (node->type == SOURCE_MAP) {
            const struct source_node *key = NULL;
            TRY(read_child(in, depth, tree, &key));
            TRY(key_to_text(in, key, &member.key));
        }
        TRY(read_child(in, depth, tree, &member.value));
        if (merging)
            TRY(merge(in, &member, &members));
        else
            VECTOR_PUSH(&members, member);
    }
    reader_set_members(in->reader, node, &members);
    return NULL;
}

static const char *copy_anchor(const struct yaml_reader *in)
{
    const yaml_event_t *event = &in->event;
    const yaml_char_t *anchor = event->type == YAML_SCALAR_EVENT           ? event->data.scalar.anchor
                                : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.anchor
                                                                           : event->data.mapping_start.anchor;
    return anchor ? arena_dup(in->reader->arena, slice_of_text((const char *)anchor)) : NULL;
}

static struct error *read_node(struct yaml_reader *in, size_t depth, struct subtree *ret)
{
    if (in->event.type == YAML_ALIAS_EVENT)
        return read_alias(in, depth, ret);
    struct source_node *node = NULL;
    TRY(reader_new_node(in->reader, current_line(in), depth, &node));
    const char *anchor = copy_anchor(in);
    *ret = (struct subtree){.node = node, .weight = NODE_WEIGHT};
    if (in->event.type == YAML_SCALAR_EVENT) {
        ret->weight += in->event.data.scalar.length;
        TRY(read_scalar(in, node));
    } else {
        node->type = in->event.type == YAML_MAPPING_START_EVENT ? SOURCE_MAP : SOURCE_LIST;
        TRY(read_members(in, depth, node, ret));
    }
    if (anchor) { /* Only now, so that no node can contain itself. */
        struct subtree *anchored = ARENA_NEW(in->reader->arena, struct subtree, 1);
        *anchored = *ret;
        map_put_text(&in->anchors, anchor, anchored);
    }
    return advance(in);
}

static struct error *read_stream(struct yaml_reader *in, struct source_documents *out)
{
    while (in->event.type != YAML_STREAM_END_EVENT) {
        bool starts_document = in->event.type == YAML_DOCUMENT_START_EVENT;
        TRY(advance(in));
        if (starts_document) {
            struct subtree document = {0};
            TRY(read_node(in, 0, &document));
            VECTOR_PUSH(out, document.node);
            map_done(&in->anchors);
        }
    }
    return NULL;
}

struct error *read_yaml(struct reader *reader, struct slice text, struct source_documents *out)
{
    if (text.len == 0)
        return NULL;
    struct yaml_reader in = {.reader = reader, .text = text};
    if (!yaml_parser_initialize(&in.parser))
        abort(); /* Out of memory. */
    yaml_parser_set_input_string(&in.parser, text.data, text.len);
    struct error *error = read_stream(&in, out);
    yaml_event_delete(&in.event);
    yaml_parser_delete(&in.parser);
    map_done(&in.anchors);
    return error;
}
