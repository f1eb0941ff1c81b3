#include "sandbox/services/discovery.h"

#include "base/text.h"
#include "kube/kind.h"
#include "kube/pod_ports.h"
#include "kube/selector.h"
#include "sandbox/plan/layout.h"

struct family_rules {
    const char *keyword;
    /* By number of endpoints, the elements of a map from (address, protocol, port, dice roll) to an endpoint. Maps
     * keep the script small, which matters: in a user namespace a transaction must fit one socket buffer. */
    VECTOR(struct buffer) choices;
    struct buffer service_ips;
    json_t *endpoint_ips;
};

static json_t *selected_pods(const json_t *service, const json_t *pods)
{
    const json_t *selector = JSON_AT(service, "spec", "selector");
    json_t *selected = json_array();
    if (json_object_size(selector) == 0)
        return selected;
    JSON_FOR_EACH (pod, pods) {
        if (text_equal(object_namespace(pod), object_namespace(service)) &&
            labels_include(object_labels(pod), selector))
            json_array_append(selected, pod);
    }
    return selected;
}

static bool find_pod_ip(const json_t *pod, int family, struct ip_addr *ret)
{
    JSON_FOR_EACH (entry, JSON_AT(pod, "status", "podIPs")) {
        if (ip_addr_parse(slice_of_text(JSON_TEXT(entry, "ip")), ret) && ip_addr_family(ret) == family)
            return true;
    }
    return false;
}

static void add_pod_ips(json_t *addresses, const json_t *service, const json_t *pod)
{
    JSON_FOR_EACH (family, JSON_AT(service, "spec", "ipFamilies")) {
        struct ip_addr ip;
        if (find_pod_ip(pod, text_equal(json_text(family), "IPv6") ? AF_INET6 : AF_INET, &ip))
            json_array_append_new(addresses, json_string(ip_addr_to_text(&ip).text));
    }
}

static void add_headless_names(json_t *names, const char *name, const json_t *service, const json_t *pods)
{
    AUTO_JSON json_t *members = selected_pods(service, pods);
    AUTO_JSON json_t *all = json_array();
    JSON_FOR_EACH (pod, members) {
        const char *hostname = JSON_TEXT(pod, "spec", "hostname");
        add_pod_ips(all, service, pod);
        if (*hostname && text_equal(JSON_TEXT(pod, "spec", "subdomain"), object_name(service))) {
            AUTO_FREE char *own_name = xasprintf("%s.%s", hostname, name);
            json_t *own = json_array();
            add_pod_ips(own, service, pod);
            json_object_set_new(names, own_name, own);
        }
    }
    if (json_array_size(all) > 0)
        json_object_set(names, name, all);
}

json_t *discovery_names(const json_t *services, const json_t *pods)
{
    json_t *names = json_object();
    JSON_FOR_EACH (service, services) {
        const json_t *spec = JSON_AT(service, "spec");
        AUTO_FREE char *name = xasprintf("%s.%s.svc." CLUSTER_DOMAIN, object_name(service), object_namespace(service));
        if (text_equal(JSON_TEXT(spec, "type"), "ExternalName")) {
            struct slice alias = slice_of_text(JSON_TEXT(spec, "externalName"));
            slice_take_suffix(&alias, ".");
            json_object_set_new(names, name, json_stringn((const char *)alias.data, alias.len));
        } else if (text_equal(JSON_TEXT(spec, "clusterIP"), "None")) {
            add_headless_names(names, name, service, pods);
        } else {
            json_object_set(names, name, JSON_AT(spec, "clusterIPs"));
        }
    }
    return names;
}

/* Zero if the pod has no such port. */
static uint16_t target_port(const json_t *port, const json_t *pod)
{
    const json_t *target = JSON_AT(port, "targetPort");
    if (json_is_integer(target))
        return (uint16_t)json_integer_value(target);
    return pod_named_port(pod, json_text(target), port_protocol(port));
}

static int protocol_number(const char *name)
{
    return text_equal(name, "UDP") ? IPPROTO_UDP : text_equal(name, "SCTP") ? IPPROTO_SCTP : IPPROTO_TCP;
}

