#include "kube/api/access/kubeconfig.h"

#include "base/file.h"
#include "kube/api/access/entries.h"

#define MAX_KUBECONFIG_BYTES (32 * MIB) /* Some 5,000 clusters with their certificates. */

enum { MAX_NAMES_SHOWN = 10 };

struct config_files VECTOR_BODY(struct config_value); /* The root of each. */

/* Finds the `key` of the item of parent's list "<key>s" that has this name. */
static struct error *find_named(struct config_value parent, const char *key, const char *name, struct config_value *ret)
{
    static const struct source_node empty = {.type = SOURCE_MAP};
    AUTO_FREE char *list_key = xasprintf("%ss", key);
    struct config_value list;
    *ret = (struct config_value){0};
    TRY(config_read_typed(parent, list_key, SOURCE_LIST, &list));
    for (size_t i = 0; i < config_count(list); i++) {
        struct config_value item = config_item(list, i), item_name;
        TRY(config_read_typed(item, "name", SOURCE_STRING, &item_name));
        if (!text_equal(source_text(item_name.node), name))
            continue;
        if (ret->node)
            return source_error(item.file, item.node->line, "there is already a %s named \"%s\"", key, name);
        TRY(config_read_typed(item, key, SOURCE_MAP, ret));
        if (!ret->node && !text_equal(key, "user"))
            return config_refuse(item, key, "is required");
        ret->node = ret->node ? ret->node : &empty;
    }
    return NULL;
}

static struct error *parse(struct arena *arena, const char *path, struct slice text, struct config_files *out)
{
    AUTO_VECTOR struct source_documents documents = {0};
    TRY(source_read(arena, path, text, &documents));
    struct config_value root = {path, NULL};
    VECTOR_FOR_EACH (document, &documents) {
        if ((*document)->type == SOURCE_NULL)
            continue;
        if (root.node) /* kubectl reads only the first, to the surprise of whoever joined two files. */
            return source_error(path, (*document)->line, "a second document; list several files in KUBECONFIG");
        root.node = *document;
        if (root.node->type != SOURCE_MAP)
            return source_error(path, root.node->line, "this is not a kubeconfig");
        if (!text_equal(text_or(source_text(config_at(root, "kind").node), "Config"), "Config"))
            return config_refuse(root, "kind", "must be Config in a kubeconfig");
        VECTOR_PUSH(out, root);
    }
    return NULL;
}

static struct error *load(struct arena *arena, const char *path, struct config_files *out)
{
    AUTO_SECRET_BUFFER struct buffer text = {0};
    AUTO_ERROR struct error *unreadable = file_read(path, MAX_KUBECONFIG_BYTES, &text);
    if (unreadable)
        return error_new(EINVAL, "read the kubeconfig: %s", unreadable->text);
    return parse(arena, path, buffer_slice(&text), out);
}

static struct error *find_entry(const struct config_files *files, const char *key, const char *name,
                                struct config_value *ret)
{
    *ret = (struct config_value){0};
    for (size_t i = 0; i < files->len && !ret->node; i++)
        TRY(find_named(files->items[i], key, name, ret));
    return NULL;
}

/* Appends `lead` and the names in the files' lists "<key>s", if there are any. */
static void add_names(struct buffer *out, const char *lead, const struct config_files *files, const char *key)
{
    AUTO_FREE char *list_key = xasprintf("%ss", key);
    size_t count = 0;
    VECTOR_FOR_EACH (file, files) {
        struct config_value list = config_at(*file, list_key);
        for (size_t i = 0; list.node && list.node->type == SOURCE_LIST && i < config_count(list); i++) {
            const char *name = source_text(config_at(config_item(list, i), "name").node);
            if (!*name || ++count > MAX_NAMES_SHOWN)
                continue;
            buffer_add_text(out, count > 1 ? ", " : lead);
            text_add_quoted(out, slice_of_text(name));
        }
    }
    if (count > MAX_NAMES_SHOWN)
        buffer_printf(out, " and %zu more", count - MAX_NAMES_SHOWN);
}

