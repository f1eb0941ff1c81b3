#include "kube/api/access/kubeconfig.h"

#include "base/base64.h"
#include "base/file.h"
#include "kube/reading/source.h"
#include "net/x509.h"

#define MAX_KUBECONFIG_BYTES (32 * MIB) /* Some 5,000 clusters with their certificates. */
#define EXEC_GROUP "client.authentication.k8s.io"

enum { MAX_NAMES_SHOWN = 10 };

/* A value, and the file that it is in. */
struct place {
    const char *file;
    const struct source_node *node;
};

struct places VECTOR_BODY(struct place);

static struct place place_at(struct place parent, const char *key)
{
    const struct source_node *node = source_get(parent.node, key);
    return (struct place){parent.file, node && node->type != SOURCE_NULL ? node : NULL};
}

static struct place item_at(struct place list, size_t index)
{
    return (struct place){list.file, list.node->members[index].value};
}

static size_t count_of(struct place list)
{
    return list.node ? list.node->count : 0;
}

/* Puts the place of `key` before `cause`, which may be NULL. */
static struct error *blame(struct place parent, const char *key, struct error *cause)
{
    AUTO_ERROR struct error *error = cause;
    if (!error)
        return NULL;
    const struct source_member *member = source_find(parent.node, key);
    size_t line = member ? member->line : parent.node ? parent.node->line : 1;
    return source_error(parent.file, line, "%s: %s", key, error->text);
}

static struct error *refuse(struct place parent, const char *key, const char *cause)
{
    return blame(parent, key, error_new(EINVAL, "%s", cause));
}

/* An absent value has no node. */
static struct error *read_typed(struct place parent, const char *key, enum source_type type, struct place *ret)
{
    static const char *const wanted[] = {[SOURCE_BOOLEAN] = "must be true or false",
                                         [SOURCE_STRING] = "must be a string; put it in quotes",
                                         [SOURCE_LIST] = "must be a list",
                                         [SOURCE_MAP] = "must be a map"};
    *ret = place_at(parent, key);
    return ret->node && ret->node->type != type ? refuse(parent, key, wanted[type]) : NULL;
}

static struct error *read_flag(struct place parent, const char *key, bool *ret)
{
    struct place value;
    TRY(read_typed(parent, key, SOURCE_BOOLEAN, &value));
    *ret = value.node && value.node->boolean;
    return NULL;
}

/* An empty string gives NULL, as an absent one does. */
static struct error *read_text(struct arena *arena, struct place parent, const char *key, const char **ret)
{
    struct place value;
    TRY(read_typed(parent, key, SOURCE_STRING, &value));
    const char *text = source_text(value.node);
    *ret = *text ? arena_dup(arena, slice_of_text(text)) : NULL;
    return NULL;
}

static struct error *read_texts(struct place parent, const char *key, struct text_list *out)
{
    struct place list;
    TRY(read_typed(parent, key, SOURCE_LIST, &list));
    for (size_t i = 0; i < count_of(list); i++) {
        const struct source_node *item = item_at(list, i).node;
        if (item->type != SOURCE_STRING)
            return source_error(list.file, item->line, "%s: each item must be a string; put it in quotes", key);
        text_list_add(out, slice_of_text(item->text));
    }
    return NULL;
}

/* A relative path starts from the file that names it. */
static const char *resolve_path(struct arena *arena, const char *file, const char *path)
{
    const char *last_slash = strrchr(file, '/');
    if (!path || path[0] == '/' || !last_slash)
        return path;
    return arena_printf(arena, "%.*s/%s", (int)(last_slash - file), file, path);
}

