#include "cli/why/question.h"

#include "base/text.h"
#include "mesh/dump.h"
#include "mesh/resolve.h"

#include <ctype.h>

static bool split_name(struct slice text, struct slice *ret_namespace, struct slice *ret_name)
{
    *ret_name = text;
    return slice_take_until(ret_name, '/', ret_namespace) && ret_namespace->len > 0 && ret_name->len > 0 &&
           !slice_contains(*ret_name, '/');
}

/* Whether it has the form of an IP, of NAMESPACE/NAME, or of a DNS name, whose last label is never a number. */
static bool is_host(struct slice host)
{
    struct ip_addr ip;
    struct slice namespace, label = {0};
    uint64_t number;
    if (ip_addr_parse(host, &ip))
        return true;
    if (slice_contains(host, '/'))
        return split_name(host, &namespace, &label);
    for (struct slice rest = host; slice_take_field(&rest, '.', &label);) {
        for (size_t i = 0; i < label.len; i++) {
            if (!isalnum(label.data[i]) && label.data[i] != '-' && label.data[i] != '_')
                return false;
        }
        if (label.len == 0)
            return false;
    }
    return host.len <= RESOLVE_MAX_NAME_LEN + 1 && !slice_parse_uint(label, UINT64_MAX, &number);
}

struct error *question_parse(struct question *question, const char *client, const char *destination)
{
    if (!split_name(slice_of_text(client), &question->client_namespace, &question->client_name))
        return error_new(EINVAL, "the client must be NAMESPACE/NAME, not \"%s\"", client);
    question->destination = destination;
    if (!host_port_split(slice_of_text(destination), &question->host, &question->port) || !is_host(question->host))
        return error_new(EINVAL,
                         "the destination must be HOST:PORT, IP:PORT, [IPv6]:PORT or NAMESPACE/NAME:PORT, with a port "
                         "from 1 to 65535, not \"%s\"",
                         destination);
    return NULL;
}

/* The pod of that name, or else the first pod of that workload. */
static const struct workload *find_pod(const struct mesh_index *mesh, struct slice namespace, struct slice name)
{
    const struct workload *first = NULL;
    size_t cursor = 0;
    for (const struct workload *pod; (pod = mesh_next_workload(mesh, &cursor));) {
        if (!slice_is(namespace, pod->namespace) || !workload_is_pod(pod) || workload_is_remote(pod))
            continue;
        if (slice_is(name, pod->name))
            return pod;
        if (slice_is(name, pod->workload_name) && (!first || strcmp(pod->name, first->name) < 0))
            first = pod;
    }
    return first;
}

static bool has_namespace(const struct mesh_index *mesh, struct slice name)
{
    AUTO_FREE char *namespace = slice_dup(name);
    AUTO_VECTOR struct resource_list workloads = mesh_list(mesh, MESH_WORKLOADS, namespace);
    AUTO_VECTOR struct resource_list services = mesh_list(mesh, MESH_SERVICES, namespace);
    return workloads.len + services.len > 0;
}

static void dial_pod(struct question *question, const struct workload *pod)
{
    for (uint32_t i = 0; i < question->client->address_count && question->addresses.len == 0; i++) {
        const struct ip_addr *ip = workload_address(pod, ip_addr_family(&question->client->addresses[i]));
        if (ip)
            VECTOR_PUSH(&question->addresses, *ip);
    }
}

static int compare_addresses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ip_addr));
}

/* Asks the mesh's DNS, in the first of the client's families that gives an address. */
static bool dial_name(struct question *question, const struct mesh_index *mesh, struct slice name)
{
    const struct workload *client = question->client;
    for (uint32_t i = 0; i < client->address_count && question->addresses.len == 0; i++) {
        struct name_query query = {name, ip_addr_family(&client->addresses[i]), client,
                                   .cluster_domain = question->cluster_domain};
        struct name_answer answer;
        if (!mesh_resolve(mesh, &query, NULL, 0, &answer))
            return false;
        if (!client->hbone && !service_is_of_kubernetes(answer.service)) /* It asks the cluster's DNS. */
            return false;
        question->service = answer.service;
        size_t most = answer.service->address_count + mesh_endpoints(mesh, answer.service).count;
        AUTO_FREE struct ip_addr *addresses = xcalloc(most + 1, sizeof(*addresses));
        mesh_resolve(mesh, &query, addresses, most, &answer);
        for (size_t j = 0; j < answer.address_count; j++)
            VECTOR_PUSH(&question->addresses, addresses[j]);
    }
    VECTOR_SORT(&question->addresses, compare_addresses);
    return question->service != NULL;
}

