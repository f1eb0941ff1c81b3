#include "kube/api/access/config_value.h"

#include "base/base64.h"

struct config_value config_at(struct config_value parent, const char *key)
{
    const struct source_node *node = source_get(parent.node, key);
    return (struct config_value){parent.file, node && node->type != SOURCE_NULL ? node : NULL};
}

struct config_value config_item(struct config_value list, size_t index)
{
    return (struct config_value){list.file, list.node->members[index].value};
}

size_t config_count(struct config_value list)
{
    return list.node ? list.node->count : 0;
}

struct error *config_blame(struct config_value parent, const char *key, struct error *cause)
{
    AUTO_ERROR struct error *error = cause;
    if (!error)
        return NULL;
    const struct source_member *member = source_find(parent.node, key);
    size_t line = member ? member->line : parent.node ? parent.node->line : 1;
    return source_error(parent.file, line, "%s: %s", key, error->text);
}

struct error *config_refuse(struct config_value parent, const char *key, const char *cause)
{
    return config_blame(parent, key, error_new(EINVAL, "%s", cause));
}

struct error *config_read_typed(struct config_value parent, const char *key, enum source_type type,
                                struct config_value *ret)
{
    static const char *const wanted[] = {[SOURCE_BOOLEAN] = "must be true or false",
                                         [SOURCE_STRING] = "must be a string; put it in quotes",
                                         [SOURCE_LIST] = "must be a list",
                                         [SOURCE_MAP] = "must be a map"};
    *ret = config_at(parent, key);
    return ret->node && ret->node->type != type ? config_refuse(parent, key, wanted[type]) : NULL;
}

struct error *config_read_flag(struct config_value parent, const char *key, bool *ret)
{
    struct config_value value;
    TRY(config_read_typed(parent, key, SOURCE_BOOLEAN, &value));
    *ret = value.node && value.node->boolean;
    return NULL;
}

struct error *config_read_text(struct arena *arena, struct config_value parent, const char *key, const char **ret)
{
    struct config_value value;
    TRY(config_read_typed(parent, key, SOURCE_STRING, &value));
    const char *text = source_text(value.node);
    *ret = *text ? arena_dup(arena, slice_of_text(text)) : NULL;
    return NULL;
}

struct error *config_read_texts(struct config_value parent, const char *key, struct text_list *out)
{
    struct config_value list;
    TRY(config_read_typed(parent, key, SOURCE_LIST, &list));
    for (size_t i = 0; i < config_count(list); i++) {
        const struct source_node *item = config_item(list, i).node;
        if (item->type != SOURCE_STRING)
            return source_error(list.file, item->line, "%s: each item must be a string; put it in quotes", key);
        text_list_add(out, slice_of_text(item->text));
    }
    return NULL;
}

const char *config_resolve_path(struct arena *arena, const char *file, const char *path)
{
    const char *last_slash = strrchr(file, '/');
    if (!path || path[0] == '/' || !last_slash)
        return path;
    return arena_printf(arena, "%.*s/%s", (int)(last_slash - file), file, path);
}

struct error *config_read_pem(struct arena *arena, struct config_value parent, const char *key,
                              struct file_or_text *ret)
{
    AUTO_FREE char *data_key = xasprintf("%s-data", key);
    struct config_value data;
    TRY(config_read_text(arena, parent, key, &ret->file));
    TRY(config_read_typed(parent, data_key, SOURCE_STRING, &data));
    ret->file = config_resolve_path(arena, parent.file, ret->file);
    struct slice encoded = slice_trim(slice_of_text(source_text(data.node)));
    if (encoded.len == 0)
        return NULL;
    if (ret->file)
        return config_blame(parent, data_key, error_new(EINVAL, "cannot be used together with %s", key));
    AUTO_SECRET_BUFFER struct buffer pem = {0};
    if (!base64_decode(encoded, &pem) || !strstr(buffer_text(&pem), "-----BEGIN"))
        return config_refuse(parent, data_key, "must be a PEM file in base64");
    ret->text = arena_dup(arena, slice_of_text(buffer_text(&pem)));
    return NULL;
}
