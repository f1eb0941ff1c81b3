#include "translate/service/slice.h"

#include "base/hash.h"
#include "kube/pod_ports.h"
#include "mesh/codec.h"
#include "translate/multi/global.h"
#include "translate/places.h"
#include "translate/workload/pod.h"

struct slice_record;

/* Every pod of every Service has one of these, so it is small. */
struct pod_endpoint {
    struct multimap_link link;
    const struct slice_record *slice;
    const char *namespace;
    const char *name;
    uint64_t uid_hash; /* Zero if no UID is given. */
};

struct address_endpoint {
    const struct slice_record *slice;
    struct resource *resource;
    const char *key; /* The first address, as it was written. */
    struct ip_addr *ips;
    uint32_t ip_count;
    bool ready;
};

struct slice_record {
    struct record base;
    const char *service;
    struct named_port *ports;
    struct pod_endpoint *pods;
    struct address_endpoint *addresses;
    uint32_t port_count, pod_count, address_count;
};

struct slice_list VECTOR_BODY(const struct slice_record *);

static uint64_t hash_pod(const char *namespace, const char *name)
{
    return hash_for_table(slice_of_text(namespace)) * 31 + hash_for_table(slice_of_text(name));
}

static uint64_t hash_uid(const char *uid)
{
    return *uid ? hash_for_table(slice_of_text(uid)) : 0;
}

static bool names_pod(const struct pod_endpoint *endpoint, const char *namespace, const char *name)
{
    return text_equal(endpoint->name, name) && text_equal(endpoint->namespace, namespace);
}

static struct object_ref service_of(const struct slice_record *slice)
{
    return (struct object_ref){KIND_SERVICE, slice->base.scope->name, slice->service};
}

/* As in kube-proxy, the slices say where each port leads. Of several that have a port, the first counts. */
static struct membership membership_in(const struct service_record *service, const struct slice_record *const *slices,
                                       size_t slice_count, struct arena *arena)
{
    struct port_mapping *ports = ARENA_NEW(arena, struct port_mapping, service->port_count);
    uint32_t count = 0;
    for (const struct service_port *port = service->ports; port < service->ports + service->port_count; port++) {
        uint16_t target = 0;
        for (size_t i = 0; i < slice_count && target == 0; i++)
            target = named_port_find(slices[i]->ports, slices[i]->port_count, port->name);
        if (target != 0)
            ports[count++] = (struct port_mapping){.service_port = port->mapping.service_port, .target_port = target};
    }
    return (struct membership){host_key(service->hosts), ports, count};
}

static int compare_services(const struct slice_record *a, const struct slice_record *b)
{
    int order = strcmp(a->base.scope->name, b->base.scope->name);
    return order != 0 ? order : strcmp(a->service, b->service);
}

static int compare_slices(const void *left, const void *right)
{
    const struct slice_record *a = *(const struct slice_record *const *)left;
    const struct slice_record *b = *(const struct slice_record *const *)right;
    int order = compare_services(a, b);
    return order != 0 ? order : strcmp(a->base.name, b->base.name);
}

static bool is_selected(const struct translator *translator, const struct slice_record *slice,
                        const struct workload_record *pod)
{
    const struct service_record *service = cluster_find(translator, service_of(slice));
    return service && service->base.scope == pod->scope && selector_matches(&service->selector, &pod->selectable);
}

void slices_of_pod(const struct translator *translator, const struct workload_record *pod, const char *name,
                   const char *uid, struct workload_draft *draft)
{
    AUTO_VECTOR struct slice_list slices = {0};
    MULTIMAP_FOR_EACH (link, &translator->slices_by_pod, hash_pod(pod->scope->name, name)) {
        const struct pod_endpoint *endpoint = link->item;
        bool is_another = *uid && endpoint->uid_hash != 0 && endpoint->uid_hash != hash_uid(uid);
        if (names_pod(endpoint, pod->scope->name, name) && !is_another &&
            !is_selected(translator, endpoint->slice, pod))
            VECTOR_PUSH(&slices, endpoint->slice);
    }
    VECTOR_SORT(&slices, compare_slices);
    for (size_t first = 0, end = 0; first < slices.len; first = end) {
        while (end < slices.len && compare_services(slices.items[first], slices.items[end]) == 0)
            end++;
        const struct service_record *service = cluster_consult(translator, service_of(slices.items[first]));
        if (service && service->host_count > 0)
            VECTOR_PUSH(&draft->services, membership_in(service, slices.items + first, end - first, &draft->arena));
    }
}

