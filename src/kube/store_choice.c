#include "base/log.h"
#include "kube/api/backend.h"

/* An unset variable in a script must not lead to whichever cluster is the default. */
static struct error *check_not_empty(const char *flag, const char *value)
{
    return value && !*value ? error_new(EINVAL, "--%s must not be empty", flag) : NULL;
}

struct error *store_open(struct event_base *base, const struct store_choice *choice, struct store **ret)
{
    if (choice->directory && (choice->kubeconfig || choice->context))
        return error_new(EINVAL, "--store cannot be used together with --kubeconfig or --context");
    TRY(check_not_empty("store", choice->directory));
    TRY(check_not_empty("kubeconfig", choice->kubeconfig));
    TRY(check_not_empty("context", choice->context));
    if (choice->directory)
        return store_open_directory(base, choice->directory, ret);

    AUTO_API_ACCESS struct api_access access = {0};
    TRY(api_access_find(&access, choice->kubeconfig, choice->context, SERVICE_ACCOUNT_DIRECTORY));
    if (!choice->is_for_command) {
        log_info("store", "using the API server at %s port %u, with %s", access.server.host, access.server.port,
                 access.origin);
        if (access.trusts_anyone)
            log_warn("store", "the API server's certificate is not checked, because of insecure-skip-tls-verify");
    }
    return api_store_open(base, &access, choice->is_for_command, ret);
}
