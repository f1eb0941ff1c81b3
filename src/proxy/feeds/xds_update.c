#include "proxy/feeds/xds_update.h"

/* A NACK names this many resources and counts the rest, so that it stays far below a server's message limit. */
enum { MAX_REJECTIONS_NAMED = 20, MAX_REJECTION_LEN = 1024 };

const char *xds_type_url(enum xds_type type)
{
    return type == XDS_ADDRESSES ? MESH_ADDRESS_TYPE_URL : MESH_POLICY_TYPE_URL;
}

bool xds_type_from_url(const char *url, enum xds_type *ret)
{
    *ret = text_equal(url, MESH_ADDRESS_TYPE_URL) ? XDS_ADDRESSES : XDS_POLICIES;
    return text_equal(url, xds_type_url(*ret));
}

void xds_list_held(const struct mesh_index *mesh, enum xds_type type, struct xds_held_list *list)
{
    size_t cursor = 0;
    if (type == XDS_POLICIES) {
        for (const struct policy *policy; (policy = mesh_next_policy(mesh, &cursor));)
            VECTOR_PUSH(list, (struct xds_held){policy->key, policy->version});
        return;
    }
    for (const struct workload *workload; (workload = mesh_next_workload(mesh, &cursor));)
        VECTOR_PUSH(list, (struct xds_held){workload->uid, workload->version});
    cursor = 0;
    for (const struct service *service; (service = mesh_next_service(mesh, &cursor));)
        VECTOR_PUSH(list, (struct xds_held){service->key, service->version});
}

static struct slice content_of(const Xds__Resource *resource)
{
    const Xds__Any *any = resource->resource;
    return any ? slice_of(any->value.data, any->value.len) : (struct slice){0};
}

static struct error *decode_resource(struct xds_update *update, const Xds__Resource *resource, int64_t received_ms)
{
    if (!resource->resource)
        return error_new(EINVAL, "the resource has no content");
    struct slice bytes = content_of(resource);
    if (update->type == XDS_ADDRESSES) {
        struct mesh_address address;
        TRY(mesh_address_decode(bytes, resource->version, received_ms, &address));
        VECTOR_PUSH(&update->addresses, address);
        for (size_t i = 0; i < resource->n_aliases; i++)
            text_list_add(&update->aliases, slice_of_text(resource->aliases[i]));
    } else {
        const struct policy *policy;
        TRY(policy_decode(bytes, resource->version, &policy));
        VECTOR_PUSH(&update->policies, policy);
    }
    return NULL;
}

void xds_update_decode(struct xds_update *update, const Xds__DeltaResponse *response, int64_t received_ms,
                       const char *own_namespace)
{
    for (size_t i = 0; i < response->n_resources; i++) {
        const Xds__Resource *resource = response->resources[i];
        AUTO_ERROR struct error *error =
            error_wrap(decode_resource(update, resource, received_ms), "%.512s", resource->name);
        if (error && update->type == XDS_POLICIES)
            VECTOR_PUSH(&update->stand_ins, policy_stand_in(resource->name, content_of(resource), own_namespace));
        if (!error || ++update->rejected_count > MAX_REJECTIONS_NAMED)
            continue;
        if (update->rejected_count > 1)
            buffer_add_text(&update->rejections, "; ");
        /* A server ends the stream if a string is not UTF-8. */
        struct slice cause = slice_of_text(error->text);
        text_add_printable(&update->rejections, slice_take_at_most(&cause, MAX_REJECTION_LEN));
    }
    if (update->rejected_count > MAX_REJECTIONS_NAMED)
        buffer_printf(&update->rejections, "; and %zu more", update->rejected_count - MAX_REJECTIONS_NAMED);
    for (size_t i = 0; i < response->n_removed; i++)
        text_list_add(&update->removed, slice_of_text(response->removed[i]));
}

void xds_update_remove_others(struct xds_update *update, const Xds__DeltaResponse *response,
                              const struct mesh_index *mesh)
{
    AUTO_MAP struct map named = {0};
    for (size_t i = 0; i < response->n_resources; i++)
        map_put_text(&named, response->resources[i]->name, response->resources[i]);
    AUTO_VECTOR struct xds_held_list all = {0};
    xds_list_held(mesh, update->type, &all);
    VECTOR_FOR_EACH (held, &all) {
        if (!map_get_text(&named, held->name))
            text_list_add(&update->removed, slice_of_text(held->name));
    }
}