static bool encode_address(const struct translator *translator, const void *source, struct buffer *out)
{
    const struct address_endpoint *endpoint = source;
    const struct slice_record *slice = endpoint->slice;
    const struct service_record *service = cluster_consult(translator, service_of(slice));
    if (!service || service->host_count == 0)
        return false;
    if (translator->settings.is_remote && host_reach(translator, service->hosts) == REACH_CLUSTER)
        return false;
    AUTO_ARENA struct arena scratch = {0};
    struct membership membership = membership_in(service, &slice, 1, &scratch);
    /* Nothing is known of what has the address, so it is kept out of look-ups by address, as a node is. */
    struct workload draft = {
        .uid = resource_name(endpoint->resource),
        .name = slice->base.name,
        .namespace = slice->base.scope->name,
        .network = local_network(translator),
        .cluster_id = translator->settings.cluster_id,
        .trust_domain = translator->settings.trust_domain,
        .addresses = endpoint->ips,
        .address_count = endpoint->ip_count,
        .services = &membership,
        .service_count = 1,
        .unhealthy = !endpoint->ready,
        .host_network = true,
    };
    workload_encode(&draft, out);
    return true;
}

static void read_pod(struct slice_record *slice, const json_t *target)
{
    struct arena *arena = &slice->base.arena;
    const char *own = slice->base.scope->name, *namespace = text_or(JSON_TEXT(target, "namespace"), own);
    slice->pods[slice->pod_count++] = (struct pod_endpoint){
        .slice = slice,
        .namespace = text_equal(namespace, own) ? own : keep_text(arena, namespace),
        .name = keep_text(arena, JSON_TEXT(target, "name")),
        .uid_hash = hash_uid(JSON_TEXT(target, "uid")),
    };
}

static void read_address(struct slice_record *slice, const json_t *json, size_t index, struct map *seen)
{
    const json_t *texts = JSON_AT(json, "addresses");
    const char *key = json_text(json_array_get(texts, 0));
    struct address_endpoint endpoint = {
        .slice = slice,
        .key = keep_text(&slice->base.arena, key),
        .ips = ARENA_NEW(&slice->base.arena, struct ip_addr, json_array_size(texts)),
        .ip_count = (uint32_t)json_array_size(texts),
        .ready = !json_is_false(JSON_AT(json, "conditions", "ready")),
    };
    for (size_t i = 0; i < endpoint.ip_count; i++) {
        if (!ip_addr_parse(slice_of_text(json_text(json_array_get(texts, i))), &endpoint.ips[i])) {
            record_note(&slice->base, NOTICE_IGNORED,
                        arena_printf(&slice->base.arena, "endpoints[%zu].addresses[%zu]", index, i),
                        "is not an IP address, so the endpoint is left out");
            return;
        }
    }
    if (endpoint.ip_count > 0 && !map_put_text(seen, key, slice))
        slice->addresses[slice->address_count++] = endpoint;
}

static bool is_pod(const json_t *endpoint)
{
    return text_equal(JSON_TEXT(endpoint, "targetRef", "kind"), "Pod");
}

static void read_endpoints(struct slice_record *slice, json_t *endpoints)
{
    size_t i, pods = 0;
    json_t *endpoint;
    json_array_foreach (endpoints, i, endpoint)
        pods += is_pod(endpoint);
    slice->pods = ARENA_NEW(&slice->base.arena, struct pod_endpoint, pods);
    slice->addresses = ARENA_NEW(&slice->base.arena, struct address_endpoint, json_array_size(endpoints) - pods);
    AUTO_MAP struct map seen = {0};
    json_array_foreach (endpoints, i, endpoint) {
        if (is_pod(endpoint))
            read_pod(slice, JSON_AT(endpoint, "targetRef"));
        else
            read_address(slice, endpoint, i, &seen);
    }
}

static void read_ports(struct slice_record *slice, json_t *ports)
{
    slice->ports = ARENA_NEW(&slice->base.arena, struct named_port, json_array_size(ports));
    JSON_FOR_EACH (port, ports) {
        uint16_t number;
        if (port_is_tcp(port) && port_from_json(JSON_AT(port, "port"), &number))
            slice->ports[slice->port_count++] =
                (struct named_port){keep_text(&slice->base.arena, JSON_TEXT(port, "name")), .number = number};
    }
    named_ports_sort(slice->ports, slice->port_count);
}