/* "db-0.db", which the cluster's own DNS answers for the pods of a StatefulSet. */
static bool dial_member(struct question *question, const struct mesh_index *mesh)
{
    struct name_query query = {question->host, AF_INET, question->client, .cluster_domain = question->cluster_domain};
    struct name_answer answer;
    struct slice name;
    if (!slice_take_until(&query.name, '.', &name) || !mesh_resolve(mesh, &query, NULL, 0, &answer))
        return false;
    const struct workload *pod = find_pod(mesh, slice_of_text(answer.service->namespace), name);
    if (!pod || !slice_is(name, pod->name) || !workload_membership(pod, answer.service->key))
        return false;
    question->service = answer.service;
    dial_pod(question, pod);
    return true;
}

/* A misspelt service must not pass for a host on the Internet, to which everything is allowed. */
static bool looks_internal(const struct question *question, const struct mesh_index *mesh)
{
    struct slice host = question->host, last_label = host;
    size_t labels = 0;
    for (struct slice rest = host; slice_take_field(&rest, '.', &last_label);)
        labels++;
    slice_take_suffix(&host, ".");
    bool is_in_cluster = slice_take_suffix(&host, question->cluster_domain) && slice_ends_with(host, ".");
    return labels == 1 || is_in_cluster || slice_is(last_label, "svc") || has_namespace(mesh, last_label);
}

static struct error *dial_object(struct question *question, const struct mesh_index *mesh, struct slice namespace,
                                 struct slice name)
{
    const struct workload *pod = find_pod(mesh, namespace, name);
    AUTO_FREE char *hostname =
        xasprintf("%.*s.%.*s.svc.%s", SLICE_ARGS(name), SLICE_ARGS(namespace), question->cluster_domain);
    AUTO_FREE char *entry_uid = xasprintf("%s/networking.istio.io/WorkloadEntry/%.*s", question->client->cluster_id,
                                          SLICE_ARGS(question->host));
    pod = pod ? pod : mesh_workload(mesh, entry_uid);
    if (pod)
        dial_pod(question, pod);
    else if (!dial_name(question, mesh, slice_of_text(hostname)))
        return error_new(EINVAL, "there is no running pod, workload or service %.*s", SLICE_ARGS(question->host));
    return NULL;
}

/* A ServiceEntry that has no single address leaves its name to the real DNS. */
static void dial_outside(struct question *question, const struct mesh_index *mesh)
{
    struct slice rest = question->host, label;
    slice_take_suffix(&rest, ".");
    const char *namespace = question->client->namespace;
    const struct service *entry = mesh_service_named(mesh, rest, namespace);
    while (!entry && slice_take_until(&rest, '.', &label)) {
        AUTO_FREE char *wildcard = xasprintf("*.%.*s", SLICE_ARGS(rest));
        entry = mesh_service_named(mesh, slice_of_text(wildcard), namespace);
    }
    question->external = true;
    question->service = question->client->hbone ? entry : NULL;
    for (uint32_t i = 0; question->service && i < entry->address_count && question->addresses.len == 0; i++) {
        if (workload_address(question->client, ip_addr_family(&entry->addresses[i].range.addr)))
            VECTOR_PUSH(&question->addresses, entry->addresses[i].range.addr);
    }
}

struct error *question_resolve(struct question *question, const struct mesh_index *mesh, const char *cluster_domain)
{
    question->cluster_domain = cluster_domain;
    question->client = find_pod(mesh, question->client_namespace, question->client_name);
    if (!question->client)
        return error_new(EINVAL, "there is no running pod or workload %.*s/%.*s; 'lateen get workloads' lists them",
                         SLICE_ARGS(question->client_namespace), SLICE_ARGS(question->client_name));
    struct ip_addr ip = ip_addr_loopback(AF_INET);
    struct slice namespace, name;
    if (slice_is(question->host, "localhost") || ip_addr_parse(question->host, &ip)) {
        VECTOR_PUSH(&question->addresses, ip);
        return NULL;
    }
    if (split_name(question->host, &namespace, &name))
        return dial_object(question, mesh, namespace, name);
    if (slice_is(question->host, question->client->name)) { /* It is in the pod's /etc/hosts, which comes before DNS. */
        dial_pod(question, question->client);
        return NULL;
    }
    if (dial_name(question, mesh, question->host) || dial_member(question, mesh))
        return NULL;
    if (looks_internal(question, mesh))
        return error_new(EINVAL, "\"%.*s\" names no service, seen from namespace %s; 'lateen get services' lists them",
                         SLICE_ARGS(question->host), question->client->namespace);
    dial_outside(question, mesh);
    return NULL;
}

void question_done(struct question *question)
{
    VECTOR_DONE(&question->addresses);
}
