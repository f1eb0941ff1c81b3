#include "kube/api/splitter.h"

enum {
    /* How many brackets are open within each. */
    OBJECT_DEPTH = 1,
    EVENT_OBJECT_DEPTH = 2,
    ITEMS_DEPTH = 2,
    ITEM_DEPTH = 3,
    KEPT_CAPACITY = 64 * KIB,
};

static size_t metadata_depth(enum body_shape shape)
{
    static const size_t object_depths[] = {
        [BODY_OBJECT] = OBJECT_DEPTH, [BODY_LIST] = ITEM_DEPTH, [BODY_EVENTS] = EVENT_OBJECT_DEPTH};
    return object_depths[shape] + 1;
}

static struct buffer *target(struct splitter *splitter)
{
    return splitter->in_items && splitter->depth >= ITEM_DEPTH ? &splitter->item : &splitter->outer;
}

/* Between items there are only commas. */
static struct error *keep(struct splitter *splitter, struct slice bytes)
{
    if (splitter->skipped_depth || splitter->depth == 0 || (splitter->in_items && splitter->depth == ITEMS_DEPTH))
        return NULL;
    if (target(splitter)->len + bytes.len > SPLITTER_MAX_OBJECT_BYTES)
        return error_new(EBADMSG, "an object is larger than %zu MiB", SPLITTER_MAX_OBJECT_BYTES / MIB);
    buffer_add(target(splitter), bytes);
    return NULL;
}

static bool take_last_token(struct slice *text, const char *token)
{
    *text = slice_trim(*text);
    return slice_take_suffix(text, token);
}

/* Whether the value that is about to open belongs to this key, which is given with its quotes. */
static bool follows_key(struct splitter *splitter, const char *quoted_key)
{
    struct slice text = buffer_slice(target(splitter));
    return take_last_token(&text, ":") && take_last_token(&text, quoted_key) &&
           (take_last_token(&text, ",") || take_last_token(&text, "{"));
}

static struct error *open_value(struct splitter *splitter, struct slice bracket)
{
    size_t depth = splitter->depth + 1, metadata = metadata_depth(splitter->shape);
    if (splitter->skipped_depth) {
        splitter->depth = depth;
        return NULL;
    }
    if (depth == metadata)
        splitter->in_metadata = follows_key(splitter, "\"metadata\"");
    bool skips = depth > SPLITTER_MAX_DEPTH ||
                 (depth == metadata + 1 && splitter->in_metadata && follows_key(splitter, "\"managedFields\""));
    bool opens_items = splitter->shape == BODY_LIST && depth == ITEMS_DEPTH && follows_key(splitter, "\"items\"");
    splitter->depth = depth;
    TRY(keep(splitter, bracket));
    splitter->skipped_depth = skips ? depth : 0;
    splitter->in_items |= opens_items;
    return NULL;
}

static void replace_nul_escapes(struct buffer *json)
{
    static const char nul[] = "\\u0000", replacement[] = "\\ufffd";
    if (!memmem(json->data, json->len, nul, strlen(nul)))
        return;
    AUTO_BUFFER struct buffer mended = {0};
    struct slice rest = buffer_slice(json);
    while (rest.len > 0) {
        if (slice_take_prefix(&rest, nul))
            buffer_add_text(&mended, replacement);
        else
            buffer_add(&mended, slice_take_at_most(&rest, slice_starts_with(rest, "\\") ? 2 : 1));
    }
    buffer_truncate(json, 0);
    buffer_add(json, buffer_slice(&mended));
}

static struct error *parse(enum body_shape shape, struct buffer *json, json_t **ret)
{
    replace_nul_escapes(json);
    json_error_t problem;
    json_t *value = json_loadb(buffer_text(json), json->len, 0, &problem);
    /* Go writes numbers of up to 1e21 as integers. */
    if (!value && json_error_code(&problem) == json_error_numeric_overflow)
        value = json_loadb(buffer_text(json), json->len, JSON_DECODE_INT_AS_REAL, &problem);
    if (json->capacity > KEPT_CAPACITY)
        buffer_done(json);
    buffer_truncate(json, 0);
    if (!value) /* The parser's own message could quote a Secret. */
        return error_new(EBADMSG, "the answer is not valid JSON");
    json_object_del(JSON_AT(shape == BODY_EVENTS ? JSON_AT(value, "object") : value, "metadata"), "managedFields");
    *ret = value;
    return NULL;
}

static struct error *close_value(struct splitter *splitter, struct slice bracket, struct piece *ret)
{
    if (splitter->skipped_depth == splitter->depth)
        splitter->skipped_depth = 0;
    if (splitter->depth == ITEMS_DEPTH)
        splitter->in_items = false;
    TRY(keep(splitter, bracket));
    struct buffer *text = target(splitter);
    splitter->depth--;
    ret->is_item = splitter->in_items && splitter->depth == ITEMS_DEPTH;
    return ret->is_item || splitter->depth == 0 ? parse(splitter->shape, text, &ret->value) : NULL;
}

/* Takes all that precedes the next bracket outside a string. */
static struct slice take_plain(struct splitter *splitter, struct slice *in)
{
    bool in_string = splitter->in_string, after_backslash = splitter->after_backslash;
    struct slice rest = *in;
    size_t len = 0;
    for (uint8_t byte; slice_take_u8(&rest, &byte); len++) {
        if (after_backslash)
            after_backslash = false;
        else if (byte == '"')
            in_string = !in_string;
        else if (in_string)
            after_backslash = byte == '\\';
        else if (byte == '{' || byte == '}' || byte == '[' || byte == ']')
            break;
    }
    splitter->in_string = in_string;
    splitter->after_backslash = after_backslash;
    return slice_take_at_most(in, len);
}

struct error *splitter_take(struct splitter *splitter, struct slice *in, struct piece *ret)
{
    *ret = (struct piece){0};
    while (in->len > 0 && !ret->value) {
        struct slice plain = take_plain(splitter, in), bracket = slice_take_at_most(in, 1);
        bool opens = slice_is(bracket, "{") || slice_is(bracket, "[");
        if (splitter->depth == 0 && (slice_trim(plain).len > 0 || (bracket.len > 0 && !slice_is(bracket, "{"))))
            return error_new(EBADMSG, "the answer is not a JSON object");
        TRY(keep(splitter, plain));
        if (bracket.len > 0)
            TRY(opens ? open_value(splitter, bracket) : close_value(splitter, bracket, ret));
    }
    return NULL;
}

bool splitter_is_between_values(const struct splitter *splitter)
{
    return splitter->depth == 0;
}

void splitter_done(struct splitter *splitter)
{
    buffer_done(&splitter->outer);
    buffer_done(&splitter->item);
    *splitter = (struct splitter){.shape = splitter->shape};
}