/* `key` names a file, and "<key>-data" holds the same in base64. */
static struct error *read_pem(struct arena *arena, struct place parent, const char *key, struct file_or_text *ret)
{
    AUTO_FREE char *data_key = xasprintf("%s-data", key);
    struct place data;
    TRY(read_text(arena, parent, key, &ret->file));
    TRY(read_typed(parent, data_key, SOURCE_STRING, &data));
    ret->file = resolve_path(arena, parent.file, ret->file);
    struct slice encoded = slice_trim(slice_of_text(source_text(data.node)));
    if (encoded.len == 0)
        return NULL;
    if (ret->file)
        return blame(parent, data_key, error_new(EINVAL, "cannot be used together with %s", key));
    AUTO_SECRET_BUFFER struct buffer pem = {0};
    if (!base64_decode(encoded, &pem) || !strstr(buffer_text(&pem), "-----BEGIN"))
        return refuse(parent, data_key, "must be a PEM file in base64");
    ret->text = arena_dup(arena, slice_of_text(buffer_text(&pem)));
    return NULL;
}

static struct error *read_cluster(struct place cluster, struct api_access *out)
{
    struct arena *arena = &out->arena;
    const char *server, *proxy;
    TRY(read_text(arena, cluster, "server", &server));
    if (!server)
        return refuse(cluster, "server", "is required");
    TRY(blame(cluster, "server", server_url_parse(arena, server, &out->server)));
    TRY(read_text(arena, cluster, "proxy-url", &proxy));
    if (proxy)
        TRY(blame(cluster, "proxy-url", proxy_url_parse(arena, proxy, &out->proxy)));
    TRY(read_text(arena, cluster, "tls-server-name", &out->expected_host));
    TRY(read_pem(arena, cluster, "certificate-authority", &out->roots));
    TRY(read_flag(cluster, "insecure-skip-tls-verify", &out->trusts_anyone));
    if (out->trusts_anyone && (out->roots.file || out->roots.text))
        return refuse(cluster, "insecure-skip-tls-verify", "cannot be used together with a certificate authority");
    AUTO(x509_list_free) x509_list *roots = NULL;
    if (out->roots.text)
        TRY(blame(cluster, "certificate-authority-data", x509_list_parse(slice_of_text(out->roots.text), &roots)));
    return NULL;
}

/* Finds the `key` of the item of parent's list "<key>s" that has this name. */
static struct error *find_named(struct place parent, const char *key, const char *name, struct place *ret)
{
    static const struct source_node empty = {.type = SOURCE_MAP};
    AUTO_FREE char *list_key = xasprintf("%ss", key);
    struct place list;
    *ret = (struct place){0};
    TRY(read_typed(parent, list_key, SOURCE_LIST, &list));
    for (size_t i = 0; i < count_of(list); i++) {
        struct place item = item_at(list, i), item_name;
        TRY(read_typed(item, "name", SOURCE_STRING, &item_name));
        if (!text_equal(source_text(item_name.node), name))
            continue;
        if (ret->node)
            return source_error(item.file, item.node->line, "there is already a %s named \"%s\"", key, name);
        TRY(read_typed(item, key, SOURCE_MAP, ret));
        if (!ret->node && !text_equal(key, "user"))
            return refuse(item, key, "is required");
        ret->node = ret->node ? ret->node : &empty;
    }
    return NULL;
}

static struct error *describe_cluster(struct place cluster, struct api_access *out)
{
    static const char *const told[] = {
        "server",    "tls-server-name",    "insecure-skip-tls-verify", "certificate-authority-data",
        "proxy-url", "disable-compression"};
    AUTO_JSON json_t *whole = NULL;
    TRY(source_to_json(cluster.file, cluster.node, &whole));
    json_t *description = out->exec.cluster = json_object();
    for (size_t i = 0; i < ARRAY_LEN(told); i++)
        json_object_set(description, told[i], JSON_AT(whole, told[i]));
    const json_t *extensions = JSON_AT(whole, "extensions");
    for (size_t i = 0; i < json_array_size(extensions); i++) {
        if (text_equal(JSON_TEXT(json_array_get(extensions, i), "name"), EXEC_GROUP "/exec"))
            json_object_set(description, "config", JSON_AT(json_array_get(extensions, i), "extension"));
    }
    return NULL;
}

