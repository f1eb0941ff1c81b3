#include "kube/api/access/entries.h"

#include "net/x509.h"

#define EXEC_GROUP "client.authentication.k8s.io"

struct error *kubeconfig_read_cluster(struct config_value cluster, struct api_access *out)
{
    struct arena *arena = &out->arena;
    const char *server, *proxy;
    TRY(config_read_text(arena, cluster, "server", &server));
    if (!server)
        return config_refuse(cluster, "server", "is required");
    TRY(config_blame(cluster, "server", server_url_parse(arena, server, &out->server)));
    TRY(config_read_text(arena, cluster, "proxy-url", &proxy));
    if (proxy)
        TRY(config_blame(cluster, "proxy-url", proxy_url_parse(arena, proxy, &out->proxy)));
    TRY(config_read_text(arena, cluster, "tls-server-name", &out->expected_host));
    TRY(config_read_pem(arena, cluster, "certificate-authority", &out->roots));
    TRY(config_read_flag(cluster, "insecure-skip-tls-verify", &out->trusts_anyone));
    if (out->trusts_anyone && (out->roots.file || out->roots.text))
        return config_refuse(cluster, "insecure-skip-tls-verify",
                             "cannot be used together with a certificate authority");
    AUTO(x509_list_free) x509_list *roots = NULL;
    if (out->roots.text)
        TRY(config_blame(cluster, "certificate-authority-data",
                         x509_list_parse(slice_of_text(out->roots.text), &roots)));
    return NULL;
}

static struct error *describe_cluster(struct config_value cluster, struct api_access *out)
{
    static const char *const told[] = {
        "server",    "tls-server-name",    "insecure-skip-tls-verify", "certificate-authority-data",
        "proxy-url", "disable-compression"};
    AUTO_JSON json_t *whole = NULL;
    TRY(source_to_json(cluster.file, cluster.node, &whole));
    json_t *description = out->exec.cluster = json_object();
    for (size_t i = 0; i < ARRAY_LEN(told); i++)
        json_object_set(description, told[i], JSON_AT(whole, told[i]));
    json_object_set(description, "config",
                    JSON_AT(json_find_named(JSON_AT(whole, "extensions"), EXEC_GROUP "/exec"), "extension"));
    return NULL;
}

static struct error *read_exec_variables(struct config_value exec, struct text_list *out)
{
    struct config_value list, name, value;
    TRY(config_read_typed(exec, "env", SOURCE_LIST, &list));
    for (size_t i = 0; i < config_count(list); i++) {
        TRY(config_read_typed(config_item(list, i), "name", SOURCE_STRING, &name));
        TRY(config_read_typed(config_item(list, i), "value", SOURCE_STRING, &value));
        if (!*source_text(name.node))
            return config_refuse(config_item(list, i), "name", "is required");
        VECTOR_PUSH(out, xasprintf("%s=%s", source_text(name.node), source_text(value.node)));
    }
    return NULL;
}

static struct error *read_exec(struct config_value exec, struct config_value cluster, struct api_access *out)
{
    struct arena *arena = &out->arena;
    struct exec_config *config = &out->exec;
    const char *command, *mode;
    TRY(config_read_text(arena, exec, "command", &command));
    if (!command)
        return config_refuse(exec, "command", "is required");
    command = strchr(command, '/') ? config_resolve_path(arena, exec.file, command) : command;
    text_list_add(&config->arguments, slice_of_text(command));
    TRY(config_read_texts(exec, "args", &config->arguments));
    TRY(read_exec_variables(exec, &config->variables));
    TRY(config_read_text(arena, exec, "installHint", &config->install_hint));
    TRY(config_read_text(arena, exec, "apiVersion", &config->api_version));
    if (!text_equal(config->api_version, EXEC_GROUP "/v1") && !text_equal(config->api_version, EXEC_GROUP "/v1beta1"))
        return config_refuse(exec, "apiVersion", "must be " EXEC_GROUP "/v1 or " EXEC_GROUP "/v1beta1");
    TRY(config_read_text(arena, exec, "interactiveMode", &mode));
    if (text_equal(mode, "Never"))
        config->terminal = EXEC_TERMINAL_NEVER;
    else if (text_equal(mode, "Always"))
        config->terminal = EXEC_TERMINAL_ALWAYS;
    else if (mode && !text_equal(mode, "IfAvailable"))
        return config_refuse(exec, "interactiveMode", "must be Never, IfAvailable or Always");
    bool wants_cluster;
    TRY(config_read_flag(exec, "provideClusterInfo", &wants_cluster));
    return wants_cluster ? describe_cluster(cluster, out) : NULL;
}

static struct error *add_header(struct config_value user, const char *key, struct http2_header header,
                                struct api_access *out)
{
    if (!header.value)
        return NULL;
    TRY(config_blame(user, key, http2_header_check(&header)));
    VECTOR_PUSH(&out->headers, header);
    return NULL;
}

