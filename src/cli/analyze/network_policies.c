/* NetworkPolicies that admit an application's port, and so block the tunnels that carry it. */
#include "cli/analyze/analysis.h"

#include "kube/network_policy.h"
#include "kube/pod_ports.h"
#include "mesh/dns_message.h"
#include "mesh/ports.h"

static const struct finding_type blocks_tunnels = {
    "LAT0130", FINDING_WARNING, "add TCP port 15008 to the rule, and limit ports with an AuthorizationPolicy"};

static bool is_about_pods(const json_t *rule, enum network_direction direction)
{
    const json_t *peers = JSON_AT(rule, direction == NETWORK_INGRESS ? "from" : "to");
    bool has_pods = json_array_size(peers) == 0, has_tcp = false;
    JSON_FOR_EACH (peer, peers)
        has_pods |= !JSON_AT(peer, "ipBlock");
    JSON_FOR_EACH (port, JSON_AT(rule, "ports"))
        has_tcp |= port_is_tcp(port) && json_integer_value(JSON_AT(port, "port")) != DNS_PORT;
    return has_pods && has_tcp;
}

static bool may_tunnel(const struct analysis *analysis, enum network_direction direction, const json_t *pod)
{
    JSON_FOR_EACH (policy, analysis->objects[KIND_NETWORK_POLICY]) {
        if (!text_equal(object_namespace(policy), object_namespace(pod)) ||
            !network_policy_isolates(policy, direction, pod))
            continue;
        JSON_FOR_EACH (rule, JSON_AT(policy, "spec", network_direction_name(direction))) {
            if (network_rule_admits_port(rule, MESH_PORT_HBONE, pod))
                return true;
        }
    }
    return false;
}

static void check_direction(struct analysis *analysis, const json_t *policy, enum network_direction direction)
{
    const json_t *victim = NULL;
    JSON_FOR_EACH (pod, JSON_AT(analysis->pods_by_namespace, object_namespace(policy))) {
        if (!victim && pod_is_in_mesh(pod) && network_policy_isolates(policy, direction, pod) &&
            !may_tunnel(analysis, direction, pod))
            victim = pod;
    }
    JSON_FOR_EACH (rule, JSON_AT(policy, "spec", network_direction_name(direction))) {
        AUTO_FREE char *field = xasprintf("spec.%s[%zu].ports", network_direction_name(direction), rule_index);
        if (victim && is_about_pods(rule, direction))
            findings_add(&analysis->findings, &blocks_tunnels,
                         place_in(object_ref_of(KIND_NETWORK_POLICY, policy), field),
                         "between %s and other pods of the mesh the network sees only port 15008, which is blocked",
                         object_name(victim));
    }
}

void check_network_policies(struct analysis *analysis)
{
    JSON_FOR_EACH (policy, analysis->objects[KIND_NETWORK_POLICY]) {
        check_direction(analysis, policy, NETWORK_INGRESS);
        check_direction(analysis, policy, NETWORK_EGRESS);
    }
}