static struct error *read_exec_variables(struct place exec, struct text_list *out)
{
    struct place list, name, value;
    TRY(read_typed(exec, "env", SOURCE_LIST, &list));
    for (size_t i = 0; i < count_of(list); i++) {
        TRY(read_typed(item_at(list, i), "name", SOURCE_STRING, &name));
        TRY(read_typed(item_at(list, i), "value", SOURCE_STRING, &value));
        if (!*source_text(name.node))
            return refuse(item_at(list, i), "name", "is required");
        VECTOR_PUSH(out, xasprintf("%s=%s", source_text(name.node), source_text(value.node)));
    }
    return NULL;
}

static struct error *read_exec(struct place exec, struct place cluster, struct api_access *out)
{
    struct arena *arena = &out->arena;
    struct exec_config *config = &out->exec;
    const char *command, *mode;
    TRY(read_text(arena, exec, "command", &command));
    if (!command)
        return refuse(exec, "command", "is required");
    command = strchr(command, '/') ? resolve_path(arena, exec.file, command) : command;
    text_list_add(&config->arguments, slice_of_text(command));
    TRY(read_texts(exec, "args", &config->arguments));
    TRY(read_exec_variables(exec, &config->variables));
    TRY(read_text(arena, exec, "installHint", &config->install_hint));
    TRY(read_text(arena, exec, "apiVersion", &config->api_version));
    if (!text_equal(config->api_version, EXEC_GROUP "/v1") && !text_equal(config->api_version, EXEC_GROUP "/v1beta1"))
        return refuse(exec, "apiVersion", "must be " EXEC_GROUP "/v1 or " EXEC_GROUP "/v1beta1");
    TRY(read_text(arena, exec, "interactiveMode", &mode));
    if (text_equal(mode, "Never"))
        config->terminal = EXEC_TERMINAL_NEVER;
    else if (text_equal(mode, "Always"))
        config->terminal = EXEC_TERMINAL_ALWAYS;
    else if (mode && !text_equal(mode, "IfAvailable"))
        return refuse(exec, "interactiveMode", "must be Never, IfAvailable or Always");
    bool wants_cluster;
    TRY(read_flag(exec, "provideClusterInfo", &wants_cluster));
    return wants_cluster ? describe_cluster(cluster, out) : NULL;
}

static struct error *add_header(struct place user, const char *key, struct http2_header header, struct api_access *out)
{
    if (!header.value)
        return NULL;
    TRY(blame(user, key, http2_header_check(&header)));
    VECTOR_PUSH(&out->headers, header);
    return NULL;
}

static struct error *add_headers(struct place parent, const char *key, const char *name, struct api_access *out)
{
    AUTO_TEXT_LIST struct text_list values = {0};
    TRY(read_texts(parent, key, &values));
    VECTOR_FOR_EACH (value, &values)
        TRY(add_header(parent, key, (struct http2_header){name, arena_dup(&out->arena, slice_of_text(*value))}, out));
    return NULL;
}

static struct error *read_impersonation(struct place user, struct api_access *out)
{
    const char *name, *uid;
    TRY(read_text(&out->arena, user, "as", &name));
    TRY(read_text(&out->arena, user, "as-uid", &uid));
    TRY(add_header(user, "as", (struct http2_header){"impersonate-user", name}, out));
    TRY(add_header(user, "as-uid", (struct http2_header){"impersonate-uid", uid}, out));
    TRY(add_headers(user, "as-groups", "impersonate-group", out));
    struct place extra;
    TRY(read_typed(user, "as-user-extra", SOURCE_MAP, &extra));
    for (size_t i = 0; i < count_of(extra); i++) {
        AUTO_BUFFER struct buffer header = {0};
        buffer_add_text(&header, "impersonate-extra-");
        url_add_escaped(&header, extra.node->members[i].key);
        TRY(add_headers(extra, extra.node->members[i].key, arena_dup(&out->arena, buffer_slice(&header)), out));
    }
    return NULL;
}

static struct error *read_token_or_password(struct place user, struct api_access *out)
{
    struct arena *arena = &out->arena;
    TRY(read_text(arena, user, "token", &out->token.text));
    TRY(read_text(arena, user, "tokenFile", &out->token.file));
    out->token.file = resolve_path(arena, user.file, out->token.file);

