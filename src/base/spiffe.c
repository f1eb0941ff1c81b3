#include "base/spiffe.h"

#include "base/memory.h"

static bool is_segment(struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] <= ' ' || text.data[i] > '~' || text.data[i] == '/')
            return false;
    }
    return text.len > 0;
}

bool spiffe_parse(struct slice uri, struct spiffe_id *ret)
{
    struct spiffe_id id;
    if (uri.len > SPIFFE_MAX_LEN || !slice_take_prefix(&uri, SPIFFE_SCHEME) ||
        !slice_take_until(&uri, '/', &id.trust_domain) || !slice_take_prefix(&uri, "ns/") ||
        !slice_take_until(&uri, '/', &id.namespace) || !slice_take_prefix(&uri, "sa/"))
        return false;
    id.service_account = uri;
    if (!is_segment(id.trust_domain) || !is_segment(id.namespace) || !is_segment(id.service_account))
        return false;
    *ret = id;
    return true;
}

char *spiffe_format(const char *trust_domain, const char *namespace, const char *service_account)
{
    return xasprintf(SPIFFE_SCHEME "%s/ns/%s/sa/%s", trust_domain, namespace, service_account);
}
