#include "translate/workload/workload.h"

#include "mesh/codec.h"
#include "translate/policy/authorization.h"
#include "translate/policy/peer.h"
#include "translate/service/service.h"

uint16_t named_port_find(const struct named_port *ports, uint32_t count, const char *name)
{
    for (uint32_t i = 0; i < count; i++) {
        if (text_equal(ports[i].name, name))
            return ports[i].number;
    }
    return 0;
}

static const char *first_label(const struct selectable *workload, const char *const keys[3], const char *fallback)
{
    for (size_t i = 0; i < 3; i++) {
        const char *value = selectable_label(workload, keys[i]);
        if (value)
            return value;
    }
    return fallback;
}

static bool speaks_hbone_itself(const struct selectable *workload)
{
    struct slice tunnels = slice_of_text(selectable_label(workload, "networking.istio.io/tunnel")), tunnel;
    while (slice_take_field(&tunnels, ',', &tunnel)) {
        if (slice_is(tunnel, "http"))
            return true;
    }
    return false;
}

void workload_record_encode(const struct translator *translator, const struct workload_record *workload,
                            struct workload draft, struct buffer *out)
{
    static const char *const name_keys[] = {"service.istio.io/canonical-name", "app.kubernetes.io/name", "app"};
    static const char *const revision_keys[] = {"service.istio.io/canonical-revision", "app.kubernetes.io/version",
                                                "version"};
    const struct selectable *labels = &workload->selectable;
    draft.uid = resource_name(labels->resource);
    draft.namespace = workload->scope->name;
    draft.type = WORKLOAD_POD;
    draft.cluster_id = translator->settings.cluster_id;
    draft.trust_domain = translator->settings.trust_domain;
    draft.canonical_name = first_label(labels, name_keys, draft.workload_name);
    draft.canonical_revision = first_label(labels, revision_keys, "latest");
    draft.native_tunnel = speaks_hbone_itself(labels);
    draft.hbone = workload->captured || draft.native_tunnel;

    AUTO_ARENA struct arena scratch = {0};
    AUTO_VECTOR struct memberships services = {0};
    for (uint32_t i = 0; i < draft.service_count; i++)
        VECTOR_PUSH(&services, draft.services[i]);
    services_of_workload(workload, &scratch, &services);
    draft.services = services.items;
    draft.service_count = (uint32_t)services.len;

    AUTO_VECTOR struct policy_keys policies = {0};
    authorizations_of_workload(translator, workload, &policies);
    const char *peer_policy = peer_policy_of_workload(translator, workload);
    if (peer_policy)
        VECTOR_PUSH(&policies, peer_policy);
    draft.policies = policies.items;
    draft.policy_count = (uint32_t)policies.len;
    workload_encode(&draft, out);
}
