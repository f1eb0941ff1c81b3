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

struct decoder {
    struct xds_update *update;
    const struct xds_receipt *receipt;
    struct map replicas; /* The first workload of each service in this response, by the service's key. */
    struct map named;    /* What the mesh holds and a whole response names. */
};

static void decoder_done(struct decoder *decoder)
{
    map_done(&decoder->replicas);
    map_done(&decoder->named);
}

/* The endpoints of a service are mostly alike. Takes the caller's reference, and returns one. */
static const struct workload *share_with_replica(struct decoder *decoder, const struct workload *workload)
{
    if (!workload || workload->service_count == 0)
        return workload;
    const char *key = workload->services[0].service_key;
    const struct service *service = mesh_service(decoder->receipt->mesh, key);
    struct endpoints held = service ? mesh_endpoints(decoder->receipt->mesh, service) : (struct endpoints){0};
    const struct workload *replica = held.count > 0 ? held.items[0].workload : map_get_text(&decoder->replicas, key);
    if (!replica) {
        map_put_text(&decoder->replicas, key, (void *)workload);
        return workload;
    }
    AUTO(workload_release) const struct workload *whole = workload;
    return workload_seal_like(whole, replica);
}

static struct error *decode_content(struct decoder *decoder, const Xds__Resource *resource)
{
    if (!resource->resource)
        return error_new(EINVAL, "the resource has no content");
    struct slice bytes = content_of(resource);
    if (decoder->update->type == XDS_ADDRESSES) {
        struct mesh_address address;
        TRY(mesh_address_decode(bytes, resource->version, decoder->receipt->time_ms, &address));
        address.workload = share_with_replica(decoder, address.workload);
        VECTOR_PUSH(&decoder->update->addresses, address);
    } else {
        const struct policy *policy;
        TRY(policy_decode(bytes, resource->version, &policy));
        VECTOR_PUSH(&decoder->update->policies, policy);
    }
    return NULL;
}

static void reject(struct decoder *decoder, const Xds__Resource *resource, const struct error *error)
{
    struct xds_update *update = decoder->update;
    if (update->type == XDS_POLICIES) {
        VECTOR_PUSH(&update->stand_ins,
                    policy_stand_in(resource->name, content_of(resource), decoder->receipt->own_namespace));
    }
    if (++update->rejected_count > MAX_REJECTIONS_NAMED)
        return;
    if (update->rejected_count > 1)
        buffer_add_text(&update->rejections, "; ");
    /* A server ends the stream if a string is not UTF-8. */
    struct slice cause = slice_of_text(error->text);
    text_add_printable(&update->rejections, slice_take_at_most(&cause, MAX_REJECTION_LEN));
}

/* Zeroed if there is none. */
static struct xds_held find_held(const struct mesh_index *mesh, enum xds_type type, const char *name)
{
    if (type == XDS_POLICIES) {
        const struct policy *policy = mesh_policy(mesh, name);
        return policy ? (struct xds_held){policy->key, policy->version} : (struct xds_held){0};
    }
    const struct workload *workload = mesh_workload(mesh, name);
    if (workload)
        return (struct xds_held){workload->uid, workload->version};
    const struct service *service = mesh_service(mesh, name);
    return service ? (struct xds_held){service->key, service->version} : (struct xds_held){0};
}

static void decode_resource(struct decoder *decoder, const Xds__Resource *resource)
{
    struct xds_update *update = decoder->update;
    struct xds_held held = {0};
    if (decoder->receipt->is_whole)
        held = find_held(decoder->receipt->mesh, update->type, resource->name);
    if (held.name)
        map_put_text(&decoder->named, held.name, (void *)held.name);
    bool is_address = update->type == XDS_ADDRESSES;
    if (!is_address || text_is_empty(held.version) || !text_equal(held.version, resource->version)) {
        AUTO_ERROR struct error *error = error_wrap(decode_content(decoder, resource), "%.512s", resource->name);
        if (error) {
            reject(decoder, resource, error);
            return;
        }
    }
    for (size_t i = 0; is_address && i < resource->n_aliases; i++)
        text_list_add(&update->aliases, slice_of_text(resource->aliases[i]));
}

static void remove_unnamed(const struct decoder *decoder)
{
    AUTO_VECTOR struct xds_held_list all = {0};
    xds_list_held(decoder->receipt->mesh, decoder->update->type, &all);
    VECTOR_FOR_EACH (held, &all) {
        if (!map_get_text(&decoder->named, held->name))
            text_list_add(&decoder->update->removed, slice_of_text(held->name));
    }
}

bool xds_update_decode(struct xds_update *update, struct xds_response *response, const struct xds_receipt *receipt)
{
    __attribute__((cleanup(decoder_done))) struct decoder decoder = {.update = update, .receipt = receipt};
    for (struct slice bytes; xds_response_take_resource(response, &bytes);) {
        Xds__Resource *resource = xds__resource__unpack(NULL, bytes.len, bytes.data);
        if (!resource)
            return false;
        decode_resource(&decoder, resource);
        xds__resource__free_unpacked(resource, NULL);
    }
    if (update->rejected_count > MAX_REJECTIONS_NAMED)
        buffer_printf(&update->rejections, "; and %zu more", update->rejected_count - MAX_REJECTIONS_NAMED);
    for (size_t i = 0; i < response->head->n_removed; i++)
        text_list_add(&update->removed, slice_of_text(response->head->removed[i]));
    if (receipt->is_whole)
        remove_unnamed(&decoder);
    return true;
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

static void add_if_on_node(struct reach *reach, const struct workload *workload, const char *node)
{
    if (is_on_node(workload, node))
        reach_add_workload(reach, workload);
}

static void add_replacement(struct reach *reach, const struct mesh_index *mesh, const struct policy *policy)
{
    reach_add_policy(reach, policy);
    reach_add_policy(reach, mesh_policy(mesh, policy->key));
}

void xds_update_add_reach(const struct xds_update *update, const struct mesh_index *mesh, const char *node,
                          struct reach *reach)
{
    VECTOR_FOR_EACH (address, &update->addresses) {
        add_if_on_node(reach, address->workload, node);
        if (address->workload)
            add_if_on_node(reach, mesh_workload(mesh, address->workload->uid), node);
    }
    VECTOR_FOR_EACH (policy, &update->policies)
        add_replacement(reach, mesh, *policy);
    VECTOR_FOR_EACH (policy, &update->stand_ins)
        add_replacement(reach, mesh, *policy);
    VECTOR_FOR_EACH (name, &update->removed) {
        if (update->type == XDS_POLICIES)
            reach_add_policy(reach, mesh_policy(mesh, *name));
        else
            add_if_on_node(reach, mesh_workload(mesh, *name), node);
    }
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
