/* The network below the mesh: NetworkPolicies, Cilium and Calico. */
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

static bool is_on(const json_t *config_map, const char *key)
{
    return text_equal(JSON_TEXT(config_map, "data", key), "true");
}

static void check_cilium(const json_t *config, struct findings *findings)
{
    const char *replacement = JSON_TEXT(config, "data", "kube-proxy-replacement");
    bool balances_sockets =
        is_on(config, "bpf-lb-sock") || text_equal(replacement, "strict") || text_equal(replacement, "true");
    const struct {
        bool is_wrong;
        const char *field, *text;
        struct finding_type type;
    } settings[] = {
        {is_on(config, "cni-exclusive"),
         "data.cni-exclusive",
         "Cilium removes the mesh's CNI file",
         {"LAT0131", FINDING_ERROR, "set Cilium's cni.exclusive=false"}},
        {balances_sockets && !is_on(config, "bpf-lb-sock-hostns-only"),
         "data.bpf-lb-sock-hostns-only",
         "Cilium picks a Service's endpoint before the proxy sees the connection",
         {"LAT0132", FINDING_ERROR, "set Cilium's socketLB.hostNamespaceOnly=true"}},
        {is_on(config, "enable-bpf-masquerade"),
         "data.enable-bpf-masquerade",
         "the kubelet's probes of pods in the mesh fail",
         {"LAT0133", FINDING_ERROR, "set Cilium's bpf.masquerade=false"}},
    };
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (settings[i].is_wrong)
            findings_add(findings, &settings[i].type,
                         place_in(object_ref_of(KIND_CONFIG_MAP, config), settings[i].field), "%s", settings[i].text);
    }
}

static void check_calico(const json_t *felix, struct findings *findings)
{
    static const struct finding_type type = {"LAT0134", FINDING_ERROR, "set bpfConnectTimeLoadBalancing: Disabled"};
    const json_t *spec = JSON_AT(felix, "spec");
    if (json_is_true(JSON_AT(spec, "bpfEnabled")) &&
        (!text_equal(JSON_TEXT(spec, "bpfConnectTimeLoadBalancing"), "Disabled") ||
         json_is_true(JSON_AT(spec, "bpfConnectTimeLoadBalancingEnabled"))))
        findings_add(findings, &type,
                     (struct place){"FelixConfiguration", NULL, "default", .field = "spec.bpfConnectTimeLoadBalancing"},
                     "Calico picks a Service's endpoint before the proxy sees the connection");
}

void check_network_plugin(struct cluster *cluster, struct findings *findings)
{
    static const struct {
        const char *name, *group, *path;
        void (*check)(const json_t *config, struct findings *findings);
    } plugins[] = {
        {"Cilium", NULL, "/api/v1/namespaces/kube-system/configmaps/cilium-config", check_cilium},
        {"Calico", "crd.projectcalico.org", "/apis/crd.projectcalico.org/v1/felixconfigurations/default", check_calico},
    };
    for (size_t i = 0; i < ARRAY_LEN(plugins); i++) {
        AUTO_JSON json_t *config = NULL;
        bool is_served = true;
        AUTO_ERROR struct error *error =
            plugins[i].group ? cluster_has_group(cluster, plugins[i].group, &is_served) : NULL;
        if (!error && is_served)
            error = cluster_get(cluster, plugins[i].path, &config);
        if (error)
            command_warn("cannot look for %s's settings: %s", plugins[i].name, error->text);
        plugins[i].check(config, findings);
    }
}