static struct error *no_such_context(const struct text_list *paths, const struct config_files *files, const char *name)
{
    AUTO_BUFFER struct buffer text = {0};
    VECTOR_FOR_EACH (path, paths)
        buffer_printf(&text, "%s%s", text.len ? ", " : "", *path);
    buffer_add_text(&text, name ? ": there is no context " : ": there is no current-context");
    if (name)
        text_add_quoted(&text, slice_of_text(name));
    add_names(&text, "; --context takes ", files, "context");
    return error_new(EINVAL, "%s", buffer_text(&text));
}

/* Finds the cluster or the user that a context names, if it names one. */
static struct error *follow(const struct config_files *files, struct config_value context, const char *key,
                            struct config_value *ret)
{
    struct config_value reference;
    TRY(config_read_typed(context, key, SOURCE_STRING, &reference));
    const char *name = source_text(reference.node);
    *ret = (struct config_value){0};
    if (!*name)
        return NULL;
    TRY(find_entry(files, key, name, ret));
    if (ret->node)
        return NULL;
    AUTO_BUFFER struct buffer others = {0};
    add_names(&others, ", only ", files, key);
    return config_blame(context, key, error_new(EINVAL, "there is none named \"%s\"%s", name, buffer_text(&others)));
}

enum author { AUTHOR_IS_USER, AUTHOR_IS_STRANGER };

static struct error *read_context(const struct config_files *files, struct config_value context, enum author author,
                                  struct api_access *out)
{
    struct config_value cluster, user;
    TRY(follow(files, context, "cluster", &cluster));
    TRY(follow(files, context, "user", &user));
    if (!cluster.node)
        return config_refuse(context, "cluster", "is required");
    if (author == AUTHOR_IS_STRANGER)
        TRY(kubeconfig_refuse_local_means(cluster, user));
    TRY(kubeconfig_read_cluster(cluster, out));
    return user.node ? kubeconfig_read_user(user, cluster, out) : NULL;
}

struct error *kubeconfig_read(const struct text_list *paths, const char *context_name, struct api_access *out)
{
    __attribute__((cleanup(arena_wipe))) struct arena arena = {0};
    AUTO_VECTOR struct config_files files = {0};
    VECTOR_FOR_EACH (path, paths)
        TRY(load(&arena, *path, &files));
    context_name = text_or(context_name, NULL);
    for (size_t i = 0; i < files.len && !context_name; i++)
        TRY(config_read_text(&arena, files.items[i], "current-context", &context_name));

    struct config_value context = {0};
    if (context_name)
        TRY(find_entry(&files, "context", context_name, &context));
    if (!context.node)
        return no_such_context(paths, &files, context_name);
    AUTO_BUFFER struct buffer quoted = {0};
    text_add_quoted(&quoted, slice_of_text(context_name));
    out->origin = arena_printf(&out->arena, "context %s of %s", buffer_text(&quoted), context.file);
    return read_context(&files, context, AUTHOR_IS_USER, out);
}

struct error *kubeconfig_read_untrusted(const char *name, struct slice text, struct api_access *out)
{
    __attribute__((cleanup(arena_wipe))) struct arena arena = {0};
    AUTO_VECTOR struct config_files files = {0};
    TRY(parse(&arena, name, text, &files));
    if (files.len == 0)
        return error_new(EINVAL, "%s: is empty", name);
    const char *context_name;
    struct config_value context = {0};
    TRY(config_read_text(&arena, files.items[0], "current-context", &context_name));
    if (context_name)
        TRY(find_entry(&files, "context", context_name, &context));
    if (!context.node)
        return config_refuse(files.items[0], "current-context", "must name one of the contexts");
    out->origin = "the kubeconfig of a Secret";
    return read_context(&files, context, AUTHOR_IS_STRANGER, out);
}
