#include "kube/api/access/access.h"

#include "kube/api/access/kubeconfig.h"

#include <unistd.h>

void api_access_done(struct api_access *access)
{
    text_list_done(&access->exec.arguments);
    text_list_done(&access->exec.variables);
    json_decref(access->exec.cluster);
    VECTOR_DONE(&access->headers);
    arena_wipe(&access->arena); /* It holds tokens and keys. */
    *access = (struct api_access){0};
}

/* One that cannot be looked at counts, so that reading it gives the reason. */
static bool exists(const char *path)
{
    return access(path, F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

static struct error *list_kubeconfigs(const char *given, struct text_list *out)
{
    const char *listed = getenv("KUBECONFIG"), *home = getenv("HOME");
    if (!text_is_empty(given)) {
        text_list_add(out, slice_of_text(given));
    } else if (!text_is_empty(listed)) {
        AUTO_TEXT_LIST struct text_list paths = {0};
        text_list_add_fields(&paths, slice_of_text(listed), ':');
        VECTOR_FOR_EACH (path, &paths) {
            if (exists(*path))
                text_list_add(out, slice_of_text(*path));
        }
        if (out->len == 0) /* To go on would be to pick some other cluster. */
            return error_new(ENXIO, "found no cluster: KUBECONFIG=%s names no file that exists", listed);
    } else if (!text_is_empty(home)) {
        AUTO_FREE char *usual = xasprintf("%s/.kube/config", home);
        if (access(usual, F_OK) == 0)
            text_list_add(out, slice_of_text(usual));
    }
    return NULL;
}

static struct error *use_service_account(struct api_access *out, const char *host, const char *directory)
{
    out->origin = "the pod's service account";
    out->server = (struct server_url){.host = arena_dup(&out->arena, slice_of_text(host)), .path = ""};
    if (!port_parse(slice_of_text(text_or(getenv("KUBERNETES_SERVICE_PORT"), "443")), &out->server.port))
        return error_new(EINVAL, "KUBERNETES_SERVICE_PORT is not a port number");
    out->roots.file = arena_printf(&out->arena, "%s/ca.crt", directory);
    out->token.file = arena_printf(&out->arena, "%s/token", directory);
    if (!exists(out->token.file))
        return error_new(ENXIO,
                         "found no cluster: there is no kubeconfig, and this pod has no %s; "
                         "is automountServiceAccountToken off?",
                         out->token.file);
    return NULL;
}

static struct error *use_proxy_of_environment(struct api_access *out)
{
    const char *name = text_is_empty(getenv("HTTPS_PROXY")) ? "https_proxy" : "HTTPS_PROXY", *url = getenv(name);
    if (text_is_empty(url) || server_url_skips_proxy(&out->server, text_or(getenv("NO_PROXY"), getenv("no_proxy"))))
        return NULL;
    return error_wrap(proxy_url_parse(&out->arena, url, &out->proxy), "%s", name);
}

struct error *api_access_find(struct api_access *out, const char *kubeconfig, const char *context,
                              const char *account_directory)
{
    AUTO_TEXT_LIST struct text_list paths = {0};
    TRY(list_kubeconfigs(kubeconfig, &paths));
    const char *service_host = getenv("KUBERNETES_SERVICE_HOST");
    if (paths.len > 0)
        TRY(kubeconfig_read(&paths, context, out));
    else if (!text_is_empty(service_host) && text_is_empty(context))
        TRY(use_service_account(out, service_host, account_directory));
    else
        return error_new(ENXIO, "found no cluster: there is no --kubeconfig, $KUBECONFIG or ~/.kube/config");
    return out->proxy.host ? NULL : use_proxy_of_environment(out);
}
