#include "base/base64.h"
#include "base/clock.h"
#include "cli/view/site.h"
#include "kube/api/access/access.h"
#include "kube/conventions/east_west.h"
#include "kube/validate.h"
#include "kube/yaml.h"

#include <ctype.h>
#include <unistd.h>

#define ACCOUNT_ANNOTATION "kubernetes.io/service-account.name"
#define TOKEN_TYPE "kubernetes.io/service-account-token"

enum { TOKEN_WAIT_S = 30, TOKEN_POLL_US = 200 * 1000 };

struct options {
    struct store_choice cluster;
    const char *name, *server, *tls_server_name, *account, *namespace;
};

static char *name_secret(const char *cluster_name)
{
    char *name = xasprintf("istio-remote-secret-%s", cluster_name);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((uint8_t)*at));
    return name;
}

static struct error *check_options(const struct options *options)
{
    AUTO_ARENA struct arena scratch = {0};
    struct server_url url;
    if (options->server)
        TRY(error_wrap(server_url_parse(&scratch, options->server, &url), "--server"));
    if (!object_ref_is_valid((struct object_ref){KIND_SERVICE_ACCOUNT, options->namespace, options->account}))
        return error_new(EINVAL, "--system-namespace and --service-account must be valid names");
    if (!text_is_utf8(slice_of_text(options->tls_server_name)))
        return error_new(EINVAL, "--tls-server-name must be a host name or an IP");
    AUTO_FREE char *secret = name_secret(options->name);
    if (!object_ref_is_valid((struct object_ref){KIND_SECRET, options->namespace, secret}))
        return error_new(EINVAL, "--name: \"%s\" is not a name for a cluster", options->name);
    return NULL;
}

/* Kubernetes fills in such a Secret with a token that lasts until the Secret or the account is deleted. */
static struct error *request_token(struct cluster *cluster, struct object_ref ref, const char *account)
{
    AUTO_JSON json_t *secret = object_new(ref);
    json_object_set_new(secret, "type", json_string(TOKEN_TYPE));
    json_object_update_new(JSON_AT(secret, "metadata"), json_pack("{s{ss} s{ss}}", "annotations", ACCOUNT_ANNOTATION,
                                                                  account, "labels", PART_OF_LABEL, "lateen"));
    AUTO_FREE char *path = xasprintf("/api/v1/namespaces/%s/secrets", ref.namespace);
    AUTO_ERROR struct error *error = cluster_request(cluster, "POST", path, secret, NULL);
    return error && error->code != EEXIST ? TAKE_PTR(error) : NULL;
}

static struct error *obtain_token(struct cluster *cluster, const struct options *options, json_t **ret)
{
    const struct object_ref account_ref = {KIND_SERVICE_ACCOUNT, options->namespace, options->account};
    AUTO_JSON json_t *account = NULL;
    TRY(cluster_get_object(cluster, account_ref, &account));
    if (!account)
        return error_new(ENOENT, "%s does not exist; install with --set multiCluster.enabled=true",
                         object_ref_to_text(account_ref).text);
    AUTO_FREE char *name = xasprintf("%s-token", options->account);
    const struct object_ref ref = {KIND_SECRET, options->namespace, name};
    for (int64_t deadline = clock_monotonic_ms() + SECONDS(TOKEN_WAIT_S); clock_monotonic_ms() < deadline;) {
        AUTO_JSON json_t *secret = NULL;
        TRY(cluster_get_object(cluster, ref, &secret));
        if (!secret) {
            TRY(request_token(cluster, ref, options->account));
        } else if (!text_equal(JSON_TEXT(secret, "type"), TOKEN_TYPE) ||
                   !text_equal(object_annotation(secret, ACCOUNT_ANNOTATION), options->account)) {
            return error_new(EEXIST, "%s is not a token of that service account", object_ref_to_text(ref).text);
        } else if (*JSON_TEXT(secret, "data", "token")) {
            *ret = TAKE_PTR(secret);
            return NULL;
        }
        usleep(TOKEN_POLL_US);
    }
    return error_new(ETIMEDOUT, "%s has no token after %d s; is kube-controller-manager running?",
                     object_ref_to_text(ref).text, TOKEN_WAIT_S);
}

