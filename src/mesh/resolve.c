#include "mesh/resolve.h"

#include "base/random.h"
#include "base/text.h"

/* Zeroed is empty. One that grew too long matches nothing. */
struct name {
    char text[RESOLVE_MAX_NAME_LEN + 1];
    size_t len;
    bool too_long;
};

struct lookup {
    const struct mesh_index *mesh;
    struct service_search search;
    /* A pod's search domains, each with its leading dot: .<ns>.svc.<domain>, .svc.<domain> and .<domain>. */
    struct name in_namespace, in_services, in_cluster;
    const struct service *found;
    bool by_wildcard;
};

static void append(struct name *name, struct slice part)
{
    name->too_long |= part.len > RESOLVE_MAX_NAME_LEN - name->len;
    for (size_t i = 0; i < part.len && !name->too_long; i++) {
        uint8_t byte = part.data[i];
        name->text[name->len++] = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
    }
    name->text[name->len] = '\0';
}

static struct slice name_slice(const struct name *name)
{
    return slice_of(name->text, name->len);
}

static struct name join(struct slice first, struct slice second)
{
    struct name name = {0};
    append(&name, first);
    append(&name, second);
    return name;
}

static bool has_host_address(const struct service *service)
{
    for (uint32_t i = 0; i < service->address_count; i++) {
        if (network_address_is_host(&service->addresses[i]))
            return true;
    }
    return false;
}

/* Without an address, only a Kubernetes Service is headless. A ServiceEntry leaves its name to the real DNS. */
static bool is_answerable(const struct service *service, const void *in_services)
{
    return has_host_address(service) || slice_ends_with(slice_of_text(service->hostname), in_services);
}

/* Tries a.b.c, then *.b.c, then *.c. */
static bool find_candidate(struct lookup *lookup, struct slice stem, const struct name *suffix)
{
    struct name name = join(stem, suffix ? name_slice(suffix) : (struct slice){0});
    if (name.too_long)
        return false;
    lookup->found = mesh_search_services(lookup->mesh, name_slice(&name), &lookup->search);
    lookup->by_wildcard = !lookup->found;
    for (size_t dot = 1; dot < name.len && !lookup->found; dot++) {
        if (name.text[dot] != '.')
            continue;
        name.text[dot - 1] = '*';
        lookup->found =
            mesh_search_services(lookup->mesh, slice_of(name.text + dot - 1, name.len - dot + 1), &lookup->search);
    }
    return lookup->found != NULL;
}

/* Tries the name, then each way in which it could be short for a name in the cluster. */
static bool find_expansion(struct lookup *lookup, struct slice name)
{
    size_t labels = 0;
    for (struct slice rest = name, label; slice_take_field(&rest, '.', &label);)
        labels++;
    bool lacks_domain = (labels == 3 || labels == 4) && slice_ends_with(name, ".svc");
    return find_candidate(lookup, name, NULL) || (lacks_domain && find_candidate(lookup, name, &lookup->in_cluster)) ||
           ((labels == 2 || labels == 3) && find_candidate(lookup, name, &lookup->in_services)) ||
           ((labels == 1 || labels == 2) && find_candidate(lookup, name, &lookup->in_namespace));
}

/* The pod's resolver may have added a search domain. Answering at once saves it trying the others in turn. */
static bool find_service(struct lookup *lookup, struct slice name, struct slice *ret_alias)
{
    if (find_expansion(lookup, name))
        return true;
    const struct name *domains[] = {&lookup->in_namespace, &lookup->in_services, &lookup->in_cluster};
    for (size_t i = 0; i < ARRAY_LEN(domains); i++) {
        struct slice stem = name;
        if (slice_take_suffix(&stem, domains[i]->text) && find_expansion(lookup, stem)) {
            if (!lookup->by_wildcard)
                *ret_alias = stem;
            return true;
        }
    }
    return false;
}

struct sample {
    struct ip_addr *items;
    size_t capacity, seen;
    uint64_t generator;
};

/* A shuffle, built as the items come, of which only the first `capacity` places are kept. */
static void sample_add(struct sample *sample, struct ip_addr ip)
{
    size_t last = sample->seen++, place = random_below_from(&sample->generator, sample->seen);
    if (place >= sample->capacity)
        return;
    if (last < sample->capacity && place != last)
        sample->items[last] = sample->items[place];
    sample->items[place] = ip;
}

static void sample_addresses(const struct mesh_index *mesh, const struct service *service,
                             const struct name_query *query, struct sample *sample)
{
    for (uint32_t i = 0; i < service->address_count; i++) {
        const struct network_address *address = &service->addresses[i];
        if (network_address_is_host(address) && ip_addr_family(&address->range.addr) == query->family &&
            text_equal(address->network, query->client->network))
            sample_add(sample, address->range.addr);
    }
    struct endpoints endpoints = has_host_address(service) ? (struct endpoints){0} : mesh_endpoints(mesh, service);
    for (size_t i = 0; i < endpoints.count; i++) {
        const struct workload *workload = endpoints.items[i].workload;
        if (!service_admits_health(service, workload) || !text_equal(workload->network, query->client->network))
            continue;
        const struct ip_addr *ip = workload_address(workload, query->family);
        if (ip)
            sample_add(sample, *ip);
    }
}

bool mesh_resolve(const struct mesh_index *mesh, const struct name_query *query, struct ip_addr *addresses,
                  size_t capacity, struct name_answer *ret)
{
    struct slice asked = query->name;
    slice_take_suffix(&asked, ".");
    struct name name = join(asked, (struct slice){0});
    struct lookup lookup = {
        .mesh = mesh,
        .search = {query->client->namespace, query->preferred_namespace, is_answerable, lookup.in_services.text},
        .in_namespace = join(SLICE_LITERAL("."), slice_of_text(query->client->namespace)),
        .in_services = join(SLICE_LITERAL(".svc."), slice_of_text(query->cluster_domain)),
        .in_cluster = join(SLICE_LITERAL("."), slice_of_text(query->cluster_domain)),
    };
    append(&lookup.in_namespace, name_slice(&lookup.in_services));
    struct slice alias = {0};
    if (name.too_long || slice_contains(asked, '\0') || !find_service(&lookup, name_slice(&name), &alias))
        return false;

    struct sample sample = {addresses, capacity, .generator = query->random};
    if (service_allows_family(lookup.found, query->family))
        sample_addresses(mesh, lookup.found, query, &sample);
    *ret = (struct name_answer){.service = lookup.found, .address_count = min_size(sample.seen, capacity)};
    return slice_copy_text(alias, ret->alias, sizeof(ret->alias));
}
