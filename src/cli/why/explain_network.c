#include "cli/why/explanation.h"

#include "mesh/ports.h"

static bool is_pod(const struct workload *workload)
{
    return workload && workload_is_pod(workload) && !workload_is_remote(workload);
}

static json_t *policies_of(const struct view *view, const struct workload *workload)
{
    return is_pod(workload) ? view_recall(view, KIND_NETWORK_POLICY, workload->namespace) : NULL;
}

static struct network_end end_at(const struct view *view, const struct workload *workload, const struct ip_addr *ip)
{
    struct network_end end = {.ip = ip ? *ip : (struct ip_addr){0}};
    if (is_pod(workload)) {
        end.pod = view_recall_one(view, (struct object_ref){KIND_POD, workload->namespace, workload->name});
        end.namespace = view_recall_one(view, (struct object_ref){KIND_NAMESPACE, NULL, workload->namespace});
    }
    return end;
}

/* Lists the policies that isolate the pod, unless one of them admits the connection. */
static bool is_blocked(json_t *policies, enum network_direction direction, const struct network_connection *connection,
                       struct buffer *names)
{
    const json_t *pod = (direction == NETWORK_INGRESS ? connection->server : connection->client).pod;
    const char *name;
    json_t *policy;
    json_object_foreach (policies, name, policy) {
        if (!pod || !network_policy_isolates(policy, direction, pod))
            continue;
        if (network_policy_admits(policy, direction, connection))
            return false;
        buffer_printf(names, "%s%s/%s", names->len > 0 ? ", " : "", object_namespace(policy), name);
    }
    return names->len > 0;
}

void explain_network(const struct view *view, const struct hop *hop, json_t *outcome)
{
    json_t *policies[] = {
        [NETWORK_INGRESS] = policies_of(view, hop->server), [NETWORK_EGRESS] = policies_of(view, hop->client)};
    /* What a network makes of a pod on its node's own addresses is not defined. */
    if (json_object_size(policies[NETWORK_INGRESS]) + json_object_size(policies[NETWORK_EGRESS]) == 0 ||
        hop->client->host_network || hop->client == hop->server)
        return;
    const struct network_connection connection = {
        end_at(view, hop->client, workload_address(hop->client, ip_addr_family(&hop->address.ip))),
        end_at(view, hop->server, &hop->address.ip), hop->address.port};
    for (enum network_direction direction = NETWORK_INGRESS; direction <= NETWORK_EGRESS; direction++) {
        AUTO_BUFFER struct buffer names = {0};
        if (!is_blocked(policies[direction], direction, &connection, &names))
            continue;
        AUTO_FREE char *reason =
            xasprintf("NetworkPolicy %s blocks port %u %s%s", buffer_text(&names), connection.port,
                      direction == NETWORK_INGRESS ? "into the server" : "out of the client",
                      connection.port == MESH_PORT_HBONE ? ", which carries all traffic between pods of the mesh" : "");
        outcome_add_note(outcome, "%s; %s", reason,
                         view->site.directory ? "the sandbox does not enforce it, but a cluster may"
                                              : "a network that does not enforce NetworkPolicy lets it by");
        if (view->site.directory)
            continue;
        outcome_refuse(outcome, "%s", reason);
        suggest_network_policy(view, direction, &connection, outcome);
    }
}