static json_t *describe_server(const struct api_access *access, const struct options *options, const json_t *token)
{
    struct ip_addr ip;
    const char *host = access->server.host;
    if (!options->server &&
        (text_equal(host, "localhost") || (ip_addr_parse(slice_of_text(host), &ip) && ip_addr_is_loopback(&ip))))
        command_warn("other clusters cannot reach the API server at %s; give its address with --server", host);
    AUTO_FREE char *own = server_url_to_text(&access->server);
    return json_pack("{ss ss* sO*}", "server", text_or(options->server, own), "tls-server-name",
                     text_or(options->tls_server_name, options->server ? NULL : access->expected_host),
                     "certificate-authority-data", JSON_AT(token, "data", "ca.crt"));
}

static struct error *write_kubeconfig(const struct api_access *access, const struct options *options,
                                      const json_t *token_secret, struct buffer *out)
{
    AUTO_SECRET_BUFFER struct buffer token = {0};
    if (!base64_decode(slice_of_text(JSON_TEXT(token_secret, "data", "token")), &token) ||
        !text_is_utf8(buffer_slice(&token)))
        return error_new(EBADMSG, "Secret %s has a token that is not text", object_name(token_secret));
    const char *name = options->name;
    AUTO_JSON json_t *kubeconfig = json_pack(
        "{ss ss ss s[{ss so}] s[{ss s{ss ss}}] s[{ss s{ss}}]}", "apiVersion", "v1", "kind", "Config", "current-context",
        name, "clusters", "name", name, "cluster", describe_server(access, options, token_secret), "contexts", "name",
        name, "context", "cluster", name, "user", name, "users", "name", name, "user", "token", buffer_text(&token));
    yaml_add(out, kubeconfig);
    return NULL;
}

static struct error *print_secret(const struct options *options)
{
    TRY(check_options(options));
    AUTO(cluster_free) struct cluster *cluster = NULL;
    TRY(cluster_open(&options->cluster, &cluster));
    AUTO_JSON json_t *token = NULL;
    TRY(obtain_token(cluster, options, &token));
    AUTO_SECRET_BUFFER struct buffer kubeconfig = {0};
    TRY(write_kubeconfig(cluster_access(cluster), options, token, &kubeconfig));

    AUTO_FREE char *name = name_secret(options->name);
    AUTO_JSON json_t *secret = object_new((struct object_ref){KIND_SECRET, options->namespace, name});
    json_object_update_new(JSON_AT(secret, "metadata"),
                           json_pack("{s{ss} s{ss}}", "labels", REMOTE_SECRET_LABEL, "true", "annotations",
                                     "networking.istio.io/cluster", options->name));
    AUTO_SECRET_BUFFER struct buffer encoded = {0};
    base64_encode(&encoded, buffer_slice(&kubeconfig));
    json_object_set_new(secret, "data", json_pack("{ss}", options->name, buffer_text(&encoded)));
    AUTO_SECRET_BUFFER struct buffer out = {0};
    yaml_add(&out, secret);
    command_print(&out);
    return NULL;
}

int command_remote_secret(int argc, char **argv)
{
    struct options options = {.account = "lateen-reader", .namespace = DEFAULT_SYSTEM_NAMESPACE};
    const struct flag flags[] = {
        {"name", 0, "NAME", "This cluster's name, as in the value clusterName (required)", .text = &options.name},
        {"server", 0, "URL", "Where other clusters reach its API server (default: as you do)", .text = &options.server},
        {"tls-server-name", 0, "NAME", "The name in that server's certificate", .text = &options.tls_server_name},
        {"service-account", 0, "NAME", "The account as which they read it (default lateen-reader)",
         .text = &options.account},
        CLUSTER_FLAGS(&options.cluster),
        SYSTEM_NAMESPACE_FLAG(&options.namespace),
        {0},
    };
    const struct usage usage = {
        .name = "lateen remote-secret",
        .description = "Prints the Secret with which another cluster's control plane reads this cluster. It holds a\n"
                       "token that lasts until you delete the Secret lateen-reader-token here.",
        .example = "lateen remote-secret --context west --name west | kubectl --context east apply -f -",
        .flags = flags,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if (text_is_empty(options.name))
        return command_misused(&usage, "--name is required");
    return command_failed(print_secret(&options));
}
