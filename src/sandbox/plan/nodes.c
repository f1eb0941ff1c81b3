/* Nodes, and the place and addresses of each pod. */
#include "sandbox/plan/planner.h"

#include "base/text.h"
#include "kube/selector.h"
#include "sandbox/plan/layout.h"

static struct planner_node *add_node(struct planner *planner, const char *name)
{
    struct planner_node *node = NEW(struct planner_node);
    node->number = (uint32_t)planner->nodes.len + 1;
    node->object = planner_add(planner, object_new((struct object_ref){.kind = KIND_NODE, .name = name}));
    if (strlen(name) <= MAX_LABEL_LEN)
        planner_set_label(node->object, "kubernetes.io/hostname", name);
    planner_set_label(node->object, "kubernetes.io/os", "linux");
    json_t *ranges = json_array(), *addresses = json_array();
    for (size_t i = 0; i < layout_family_count(planner->options.dual_stack); i++) {
        struct ip_range range = layout_pod_range(layout_family(i), node->number);
        struct ip_addr ip = layout_node_ip(layout_family(i), node->number);
        json_array_append_new(ranges, json_string(ip_range_to_text(&range).text));
        json_array_append_new(addresses,
                              json_pack("{ss ss}", "type", "InternalIP", "address", ip_addr_to_text(&ip).text));
    }
    json_object_set_new(node->object, "spec",
                        json_pack("{sO so}", "podCIDR", json_array_get(ranges, 0), "podCIDRs", ranges));
    json_object_set_new(node->object, "status", json_pack("{so}", "addresses", addresses));
    VECTOR_PUSH(&planner->nodes, node);
    map_put_text(&planner->nodes_by_name, object_name(node->object), node);
    return node;
}

static struct planner_node *add_numbered_node(struct planner *planner)
{
    for (size_t number = 1;; number++) {
        AUTO_FREE char *name = xasprintf("node%zu", number);
        if (!map_get_text(&planner->nodes_by_name, name))
            return add_node(planner, name);
    }
}

/* An imagined cluster gains the node if it lacks it. `manifest` and `field` are to blame for a failure. */
static struct error *find_node(struct planner *planner, const char *name, const json_t *manifest, const char *field,
                               struct planner_node **ret)
{
    struct planner_node *node = map_get_text(&planner->nodes_by_name, name);
    if (!node && !planner->imagined) {
        AUTO_FREE char *rest = planner->nodes.len > 1 ? xasprintf(" to node%zu", planner->nodes.len) : xstrdup("");
        return planner_refuse(planner, manifest, field, "there is no node %s: the sandbox has node1%s (see --nodes)",
                              name, rest);
    }
    if (!node && planner->nodes.len == LAYOUT_MAX_NODES)
        return planner_refuse(planner, manifest, field, "that makes more than %d nodes", LAYOUT_MAX_NODES);
    *ret = node ? node : add_node(planner, name);
    return NULL;
}

static struct error *add_named_node(struct planner *planner, const json_t *manifest)
{
    enum kind kind = plan_ref_of(manifest).kind;
    struct planner_node *node = NULL;
    if (kind != KIND_NODE) {
        const char *name =
            JSON_TEXT(kind == KIND_POD ? manifest : object_pod_template(kind, manifest), "spec", "nodeName");
        /* Early, so that a DaemonSet covers them. */
        return planner->imagined && *name ? find_node(planner, name, manifest, "spec", &node) : NULL;
    }
    TRY(find_node(planner, object_name(manifest), manifest, "metadata.name", &node));
    planner_take_metadata(node->object, manifest);
    return NULL;
}

struct error *planner_add_nodes(struct planner *planner)
{
    while (planner->nodes.len < planner->options.node_count)
        add_numbered_node(planner);
    VECTOR_FOR_EACH (manifest, &planner->manifests)
        TRY(add_named_node(planner, *manifest));
    return NULL;
}

static bool is_selected(const struct planner_node *node, const json_t *selector)
{
    return labels_include(object_labels(node->object), selector);
}

/* NULL if it selects no node: the pools that real manifests ask for do not exist here. */
static const json_t *usable_selector(const struct planner *planner, const json_t *pod_spec)
{
    const json_t *selector = JSON_AT(pod_spec, "nodeSelector");
    VECTOR_FOR_EACH (node, &planner->nodes) {
        if (is_selected(*node, selector))
            return selector;
    }
    return NULL;
}

bool planner_node_suits(const struct planner *planner, const struct planner_node *node, const json_t *pod_spec)
{
    return is_selected(node, usable_selector(planner, pod_spec));
}

static bool is_on_host_network(const struct planned_pod *pod)
{
    return json_is_true(JSON_AT(pod->object, "spec", "hostNetwork"));
}

