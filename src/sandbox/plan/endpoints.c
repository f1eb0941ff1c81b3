/* The EndpointSlices that Kubernetes makes of hand-written Endpoints. */
#include "sandbox/plan/planner.h"

#include "base/text.h"

enum { MAX_MIRRORED = 1000 }; /* Of each subset, as in Kubernetes. */

static void add_addresses(json_t *endpoints, const json_t *addresses, bool ready, bool ipv6)
{
    for (size_t i = 0; i < json_array_size(addresses) && json_array_size(endpoints) < MAX_MIRRORED; i++) {
        const json_t *address = json_array_get(addresses, i);
        if ((strchr(JSON_TEXT(address, "ip"), ':') != NULL) == ipv6)
            json_array_append_new(endpoints, json_pack("{s[s] s{sb} so*}", "addresses", JSON_TEXT(address, "ip"),
                                                       "conditions", "ready", ready, "targetRef",
                                                       json_deep_copy(JSON_AT(address, "targetRef"))));
    }
}

static void mirror_subset(struct planner *planner, const json_t *manifest, size_t index, bool ipv6)
{
    const json_t *subset = json_array_get(JSON_AT(manifest, "subsets"), index);
    AUTO_JSON json_t *endpoints = json_array();
    add_addresses(endpoints, JSON_AT(subset, "addresses"), true, ipv6);
    add_addresses(endpoints, JSON_AT(subset, "notReadyAddresses"), false, ipv6);
    if (json_array_size(endpoints) == 0)
        return;
    AUTO_FREE char *name = xasprintf("%s-mirror-%zu%s", object_name(manifest), index, ipv6 ? "-v6" : "");
    json_t *slice = object_new((struct object_ref){KIND_ENDPOINT_SLICE, object_namespace(manifest), name});
    planner_set_label(slice, SERVICE_NAME_LABEL, object_name(manifest));
    json_object_update_new(slice, json_pack("{ss sO so*}", "addressType", ipv6 ? "IPv6" : "IPv4", "endpoints",
                                            endpoints, "ports", json_deep_copy(JSON_AT(subset, "ports"))));
    planner_add(planner, slice);
}

/* An export has the slices that its cluster made already. */
static json_t *find_mirrored(const struct planner *planner)
{
    json_t *keys = json_object();
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        if (!text_equal(object_label(*manifest, "endpointslice.kubernetes.io/managed-by"),
                        "endpointslicemirroring-controller.k8s.io"))
            continue;
        AUTO_FREE char *key = plan_key((struct object_ref){KIND_ENDPOINTS, object_namespace(*manifest),
                                                           object_label(*manifest, SERVICE_NAME_LABEL)});
        json_object_set_new(keys, key, json_true());
    }
    return keys;
}

void planner_mirror_endpoints(struct planner *planner)
{
    AUTO_JSON json_t *mirrored = find_mirrored(planner);
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        struct object_ref ref = plan_ref_of(*manifest);
        if (ref.kind != KIND_ENDPOINTS)
            continue;
        AUTO_FREE char *key = plan_key(ref);
        const json_t *service = plan_find(planner->plan, (struct object_ref){KIND_SERVICE, ref.namespace, ref.name});
        if (!service || json_object_size(JSON_AT(service, "spec", "selector")) > 0 || json_object_get(mirrored, key) ||
            text_equal(object_label(*manifest, "endpointslice.kubernetes.io/skip-mirror"), "true"))
            continue;
        for (size_t i = 0; i < json_array_size(JSON_AT(*manifest, "subsets")); i++) {
            mirror_subset(planner, *manifest, i, false);
            mirror_subset(planner, *manifest, i, true);
        }
    }
}
