#include "kube/network_policy.h"

#include "base/text.h"
#include "kube/kind.h"
#include "kube/pod_ports.h"
#include "kube/selector.h"

const char *network_direction_name(enum network_direction direction)
{
    return direction == NETWORK_INGRESS ? "ingress" : "egress";
}

bool network_policy_isolates(const json_t *policy, enum network_direction direction, const json_t *pod)
{
    const json_t *selector = JSON_AT(policy, "spec", "podSelector"), *types = JSON_AT(policy, "spec", "policyTypes");
    if (json_is_true(JSON_AT(pod, "spec", "hostNetwork")) ||
        (selector && !label_selector_matches(selector, object_labels(pod))))
        return false;
    if (json_array_size(types) == 0)
        return direction == NETWORK_INGRESS || json_array_size(JSON_AT(policy, "spec", "egress")) > 0;
    for (size_t i = 0; i < json_array_size(types); i++) {
        if (text_equal(json_text(json_array_get(types, i)), direction == NETWORK_INGRESS ? "Ingress" : "Egress"))
            return true;
    }
    return false;
}

bool network_rule_admits_port(const json_t *rule, uint16_t port, const json_t *server)
{
    const json_t *entries = JSON_AT(rule, "ports");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *first = JSON_AT(entry, "port");
        const json_t *last = JSON_AT(entry, "endPort") ? JSON_AT(entry, "endPort") : first;
        if (port_is_tcp(entry) &&
            (!first || (json_is_string(first) ? port == pod_named_port(server, json_text(first), "TCP")
                                              : port >= json_integer_value(first) && port <= json_integer_value(last))))
            return true;
    }
    return json_array_size(entries) == 0;
}

static bool range_has(const json_t *text, const struct ip_addr *ip)
{
    struct ip_range range;
    return ip_range_parse(slice_of_text(json_text(text)), &range) && ip_range_contains(&range, ip);
}

static bool block_has(const json_t *block, const struct ip_addr *ip)
{
    const json_t *exceptions = JSON_AT(block, "except");
    for (size_t i = 0; i < json_array_size(exceptions); i++) {
        if (range_has(json_array_get(exceptions, i), ip))
            return false;
    }
    return range_has(JSON_AT(block, "cidr"), ip);
}

/* The API server gives every namespace a label with its name, which a manifest lacks. */
static bool selects_namespace(const json_t *selector, const struct network_end *end)
{
    AUTO_JSON json_t *labels = json_pack("{ss}", "kubernetes.io/metadata.name", object_namespace(end->pod));
    json_object_update(labels, object_labels(end->namespace));
    return label_selector_matches(selector, labels);
}

static bool peer_matches(const json_t *policy, const json_t *peer, const struct network_end *end)
{
    if (JSON_AT(peer, "ipBlock"))
        return block_has(JSON_AT(peer, "ipBlock"), &end->ip);
    const json_t *pods = JSON_AT(peer, "podSelector"), *namespaces = JSON_AT(peer, "namespaceSelector");
    return end->pod && !json_is_true(JSON_AT(end->pod, "spec", "hostNetwork")) &&
           (namespaces ? selects_namespace(namespaces, end)
                       : text_equal(object_namespace(end->pod), object_namespace(policy))) &&
           (!pods || label_selector_matches(pods, object_labels(end->pod)));
}

bool network_policy_admits(const json_t *policy, enum network_direction direction,
                           const struct network_connection *connection)
{
    bool is_ingress = direction == NETWORK_INGRESS;
    const json_t *rules = JSON_AT(policy, "spec", network_direction_name(direction));
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i), *peers = JSON_AT(rule, is_ingress ? "from" : "to");
        bool matches = json_array_size(peers) == 0;
        for (size_t j = 0; !matches && j < json_array_size(peers); j++)
            matches =
                peer_matches(policy, json_array_get(peers, j), is_ingress ? &connection->client : &connection->server);
        if (matches && network_rule_admits_port(rule, connection->port, connection->server.pod))
            return true;
    }
    return false;
}