/* Only numbers and addresses that were parsed reach the script. */
static void add_port(struct family_rules *rules, const struct ip_addr *ip, const json_t *port, const json_t *members)
{
    AUTO_VECTOR VECTOR(struct ip_port) endpoints = {0};
    JSON_FOR_EACH (pod, members) {
        struct ip_port endpoint = {.port = target_port(port, pod)};
        if (endpoint.port && find_pod_ip(pod, ip_addr_family(ip), &endpoint.ip))
            VECTOR_PUSH(&endpoints, endpoint);
    }
    while (rules->choices.len <= endpoints.len)
        VECTOR_PUSH(&rules->choices, (struct buffer){0});
    for (size_t i = 0; i < endpoints.len; i++) {
        struct address_text endpoint = ip_addr_to_text(&endpoints.items[i].ip);
        buffer_printf(&rules->choices.items[endpoints.len], "      %s . %d . %u . %zu : %s . %u,\n",
                      ip_addr_to_text(ip).text, protocol_number(JSON_TEXT(port, "protocol")),
                      (uint16_t)json_integer_value(JSON_AT(port, "port")), i, endpoint.text, endpoints.items[i].port);
        json_object_set_new(rules->endpoint_ips, endpoint.text, json_true());
    }
}

static void add_service(struct family_rules rules[2], const json_t *service, const json_t *pods)
{
    AUTO_JSON json_t *members = selected_pods(service, pods);
    JSON_FOR_EACH (text, JSON_AT(service, "spec", "clusterIPs")) {
        struct ip_addr ip;
        if (!ip_addr_parse(slice_of_text(json_text(text)), &ip))
            continue;
        struct family_rules *family = &rules[ip_addr_family(&ip) == AF_INET6];
        buffer_printf(&family->service_ips, "%s, ", ip_addr_to_text(&ip).text);
        JSON_FOR_EACH (port, JSON_AT(service, "spec", "ports"))
            add_port(family, &ip, port, members);
    }
}

static void write_family(struct buffer *out, const struct family_rules *rules)
{
    const char *ip = rules->keyword;
    buffer_add_text(out, "  chain balance {\n");
    for (size_t count = 1; count < rules->choices.len; count++) {
        if (rules->choices.items[count].len > 0)
            buffer_printf(out,
                          "    dnat %s to %s daddr . meta l4proto . th dport . numgen random mod %zu map {\n%s    }\n",
                          ip, ip, count, buffer_text(&rules->choices.items[count]));
    }
    buffer_add_text(out, "  }\n  chain unserved {\n");
    if (rules->service_ips.len > 0)
        buffer_printf(out, "    %s daddr { %s} goto refuse\n", ip, buffer_text(&rules->service_ips));
    buffer_add_text(out, "  }\n  chain hairpin {\n");
    if (json_object_size(rules->endpoint_ips) > 0) {
        buffer_printf(out, "    %s saddr . %s daddr { ", ip, ip);
        const char *address;
        json_t *unused;
        json_object_foreach (rules->endpoint_ips, address, unused)
            buffer_printf(out, "%s . %s, ", address, address);
        buffer_add_text(out, "} masquerade\n");
    }
    buffer_add_text(out, "  }\n");
}

/* A packet that comes from the router and would go back there is for a pod address that is not in use. */
static const char frame[] = "table inet services\n"
                            "delete table inet services\n"
                            "table inet services {\n"
                            "  chain balance {}\n"
                            "  chain unserved {}\n"
                            "  chain hairpin {}\n"
                            "  chain refuse { meta l4proto tcp reject with tcp reset; reject; }\n"
                            "  chain from_pods { type nat hook prerouting priority -100; jump balance; }\n"
                            "  chain from_node { type nat hook output priority -100; jump balance; }\n"
                            "  chain leaving { type nat hook postrouting priority 100; jump hairpin; }\n"
                            "  chain sent { type filter hook output priority 0; ct state new jump unserved; }\n"
                            "  chain forwarded {\n"
                            "    type filter hook forward priority 0\n"
                            "    iifname \"eth0\" oifname \"eth0\" goto refuse\n"
                            "    ct state new jump unserved\n"
                            "  }\n"
                            "}\n";

void discovery_write_rules(struct buffer *out, const json_t *services, const json_t *pods)
{
    struct family_rules rules[] = {
        {.keyword = "ip", .endpoint_ips = json_object()},
        {.keyword = "ip6", .endpoint_ips = json_object()},
    };
    JSON_FOR_EACH (service, services)
        add_service(rules, service, pods);
    buffer_add_text(out, frame);
    for (struct family_rules *family = rules; family < rules + ARRAY_LEN(rules); family++) {
        buffer_add_text(out, "table inet services {\n");
        write_family(out, family);
        buffer_add_text(out, "}\n");
        VECTOR_FOR_EACH (elements, &family->choices)
            buffer_done(elements);
        VECTOR_DONE(&family->choices);
        buffer_done(&family->service_ips);
        json_decref(family->endpoint_ips);
    }
}