static bool is_held(const struct mesh_address *address, const struct mesh_index *mesh)
{
    if (address->workload) {
        const struct workload *held = mesh_workload(mesh, address->workload->uid);
        return held && *held->version && text_equal(held->version, address->workload->version);
    }
    const struct service *held = mesh_service(mesh, address->service->key);
    return held && *held->version && text_equal(held->version, address->service->version);
}

void xds_update_drop_held(struct xds_update *update, const struct mesh_index *mesh)
{
    size_t kept = 0;
    VECTOR_FOR_EACH (address, &update->addresses) {
        if (is_held(address, mesh))
            mesh_address_release(address);
        else
            update->addresses.items[kept++] = *address;
    }
    update->addresses.len = kept;
}

bool xds_update_is_empty(const struct xds_update *update)
{
    return update->addresses.len == 0 && update->policies.len == 0 && update->stand_ins.len == 0 &&
           update->removed.len == 0;
}

static bool is_on_node(const struct workload *workload, const char *node)
{
    return workload && (text_is_empty(node) || text_equal(workload->node, node));
}

bool xds_update_affects_node(const struct xds_update *update, const struct mesh_index *mesh, const char *node)
{
    if (update->type == XDS_POLICIES)
        return !xds_update_is_empty(update);
    VECTOR_FOR_EACH (address, &update->addresses) {
        const struct workload *workload = address->workload;
        if (workload && (is_on_node(workload, node) || is_on_node(mesh_workload(mesh, workload->uid), node)))
            return true;
    }
    VECTOR_FOR_EACH (name, &update->removed) {
        if (is_on_node(mesh_workload(mesh, *name), node))
            return true;
    }
    return false;
}

static bool name_the_same_policies(const struct workload *a, const struct workload *b)
{
    bool same = a->policy_count == b->policy_count;
    for (uint32_t i = 0; same && i < a->policy_count; i++)
        same = text_equal(a->policies[i], b->policies[i]);
    return same;
}

/* A new workload does not count: it has no connections yet, and they wait for any policy that it names. */
bool xds_update_moves_policy(const struct xds_update *update, const struct mesh_index *mesh, const char *node)
{
    if (update->type == XDS_POLICIES)
        return !xds_update_is_empty(update);
    VECTOR_FOR_EACH (address, &update->addresses) {
        const struct workload *after = address->workload;
        const struct workload *before = is_on_node(after, node) ? mesh_workload(mesh, after->uid) : NULL;
        if (before && !name_the_same_policies(before, after))
            return true;
    }
    return false;
}

void xds_update_apply(struct xds_update *update, struct mesh_index *mesh)
{
    VECTOR_FOR_EACH (address, &update->addresses)
        mesh_put_address(mesh, *address);
    VECTOR_FOR_EACH (policy, &update->policies)
        mesh_put_policy(mesh, *policy);
    update->addresses.len = update->policies.len = 0;
    VECTOR_FOR_EACH (stand_in, &update->stand_ins) {
        const struct policy *earlier = mesh_policy(mesh, (*stand_in)->key);
        if (!earlier || text_equal(earlier->version, MESH_STAND_IN_VERSION))
            mesh_put_policy(mesh, policy_hold(*stand_in));
    }
    VECTOR_FOR_EACH (name, &update->removed) {
        if (update->type == XDS_ADDRESSES)
            mesh_remove_address(mesh, *name);
        else
            mesh_remove_policy(mesh, *name);
    }
}

void xds_update_done(struct xds_update *update)
{
    VECTOR_FOR_EACH (address, &update->addresses)
        mesh_address_release(address);
    VECTOR_FOR_EACH (policy, &update->policies)
        policy_release(*policy);
    VECTOR_FOR_EACH (stand_in, &update->stand_ins)
        policy_release(*stand_in);
    VECTOR_DONE(&update->stand_ins);
    VECTOR_DONE(&update->addresses);
    VECTOR_DONE(&update->policies);
    text_list_done(&update->removed);
    text_list_done(&update->aliases);
    buffer_done(&update->rejections);
}
