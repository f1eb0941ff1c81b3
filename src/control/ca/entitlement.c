#include "control/ca/entitlement.h"

#include "base/spiffe.h"

static struct error *find_node(const struct translator *translator, const struct token_owner *caller, const char **ret)
{
    if (text_is_empty(caller->pod_name) || text_is_empty(caller->pod_uid))
        return error_new(EACCES, "the caller's token is not bound to a pod");
    struct pod_placement pod;
    if (!translator_find_pod(translator, caller->namespace, caller->pod_name, &pod) ||
        !text_equal(pod.uid, caller->pod_uid) || !text_equal(pod.service_account, caller->service_account) ||
        text_is_empty(pod.node))
        return error_new(ENOENT, "the caller's pod %s/%s is not running on any node", caller->namespace,
                         caller->pod_name);
    *ret = pod.node;
    return NULL;
}

struct error *entitlement_check(const struct control_settings *settings, const struct translator *translator,
                                const struct token_owner *caller, const char *wanted, char **ret_identity)
{
    const char *trust_domain = translator_get_settings(translator)->trust_domain;
    if (!wanted) {
        *ret_identity = spiffe_format(trust_domain, caller->namespace, caller->service_account);
        return NULL;
    }
    if (!is_trusted_node_account(settings, caller))
        return error_new(EACCES, "%s/%s is not a trusted node account, so it may not ask for another identity",
                         caller->namespace, caller->service_account);
    struct spiffe_id id;
    if (strlen(wanted) > SPIFFE_MAX_LEN || !spiffe_parse(slice_of_text(wanted), &id))
        return error_new(EACCES, "ImpersonatedIdentity is not a SPIFFE identity");
    if (!slice_is(id.trust_domain, trust_domain))
        return error_new(EACCES, "%s is not in the trust domain %s", wanted, trust_domain);

    const char *node = NULL;
    TRY(find_node(translator, caller, &node));
    AUTO_FREE char *namespace = slice_dup(id.namespace);
    AUTO_FREE char *account = slice_dup(id.service_account);
    if (!translator_node_runs(translator, node, namespace, account))
        return error_new(ENOENT, "no pod on node %s runs as %s", node, wanted);
    *ret_identity = spiffe_format(trust_domain, namespace, account);
    return NULL;
}
