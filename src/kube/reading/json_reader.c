/* jansson does not say where a value was, so this walks the brackets and leaves escapes and numbers to it. */
#include "base/text.h"
#include "kube/reading/reader.h"

struct json_reader {
    struct reader *reader;
    struct slice rest;
    size_t line;
};

static struct error *read_value(struct json_reader *in, size_t depth, const struct source_node **ret);

static void skip_space(struct json_reader *in)
{
    struct slice ahead = in->rest;
    for (uint8_t byte; slice_take_u8(&ahead, &byte) && strchr(" \t\r\n", byte); in->rest = ahead)
        in->line += byte == '\n';
}

static bool take_mark(struct json_reader *in, const char *mark)
{
    skip_space(in);
    return slice_take_prefix(&in->rest, mark);
}

static struct error *expected(const struct json_reader *in, const char *what)
{
    return source_error(in->reader->file, in->line, "not valid JSON: expected %s%s", what,
                        in->rest.len == 0 ? ", but the file ends" : "");
}

/* Takes a string with its quotes, or a bare word. *ret_simple says that it is a string with nothing to decode. */
static struct slice take_token(struct slice *in, bool *ret_simple)
{
    struct slice ahead = *in;
    bool quoted = slice_take_prefix(&ahead, "\""), simple = true;
    *ret_simple = false;
    uint8_t byte;
    for (struct slice next = ahead; slice_take_u8(&next, &byte); ahead = next) {
        if (quoted && byte == '"') {
            ahead = next;
            *ret_simple = simple;
            break;
        }
        if (quoted ? byte == '\n' : strchr(" \t\r\n,:[]{}\"", byte) != NULL)
            break;
        simple = simple && byte != '\\' && byte >= ' ';
        if (byte == '\\')
            slice_skip(&next, 1);
    }
    return slice_take_at_most(in, in->len - ahead.len);
}

static struct error *read_scalar(struct json_reader *in, struct source_node *node)
{
    bool simple;
    struct slice token = take_token(&in->rest, &simple);
    if (simple && slice_take_prefix(&token, "\"") && slice_take_suffix(&token, "\""))
        return reader_set_text(in->reader, node, token);
    AUTO_JSON json_t *value =
        token.len > 0 ? json_loadb((const char *)token.data, token.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
    if (!value)
        return expected(in, slice_starts_with(token, "\"") ? "a closed string with valid escapes" : "a value");
    if (json_is_string(value))
        return reader_set_text(in->reader, node, slice_of(json_string_value(value), json_string_length(value)));
    if (json_is_real(value))
        source_set_number(node, json_real_value(value));
    else if (json_is_integer(value))
        *node = (struct source_node){SOURCE_INTEGER, node->line, .integer = json_integer_value(value)};
    else if (json_is_boolean(value))
        *node = (struct source_node){SOURCE_BOOLEAN, node->line, .boolean = json_is_true(value)};
    return NULL;
}

static struct error *read_key(struct json_reader *in, const char **ret)
{
    if (!slice_starts_with(in->rest, "\""))
        return expected(in, "a key in double quotes");
    struct source_node key = {.line = (uint32_t)in->line};
    TRY(read_scalar(in, &key));
    *ret = key.text;
    return take_mark(in, ":") ? NULL : expected(in, "':'");
}

static struct error *read_members(struct json_reader *in, size_t depth, enum source_type type, struct source_node *node)
{
    const char *end = type == SOURCE_MAP ? "}" : "]";
    AUTO_VECTOR struct source_members members = {0};
    while (!take_mark(in, end)) {
        if (members.len > 0 && !take_mark(in, ","))
            return expected(in, type == SOURCE_MAP ? "',' or '}'" : "',' or ']'");
        skip_space(in);
        struct source_member member = {.line = (uint32_t)in->line};
        if (type == SOURCE_MAP)
            TRY(read_key(in, &member.key));
        TRY(read_value(in, depth + 1, &member.value));
        VECTOR_PUSH(&members, member);
    }
    node->type = type;
    reader_set_members(in->reader, node, &members);
    return NULL;
}

static struct error *read_value(struct json_reader *in, size_t depth, const struct source_node **ret)
{
    skip_space(in);
    struct source_node *node = NULL;
    TRY(reader_new_node(in->reader, in->line, depth, &node));
    *ret = node;
    if (take_mark(in, "{"))
        return read_members(in, depth, SOURCE_MAP, node);
    if (take_mark(in, "["))
        return read_members(in, depth, SOURCE_LIST, node);
    return read_scalar(in, node);
}

struct error *read_json(struct reader *reader, struct slice text, struct source_documents *out)
{
    struct json_reader in = {reader, text, 1};
    for (skip_space(&in); in.rest.len > 0; skip_space(&in)) {
        const struct source_node *document = NULL;
        TRY(read_value(&in, 0, &document));
        VECTOR_PUSH(out, document);
    }
    return NULL;
}
