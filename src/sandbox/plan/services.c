/* Services' defaults, IP families and cluster IPs. */
#include "sandbox/plan/planner.h"

#include "base/text.h"
#include "sandbox/plan/layout.h"

struct service_draft {
    const json_t *manifest;
    json_t *spec;
    bool headless;
    size_t count;
    int families[2];
    struct ip_addr ips[2];
};

static bool cluster_ip_at(const json_t *service, size_t index, struct ip_addr *ret)
{
    const char *text = json_text(json_array_get(JSON_AT(service, "spec", "clusterIPs"), index));
    if (index == 0)
        text = text_or(text, JSON_TEXT(service, "spec", "clusterIP"));
    return ip_addr_parse(slice_of_text(text), ret);
}

/* Zero if the manifest leaves it open. */
static int family_asked_at(const json_t *service, size_t index)
{
    struct ip_addr ip;
    if (cluster_ip_at(service, index, &ip))
        return ip_addr_family(&ip);
    const char *name = json_text(json_array_get(JSON_AT(service, "spec", "ipFamilies"), index));
    return text_equal(name, "IPv6") ? AF_INET6 : text_equal(name, "IPv4") ? AF_INET : 0;
}

bool service_requires_ipv6(const json_t *service)
{
    return text_equal(JSON_TEXT(service, "spec", "ipFamilyPolicy"), "RequireDualStack") ||
           family_asked_at(service, 0) == AF_INET6 || family_asked_at(service, 1) == AF_INET6;
}

static void set_default(json_t *object, const char *key, const char *value)
{
    if (text_is_empty(JSON_TEXT(object, key)))
        json_object_set_new(object, key, json_string(value));
}

static void default_ports(const json_t *ports)
{
    JSON_FOR_EACH (port, ports) {
        set_default(port, "protocol", "TCP");
        if (json_integer_value(JSON_AT(port, "targetPort")) == 0 && text_is_empty(JSON_TEXT(port, "targetPort")))
            json_object_set(port, "targetPort", JSON_AT(port, "port"));
    }
}

static struct error *choose_families(struct planner *planner, struct service_draft *draft)
{
    if (!planner->options.dual_stack && service_requires_ipv6(draft->manifest))
        return planner_refuse(planner, draft->manifest, "spec", "needs IPv6: start the sandbox with --dual-stack");
    set_default(draft->spec, "ipFamilyPolicy",
                family_asked_at(draft->manifest, 1) ? "RequireDualStack" : "SingleStack");
    bool single = text_equal(JSON_TEXT(draft->spec, "ipFamilyPolicy"), "SingleStack");
    draft->count = layout_family_count(planner->options.dual_stack && !single);
    draft->families[0] = family_asked_at(draft->manifest, 0) == AF_INET6 ? AF_INET6 : AF_INET;
    draft->families[1] = draft->families[0] == AF_INET ? AF_INET6 : AF_INET;
    if (draft->count == 2 && family_asked_at(draft->manifest, 1) == draft->families[0])
        return planner_refuse(planner, draft->manifest, "spec", "asks for the same IP family twice");
    draft->headless = text_equal(JSON_TEXT(draft->spec, "clusterIP"), "None") ||
                      text_equal(json_text(json_array_get(JSON_AT(draft->spec, "clusterIPs"), 0)), "None");
    return NULL;
}

static void take_ip(struct planner *planner, struct service_draft *draft, size_t index, struct ip_addr ip)
{
    draft->ips[index] = ip;
    json_object_set_new(planner->taken_ips, ip_addr_to_text(&ip).text,
                        json_string(object_ref_to_text(plan_ref_of(draft->manifest)).text));
}