    struct place provider = place_at(user, "auth-provider");
    if (provider.node && !out->token.text && !out->token.file) {
        if (text_equal(source_text(place_at(provider, "name").node), "oidc"))
            TRY(read_text(arena, place_at(provider, "config"), "id-token", &out->token.text));
        if (!out->token.text)
            return refuse(user, "auth-provider", "only oidc with an id-token is supported; use an exec plugin");
    }

    const char *name, *password;
    TRY(read_text(arena, user, "username", &name));
    TRY(read_text(arena, user, "password", &password));
    if (!name)
        return NULL;
    if (out->token.text || out->token.file || place_at(user, "exec").node)
        return refuse(user, "username", "cannot be used together with a token or an exec plugin");
    const char *pair = arena_printf(arena, "%s:%s", name, text_or(password, ""));
    return add_header(user, "username",
                      (struct http2_header){"authorization", basic_authorization(arena, slice_of_text(pair))}, out);
}

static struct error *read_user(struct place user, struct place cluster, struct api_access *out)
{
    TRY(read_token_or_password(user, out));
    TRY(read_impersonation(user, out));
    TRY(read_pem(&out->arena, user, "client-certificate", &out->certificate));
    TRY(read_pem(&out->arena, user, "client-key", &out->key));
    bool has_certificate = out->certificate.file || out->certificate.text;
    if (has_certificate && !out->key.file && !out->key.text)
        return refuse(user, "client-key", "is required with a client certificate");
    struct place exec;
    TRY(read_typed(user, "exec", SOURCE_MAP, &exec));
    /* As in kubectl, credentials that are given outright make the plugin needless. */
    bool needs_plugin = exec.node && !has_certificate && !out->token.text && !out->token.file;
    return needs_plugin ? read_exec(exec, cluster, out) : NULL;
}

static struct error *parse(struct arena *arena, const char *path, struct slice text, struct places *out)
{
    AUTO_VECTOR struct source_documents documents = {0};
    TRY(source_read(arena, path, text, &documents));
    struct place root = {path, NULL};
    VECTOR_FOR_EACH (document, &documents) {
        if ((*document)->type == SOURCE_NULL)
            continue;
        if (root.node) /* kubectl reads only the first, to the surprise of whoever joined two files. */
            return source_error(path, (*document)->line, "a second document; list several files in KUBECONFIG");
        root.node = *document;
        if (root.node->type != SOURCE_MAP)
            return source_error(path, root.node->line, "this is not a kubeconfig");
        if (!text_equal(text_or(source_text(place_at(root, "kind").node), "Config"), "Config"))
            return refuse(root, "kind", "must be Config in a kubeconfig");
        VECTOR_PUSH(out, root);
    }
    return NULL;
}

static struct error *load(struct arena *arena, const char *path, struct places *out)
{
    AUTO_SECRET_BUFFER struct buffer text = {0};
    AUTO_ERROR struct error *unreadable = file_read(path, MAX_KUBECONFIG_BYTES, &text);
    if (unreadable)
        return error_new(EINVAL, "read the kubeconfig: %s", unreadable->text);
    return parse(arena, path, buffer_slice(&text), out);
}

static struct error *find_entry(const struct places *files, const char *key, const char *name, struct place *ret)
{
    *ret = (struct place){0};
    for (size_t i = 0; i < files->len && !ret->node; i++)
        TRY(find_named(files->items[i], key, name, ret));
    return NULL;
}

/* Appends `lead` and the names in the files' lists "<key>s", if there are any. */
static void add_names(struct buffer *out, const char *lead, const struct places *files, const char *key)
{
    AUTO_FREE char *list_key = xasprintf("%ss", key);
    size_t count = 0;
    VECTOR_FOR_EACH (file, files) {
        struct place list = place_at(*file, list_key);
        for (size_t i = 0; list.node && list.node->type == SOURCE_LIST && i < count_of(list); i++) {
            const char *name = source_text(place_at(item_at(list, i), "name").node);
            if (!*name || ++count > MAX_NAMES_SHOWN)
                continue;
            buffer_add_text(out, count > 1 ? ", " : lead);
            text_add_quoted(out, slice_of_text(name));
        }
    }
    if (count > MAX_NAMES_SHOWN)
        buffer_printf(out, " and %zu more", count - MAX_NAMES_SHOWN);
}