static struct error *add_headers(struct config_value parent, const char *key, const char *name, struct api_access *out)
{
    AUTO_TEXT_LIST struct text_list values = {0};
    TRY(config_read_texts(parent, key, &values));
    VECTOR_FOR_EACH (value, &values)
        TRY(add_header(parent, key, (struct http2_header){name, arena_dup(&out->arena, slice_of_text(*value))}, out));
    return NULL;
}

static struct error *read_impersonation(struct config_value user, struct api_access *out)
{
    const char *name, *uid;
    TRY(config_read_text(&out->arena, user, "as", &name));
    TRY(config_read_text(&out->arena, user, "as-uid", &uid));
    TRY(add_header(user, "as", (struct http2_header){"impersonate-user", name}, out));
    TRY(add_header(user, "as-uid", (struct http2_header){"impersonate-uid", uid}, out));
    TRY(add_headers(user, "as-groups", "impersonate-group", out));
    struct config_value extra;
    TRY(config_read_typed(user, "as-user-extra", SOURCE_MAP, &extra));
    for (size_t i = 0; i < config_count(extra); i++) {
        AUTO_BUFFER struct buffer header = {0};
        buffer_add_text(&header, "impersonate-extra-");
        url_add_escaped(&header, extra.node->members[i].key);
        TRY(add_headers(extra, extra.node->members[i].key, arena_dup(&out->arena, buffer_slice(&header)), out));
    }
    return NULL;
}

static struct error *read_token_or_password(struct config_value user, struct api_access *out)
{
    struct arena *arena = &out->arena;
    TRY(config_read_text(arena, user, "token", &out->token.text));
    TRY(config_read_text(arena, user, "tokenFile", &out->token.file));
    out->token.file = config_resolve_path(arena, user.file, out->token.file);

    struct config_value provider = config_at(user, "auth-provider");
    if (provider.node && !out->token.text && !out->token.file) {
        if (text_equal(source_text(config_at(provider, "name").node), "oidc"))
            TRY(config_read_text(arena, config_at(provider, "config"), "id-token", &out->token.text));
        if (!out->token.text)
            return config_refuse(user, "auth-provider", "only oidc with an id-token is supported; use an exec plugin");
    }

    const char *name, *password;
    TRY(config_read_text(arena, user, "username", &name));
    TRY(config_read_text(arena, user, "password", &password));
    if (!name)
        return NULL;
    if (out->token.text || out->token.file || config_at(user, "exec").node)
        return config_refuse(user, "username", "cannot be used together with a token or an exec plugin");
    const char *pair = arena_printf(arena, "%s:%s", name, text_or(password, ""));
    return add_header(user, "username",
                      (struct http2_header){"authorization", basic_authorization(arena, slice_of_text(pair))}, out);
}

struct error *kubeconfig_read_user(struct config_value user, struct config_value cluster, struct api_access *out)
{
    TRY(read_token_or_password(user, out));
    TRY(read_impersonation(user, out));
    TRY(config_read_pem(&out->arena, user, "client-certificate", &out->certificate));
    TRY(config_read_pem(&out->arena, user, "client-key", &out->key));
    bool has_certificate = out->certificate.file || out->certificate.text;
    if (has_certificate && !out->key.file && !out->key.text)
        return config_refuse(user, "client-key", "is required with a client certificate");
    struct config_value exec;
    TRY(config_read_typed(user, "exec", SOURCE_MAP, &exec));
    /* As in kubectl, credentials that are given outright make the plugin needless. */
    bool needs_plugin = exec.node && !has_certificate && !out->token.text && !out->token.file;
    return needs_plugin ? read_exec(exec, cluster, out) : NULL;
}

static bool is_given(struct config_value parent, const char *key)
{
    const struct source_node *node = config_at(parent, key).node;
    return node && (node->type != SOURCE_STRING || *node->text);
}

struct error *kubeconfig_refuse_local_means(struct config_value cluster, struct config_value user)
{
    static const char *const files[] = {"tokenFile", "client-certificate", "client-key"};
    static const char no_file[] = "must not name a file here; give its content instead";
    if (is_given(cluster, "certificate-authority"))
        return config_refuse(cluster, "certificate-authority", no_file);
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        if (is_given(user, files[i]))
            return config_refuse(user, files[i], no_file);
    }
    if (is_given(user, "exec"))
        return config_refuse(user, "exec", "must not run a program here; give a token instead");
    struct config_value provider = config_at(user, "auth-provider");
    if (provider.node && !text_equal(source_text(config_at(provider, "name").node), "oidc"))
        return config_refuse(user, "auth-provider", "must be oidc here; give a token instead");
    return NULL;
}