static struct error *slice_read(const struct translator *translator UNUSED, struct scope *scope, const json_t *object,
                                void *old UNUSED, void **ret_record)
{
    struct slice_record *slice = *ret_record = RECORD_NEW(struct slice_record, KIND_ENDPOINT_SLICE, scope, object);
    slice->service = keep_text(&slice->base.arena, object_label(object, SERVICE_NAME_LABEL));
    if (*slice->service == '\0') {
        record_note(&slice->base, NOTICE_IGNORED, "metadata.labels",
                    "without the label " SERVICE_NAME_LABEL ", the slice belongs to no Service");
    } else if (text_equal(JSON_TEXT(object, "addressType"), "FQDN")) {
        record_note(&slice->base, NOTICE_IGNORED, "addressType",
                    "endpoints of type FQDN are not used; a ServiceEntry can have host names as endpoints");
    } else {
        read_ports(slice, JSON_AT(object, "ports"));
        read_endpoints(slice, JSON_AT(object, "endpoints"));
    }
    return NULL;
}

static bool same_routes(const struct slice_record *a, const struct slice_record *b)
{
    bool same = a && b && text_equal(a->service, b->service) && a->port_count == b->port_count;
    for (uint32_t i = 0; same && i < a->port_count; i++)
        same = a->ports[i].number == b->ports[i].number && text_equal(a->ports[i].name, b->ports[i].name);
    return same;
}

static bool also_lists(const struct translator *translator, const struct slice_record *slice,
                       const struct pod_endpoint *pod)
{
    MULTIMAP_FOR_EACH (link, &translator->slices_by_pod, hash_pod(pod->namespace, pod->name)) {
        const struct pod_endpoint *other = link->item;
        if (other->slice == slice && other->uid_hash == pod->uid_hash && names_pod(other, pod->namespace, pod->name))
            return true;
    }
    return false;
}

/* A slice is written again for each change to one of its pods, and the others are then left alone. */
static void touch_pods(struct translator *translator, const struct slice_record *slice,
                       const struct slice_record *other_version)
{
    bool comparable = same_routes(slice, other_version);
    for (uint32_t i = 0; slice && i < slice->pod_count; i++) {
        const struct pod_endpoint *endpoint = &slice->pods[i];
        if (comparable && also_lists(translator, other_version, endpoint))
            continue;
        const struct workload_record *pod = pod_workload(translator, endpoint->namespace, endpoint->name);
        if (pod)
            resource_touch(pod->selectable.resource);
    }
}

static void slice_replace(struct translator *translator, struct scope *scope, void *old_record, void *fresh_record)
{
    struct slice_record *old = old_record, *fresh = fresh_record;
    for (uint32_t i = 0; fresh && i < fresh->pod_count; i++) {
        struct pod_endpoint *pod = &fresh->pods[i];
        multimap_add(&translator->slices_by_pod, &pod->link, hash_pod(pod->namespace, pod->name), pod);
    }
    for (uint32_t i = 0; fresh && i < fresh->address_count; i++) {
        struct address_endpoint *endpoint = &fresh->addresses[i];
        AUTO_FREE char *uid = xasprintf("%s/discovery.k8s.io/EndpointSlice/%s/%s/%s", translator->settings.cluster_id,
                                        scope->name, fresh->base.name, endpoint->key);
        endpoint->resource = ledger_claim(translator->ledger, TRANSLATED_WORKLOAD, uid, encode_address, endpoint);
    }
    touch_pods(translator, old, fresh);
    touch_pods(translator, fresh, old);
    for (uint32_t i = 0; old && i < old->pod_count; i++)
        multimap_remove(&translator->slices_by_pod, &old->pods[i].link);
    for (uint32_t i = 0; old && i < old->address_count; i++)
        resource_release(old->addresses[i].resource, &old->addresses[i]);
    record_free(old);
}

static void slice_touch(const void *record)
{
    const struct slice_record *slice = record;
    for (uint32_t i = 0; i < slice->address_count; i++)
        resource_touch(slice->addresses[i].resource);
}

const struct reader_of_kind slice_reader = {
    .read = slice_read,
    .name = record_name,
    .replace = slice_replace,
    .touch = slice_touch,
    .notices = record_notices,
    .may_have_remark = record_has_notices,
};