static json_t *running_status(const struct planner *planner, const struct planned_pod *pod)
{
    json_t *ips = json_array();
    for (size_t i = 0; i < layout_family_count(planner->options.dual_stack); i++) {
        int family = layout_family(i);
        struct ip_addr ip = pod->host ? layout_pod_ip(family, pod->node, pod->host) : layout_node_ip(family, pod->node);
        json_array_append_new(ips, json_pack("{ss}", "ip", ip_addr_to_text(&ip).text));
    }
    struct ip_addr node_ip = layout_node_ip(AF_INET, pod->node);
    return json_pack("{ss ss sO so s[{ss ss}]}", "phase", "Running", "hostIP", ip_addr_to_text(&node_ip).text, "podIP",
                     JSON_AT(json_array_get(ips, 0), "ip"), "podIPs", ips, "conditions", "type", "Ready", "status",
                     "True");
}

static void settle(struct planner *planner, struct planned_pod *pod, struct planner_node *node, uint32_t host)
{
    pod->node = node->number;
    pod->host = host;
    node->host_taken[host] = true;
    node->pod_count++;
    json_object_set_new(JSON_AT(pod->object, "spec"), "nodeName", json_string(object_name(node->object)));
    json_object_set_new(pod->object, "status", running_status(planner, pod));
}

static uint32_t next_free_host(struct planner *planner, const struct planner_node *node)
{
    uint8_t *last = &planner->plan->last_hosts[node->number];
    for (int tries = 0; tries < LAYOUT_PODS_PER_NODE; tries++) {
        *last = *last < LAYOUT_FIRST_POD_HOST || *last == LAYOUT_LAST_POD_HOST ? LAYOUT_FIRST_POD_HOST : *last + 1;
        struct ip_addr v4 = layout_pod_ip(AF_INET, node->number, *last);
        struct ip_addr v6 = layout_pod_ip(AF_INET6, node->number, *last);
        if (!node->host_taken[*last] && !planner_ip_is_taken(planner, &v4) && !planner_ip_is_taken(planner, &v6))
            return *last;
    }
    return 0;
}

static uint32_t siblings_on(const struct planner_node *node, const struct pod_draft *draft)
{
    return node->sibling_source == draft->source ? node->sibling_count : 0;
}

static void count_sibling(struct planner_node *node, const struct pod_draft *draft)
{
    node->sibling_count = siblings_on(node, draft) + 1;
    node->sibling_source = draft->source;
}

/* The node with the fewest pods of the same workload, and then the fewest in all. NULL if all are full. */
static struct planner_node *choose_node(const struct planner *planner, const struct pod_draft *draft)
{
    const json_t *selector = usable_selector(planner, JSON_AT(draft->pod->object, "spec"));
    struct planner_node *best = NULL;
    VECTOR_FOR_EACH (each, &planner->nodes) {
        struct planner_node *node = *each;
        if (node->pod_count >= LAYOUT_PODS_PER_NODE || !is_selected(node, selector))
            continue;
        if (!best || siblings_on(node, draft) < siblings_on(best, draft) ||
            (siblings_on(node, draft) == siblings_on(best, draft) && node->pod_count < best->pod_count))
            best = node;
    }
    return best;
}

static struct error *place(struct planner *planner, const struct pod_draft *draft)
{
    const char *wanted = JSON_TEXT(draft->pod->object, "spec", "nodeName");
    struct planner_node *node = NULL;
    if (*wanted)
        TRY(find_node(planner, wanted, draft->source, draft->node_field, &node));
    else
        node = choose_node(planner, draft);
    if (!node && planner->imagined && planner->nodes.len < LAYOUT_MAX_NODES)
        node = add_numbered_node(planner);
    uint32_t host = node && !is_on_host_network(draft->pod) ? next_free_host(planner, node) : 0;
    if (!node || (host == 0 && !is_on_host_network(draft->pod)))
        return planner_refuse(planner, draft->source, *wanted ? draft->node_field : "spec",
                              "there is no room for pod %s: a node holds %d pods (see --nodes)",
                              object_name(draft->pod->object), LAYOUT_PODS_PER_NODE);
    draft->pod->serial = ++planner->plan->last_serial;
    settle(planner, draft->pod, node, host);
    return NULL;
}

struct error *planner_place_pods(struct planner *planner)
{
    VECTOR_FOR_EACH (draft, &planner->drafts) {
        const struct planned_pod *old =
            planner->previous ? map_get_text(&planner->previous->pods_by_key, draft->pod->key) : NULL;
        if (old && old->fingerprint == draft->pod->fingerprint) {
            draft->pod->serial = old->serial;
            settle(planner, draft->pod, planner->nodes.items[old->node - 1], old->host);
        }
    }
    VECTOR_FOR_EACH (draft, &planner->drafts) {
        if (!draft->pod->node && !draft->exported && *JSON_TEXT(draft->pod->object, "spec", "nodeName"))
            TRY(place(planner, draft));
    }
    VECTOR_FOR_EACH (draft, &planner->drafts) {
        if (draft->exported)
            continue;
        if (!draft->pod->node)
            TRY(place(planner, draft));
        count_sibling(planner->nodes.items[draft->pod->node - 1], draft);
    }
    return NULL;
}