static struct error *no_such_context(const struct text_list *paths, const struct places *files, const char *name)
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
static struct error *follow(const struct places *files, struct place context, const char *key, struct place *ret)
{
    struct place reference;
    TRY(read_typed(context, key, SOURCE_STRING, &reference));
    const char *name = source_text(reference.node);
    *ret = (struct place){0};
    if (!*name)
        return NULL;
    TRY(find_entry(files, key, name, ret));
    if (ret->node)
        return NULL;
    AUTO_BUFFER struct buffer others = {0};
    add_names(&others, ", only ", files, key);
    return blame(context, key, error_new(EINVAL, "there is none named \"%s\"%s", name, buffer_text(&others)));
}

struct error *kubeconfig_read(const struct text_list *paths, const char *context_name, struct api_access *out)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_VECTOR struct places files = {0};
    VECTOR_FOR_EACH (path, paths)
        TRY(load(&arena, *path, &files));
    context_name = text_or(context_name, NULL);
    for (size_t i = 0; i < files.len && !context_name; i++)
        TRY(read_text(&arena, files.items[i], "current-context", &context_name));

    struct place context = {0}, cluster, user;
    if (context_name)
        TRY(find_entry(&files, "context", context_name, &context));
    if (!context.node)
        return no_such_context(paths, &files, context_name);
    AUTO_BUFFER struct buffer quoted = {0};
    text_add_quoted(&quoted, slice_of_text(context_name));
    out->origin = arena_printf(&out->arena, "context %s of %s", buffer_text(&quoted), context.file);

    TRY(follow(&files, context, "cluster", &cluster));
    TRY(follow(&files, context, "user", &user));
    if (!cluster.node)
        return refuse(context, "cluster", "is required");
    TRY(read_cluster(cluster, out));
    return user.node ? read_user(user, cluster, out) : NULL;
}

static bool is_given(struct place parent, const char *key)
{
    const struct source_node *node = place_at(parent, key).node;
    return node && (node->type != SOURCE_STRING || *node->text);
}

/* Also what other credentials would make needless: whoever wrote it expects it to be used. */
static struct error *refuse_local_means(struct place cluster, struct place user)
{
    static const char *const files[] = {"tokenFile", "client-certificate", "client-key"};
    static const char no_file[] = "must not name a file here; give its content instead";
    if (is_given(cluster, "certificate-authority"))
        return refuse(cluster, "certificate-authority", no_file);
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        if (is_given(user, files[i]))
            return refuse(user, files[i], no_file);
    }
    if (is_given(user, "exec"))
        return refuse(user, "exec", "must not run a program here; give a token instead");
    struct place provider = place_at(user, "auth-provider");
    if (provider.node && !text_equal(source_text(place_at(provider, "name").node), "oidc"))
        return refuse(user, "auth-provider", "must be oidc here; give a token instead");
    return NULL;
}

struct error *kubeconfig_read_untrusted(const char *name, struct slice text, struct api_access *out)
{
    __attribute__((cleanup(arena_wipe))) struct arena arena = {0};
    AUTO_VECTOR struct places files = {0};
    TRY(parse(&arena, name, text, &files));
    if (files.len == 0)
        return error_new(EINVAL, "%s: is empty", name);
    const char *context_name;
    struct place context = {0}, cluster, user;
    TRY(read_text(&arena, files.items[0], "current-context", &context_name));
    if (context_name)
        TRY(find_entry(&files, "context", context_name, &context));
    if (!context.node)
        return refuse(files.items[0], "current-context", "must name one of the contexts");
    TRY(follow(&files, context, "cluster", &cluster));
    TRY(follow(&files, context, "user", &user));
    if (!cluster.node)
        return refuse(context, "cluster", "is required");
    TRY(refuse_local_means(cluster, user));
    out->origin = "the kubeconfig of a Secret";
    TRY(read_cluster(cluster, out));
    return user.node ? read_user(user, cluster, out) : NULL;
}