static struct error *keep_previous_ip(struct planner *planner, struct service_draft *draft, size_t index)
{
    const json_t *old = plan_find(planner->previous, plan_ref_of(draft->manifest));
    struct ip_addr ip;
    if (cluster_ip_at(draft->manifest, index, &ip))
        return NULL;
    for (size_t i = 0; cluster_ip_at(old, i, &ip); i++) {
        if (ip_addr_family(&ip) == draft->families[index])
            take_ip(planner, draft, index, ip);
    }
    return NULL;
}

static struct error *take_asked_ip(struct planner *planner, struct service_draft *draft, size_t index)
{
    struct ip_addr ip;
    if (!cluster_ip_at(draft->manifest, index, &ip))
        return NULL;
    const char *holder = JSON_TEXT(planner->taken_ips, ip_addr_to_text(&ip).text);
    if (!planner->imagined && layout_reserves(&ip, planner->options.node_count))
        holder = "the sandbox itself";
    if (*holder)
        return planner_refuse(planner, draft->manifest, "spec.clusterIP", "%s is in use by %s",
                              ip_addr_to_text(&ip).text, holder);
    take_ip(planner, draft, index, ip);
    return NULL;
}

static struct error *allocate_ip(struct planner *planner, struct service_draft *draft, size_t index)
{
    uint32_t *last = &planner->plan->last_service;
    for (int tries = 0; draft->ips[index].len == 0; tries++) {
        if (tries > LAYOUT_LAST_SERVICE)
            return planner_refuse(planner, draft->manifest, "spec.clusterIP", "no service address is left");
        *last = *last < LAYOUT_FIRST_SERVICE || *last == LAYOUT_LAST_SERVICE ? LAYOUT_FIRST_SERVICE : *last + 1;
        struct ip_addr ip = layout_service_ip(draft->families[index], *last);
        if (!planner_ip_is_taken(planner, &ip))
            take_ip(planner, draft, index, ip);
    }
    return NULL;
}

static void write_addresses(const struct service_draft *draft)
{
    json_t *families = json_array(), *ips = draft->headless ? json_pack("[s]", "None") : json_array();
    for (size_t i = 0; i < draft->count; i++) {
        json_array_append_new(families, json_string(draft->families[i] == AF_INET ? "IPv4" : "IPv6"));
        if (!draft->headless)
            json_array_append_new(ips, json_string(ip_addr_to_text(&draft->ips[i]).text));
    }
    json_object_set(draft->spec, "clusterIP", json_array_get(ips, 0));
    json_object_set_new(draft->spec, "clusterIPs", ips);
    json_object_set_new(draft->spec, "ipFamilies", families);
}

struct error *planner_add_services(struct planner *planner)
{
    AUTO_VECTOR VECTOR(struct service_draft) drafts = {0};
    VECTOR_FOR_EACH (manifest, &planner->manifests) {
        if (plan_ref_of(*manifest).kind != KIND_SERVICE)
            continue;
        json_t *service = planner_add(planner, json_deep_copy(*manifest));
        struct service_draft draft = {.manifest = *manifest, .spec = json_ensure_object(service, "spec")};
        set_default(draft.spec, "type", "ClusterIP");
        set_default(draft.spec, "sessionAffinity", "None");
        default_ports(JSON_AT(draft.spec, "ports"));
        if (text_equal(JSON_TEXT(draft.spec, "type"), "ExternalName"))
            continue;
        TRY(choose_families(planner, &draft));
        VECTOR_PUSH(&drafts, draft);
    }
    /* In order of right to an address. */
    struct error *(*const steps[])(struct planner *, struct service_draft *, size_t) = {keep_previous_ip, take_asked_ip,
                                                                                        allocate_ip};
    for (size_t step = 0; step < ARRAY_LEN(steps); step++) {
        VECTOR_FOR_EACH (draft, &drafts) {
            for (size_t i = 0; i < draft->count && !draft->headless; i++)
                TRY(steps[step](planner, draft, i));
        }
    }
    VECTOR_FOR_EACH (draft, &drafts)
        write_addresses(draft);
    return NULL;
}
