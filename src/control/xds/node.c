#include "control/xds/node.h"

#include "base/address.h"
#include "base/message.h"
#include "base/text.h"
#include "mesh/struct_codec.h"

enum { MAX_ID_LEN = 1024, MAX_FIELD_LEN = 255 };

static bool has_valid_ip(struct slice id_ip, const json_t *metadata)
{
    struct slice listed = slice_of_text(JSON_TEXT(metadata, "INSTANCE_IPS")), first;
    struct ip_addr ip;
    return ip_addr_parse(id_ip, &ip) || (slice_take_field(&listed, ',', &first) && ip_addr_parse(first, &ip));
}

static struct error *check_account(const json_t *metadata, struct slice domain, const char *namespace,
                                   const char *service_account)
{
    struct slice claimed = slice_of_text(JSON_TEXT(metadata, "NAMESPACE"));
    if (claimed.len == 0)
        slice_take_field(&domain, '.', &claimed);
    if (claimed.len > 0 && !slice_is(claimed, namespace))
        return error_new(EACCES, "the node claims namespace %.*s, but its token is of %s", SLICE_ARGS(claimed),
                         namespace);
    const char *account = text_or(JSON_TEXT(metadata, "SERVICE_ACCOUNT"), service_account);
    if (!text_equal(account, service_account))
        return error_new(EACCES, "the node claims service account %s, but its token is of %s", account,
                         service_account);
    return NULL;
}

static struct error *check_lengths(const json_t *metadata)
{
    static const char *const keys[] = {"NAMESPACE", "SERVICE_ACCOUNT", "NODE_NAME", "ISTIO_VERSION", "LATEEN_VERSION"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        if (strlen(JSON_TEXT(metadata, keys[i])) > MAX_FIELD_LEN)
            return error_new(EINVAL, "node.metadata.%s is longer than %d bytes", keys[i], MAX_FIELD_LEN);
    }
    return NULL;
}

struct error *xds_node_read(const Xds__Node *node, const char *namespace, const char *service_account,
                            struct xds_node *ret)
{
    if (!node)
        return error_new(EINVAL, "the first request has no node");
    struct slice domain = slice_of_text(node->id), role, ip, name;
    if (domain.len > MAX_ID_LEN || !text_is_utf8(domain) || !slice_take_until(&domain, '~', &role) ||
        !slice_take_until(&domain, '~', &ip) || !slice_take_until(&domain, '~', &name) || slice_contains(domain, '~'))
        return error_new(EINVAL, "node.id must read <type>~<ip>~<name>~<domain>");
    /* Envoy would take our silence on its own types for "no policy". */
    if (!slice_is(role, "ztunnel"))
        return error_new(EINVAL, "only nodes of type ztunnel are served here; type %.*s needs istiod",
                         SLICE_ARGS(role));

    AUTO_JSON json_t *metadata = NULL;
    TRY(error_wrap(struct_decode(message_slice(node->metadata), &metadata), "node.metadata"));
    TRY(check_lengths(metadata));
    if (!has_valid_ip(ip, metadata))
        return error_new(EINVAL, "neither node.id nor INSTANCE_IPS has an IP address");
    TRY(check_account(metadata, domain, namespace, service_account));
    *ret = (struct xds_node){
        .name = slice_dup(name),
        .node_name = xstrdup(JSON_TEXT(metadata, "NODE_NAME")),
        .version = xstrdup(JSON_TEXT(metadata, "ISTIO_VERSION")),
        .lateen_version = xstrdup(JSON_TEXT(metadata, "LATEEN_VERSION")),
        .is_lateen = JSON_AT(metadata, "LATEEN_VERSION") != NULL,
    };
    return NULL;
}

void xds_node_done(struct xds_node *node)
{
    free(node->name);
    free(node->node_name);
    free(node->version);
    free(node->lateen_version);
}
