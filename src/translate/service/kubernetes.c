#include "translate/service/kubernetes.h"

#include "kube/pod_ports.h"
#include "translate/service/traits.h"

enum { DEFAULT_AFFINITY_SECONDS = 10800 };

static bool add_ip(struct service_host *host, struct ip_range *ranges, const char *text)
{
    struct ip_addr ip;
    if (*text == '\0' || text_equal(text, "None"))
        return true;
    if (host->address_count == FAMILY_COUNT || !ip_addr_parse(slice_of_text(text), &ip))
        return false;
    ranges[host->address_count++] = (struct ip_range){ip, ip.len * 8};
    return true;
}

static bool read_host(const struct translator *translator, const json_t *spec, struct service_record *service)
{
    struct record *record = &service->base;
    struct ip_range *ranges = ARENA_NEW(&record->arena, struct ip_range, FAMILY_COUNT);
    const char *name = arena_printf(&record->arena, "%s.%s.svc.%s", record->name, record->scope->name,
                                    translator->settings.cluster_domain);
    service->hosts = ARENA_COPY(&record->arena, &((struct service_host){service, name, .addresses = ranges}), 1);
    service->hosts->cluster_ips = ARENA_NEW(&record->arena, struct cluster_ip, FAMILY_COUNT);
    service->host_count = 1;
    const json_t *ips = JSON_AT(spec, "clusterIPs");
    for (size_t i = 0; i < json_array_size(ips); i++) {
        if (!add_ip(service->hosts, ranges, json_text(json_array_get(ips, i))))
            return false;
    }
    return json_array_size(ips) > 0 || add_ip(service->hosts, ranges, JSON_TEXT(spec, "clusterIP"));
}

static bool read_port(struct arena *arena, const json_t *json, struct service_port *ret)
{
    struct port_mapping *mapping = &ret->mapping;
    const json_t *target = JSON_AT(json, "targetPort");
    if (!port_from_json(JSON_AT(json, "port"), &mapping->service_port))
        return false;
    ret->tcp = port_is_tcp(json);
    if (!text_equal(port_protocol(json), "UDP"))
        mapping->app_protocol = app_protocol_of_port(text_or(JSON_TEXT(json, "appProtocol"), JSON_TEXT(json, "name")),
                                                     mapping->service_port);
    ret->name = keep_text(arena, JSON_TEXT(json, "name"));
    ret->target_name = keep_text(arena, json_text(target));
    if (json_integer_value(target) != 0)
        return port_from_json(target, &mapping->target_port);
    mapping->target_port = *ret->target_name ? 0 : mapping->service_port;
    return true;
}

static bool same_route(const struct service_port *a, const struct service_port *b)
{
    return a->mapping.service_port == b->mapping.service_port && a->mapping.target_port == b->mapping.target_port &&
           text_equal(a->target_name, b->target_name);
}

static struct slice port_key(const struct service_port *port)
{
    return slice_of(&port->mapping.service_port, sizeof(port->mapping.service_port));
}

static bool read_ports(const json_t *json, struct service_record *service)
{
    size_t count = json_array_size(json);
    AUTO_ARENA struct arena scratch = {0};
    AUTO_MAP struct map tcp_ports = {0};
    struct service_port *all = ARENA_NEW(&scratch, struct service_port, count);
    for (size_t i = 0; i < count; i++) {
        if (!read_port(&service->base.arena, json_array_get(json, i), &all[i]))
            return false;
        if (all[i].tcp)
            map_put(&tcp_ports, port_key(&all[i]), &all[i]);
    }
    /* The wire format has no protocols, so a UDP port with the number of a TCP one could misdirect TCP. */
    service->ports = ARENA_NEW(&service->base.arena, struct service_port, count);
    for (size_t i = 0; i < count; i++) {
        const struct service_port *tcp = map_get(&tcp_ports, port_key(&all[i]));
        if (!tcp || same_route(tcp, &all[i]))
            service->ports[service->port_count++] = all[i];
        else if (!all[i].tcp)
            record_note(&service->base, NOTICE_IGNORED, arena_printf(&service->base.arena, "spec.ports[%zu]", i),
                        "has the number of a TCP port and another target, so it is left to Kubernetes");
    }
    return true;
}

static enum ip_families read_families(const json_t *families)
{
    if (json_array_size(families) != 1)
        return json_array_size(families) == 0 ? IP_FAMILIES_ANY : IP_FAMILIES_DUAL;
    return text_equal(json_text(json_array_get(families, 0)), "IPv6") ? IP_FAMILIES_V6 : IP_FAMILIES_V4;
}

static void read_balancing(const json_t *spec, struct service_record *service)
{
    const char *distribution = JSON_TEXT(spec, "trafficDistribution");
    service->balancing = balancing_for_distribution(distribution);
    if (*distribution && service->balancing.mode == BALANCING_STANDARD)
        record_note(&service->base, NOTICE_IGNORED, "spec.trafficDistribution",
                    "is not PreferClose, PreferSameZone or PreferSameNode, and has no effect");
    if (text_equal(JSON_TEXT(spec, "internalTrafficPolicy"), "Local"))
        service->balancing = balancing_within_node();
    service->balancing.allow_unhealthy = json_is_true(JSON_AT(spec, "publishNotReadyAddresses"));

    service->client_affinity = text_equal(JSON_TEXT(spec, "sessionAffinity"), "ClientIP");
    const json_t *timeout = JSON_AT(spec, "sessionAffinityConfig", "clientIP", "timeoutSeconds");
    if (service->client_affinity && timeout && json_integer_value(timeout) != DEFAULT_AFFINITY_SECONDS)
        record_note(&service->base, NOTICE_IGNORED, "spec.sessionAffinityConfig.clientIP.timeoutSeconds",
                    "in the mesh, affinity does not expire");
}

static void note_annotations(struct record *record, const json_t *object)
{
    static const char *const hints[] = {"service.kubernetes.io/topology-mode",
                                        "service.kubernetes.io/topology-aware-hints"};
    for (size_t i = 0; i < ARRAY_LEN(hints); i++) {
        if (slice_is_ignoring_case(slice_of_text(object_annotation(object, hints[i])), "Auto"))
            record_note(record, NOTICE_IGNORED, arena_printf(&record->arena, "metadata.annotations.%s", hints[i]),
                        "the mesh does not follow topology hints; use spec.trafficDistribution");
    }
    const char *exports = object_annotation(object, "networking.istio.io/exportTo");
    if (*exports && !strchr(exports, '*'))
        record_note(record, NOTICE_IGNORED, "metadata.annotations.networking.istio.io/exportTo",
                    "hides nothing in ambient mode; an AuthorizationPolicy can keep other namespaces out");
}

static void read_scopes(const struct translator *translator, const json_t *object, struct service_record *service)
{
    const struct translator_settings *settings = &translator->settings;
    if (settings->multi_network)
        service->global_scopes = mesh_config_global_scopes(settings->config, "servicesSelector", object_labels(object));
    if (service->global_scopes == 0 && text_equal(object_label(object, "istio.io/global"), "true"))
        record_note(&service->base, NOTICE_IGNORED, "metadata.labels.istio.io/global",
                    settings->multi_network
                        ? "no entry of serviceScopeConfigs selects the service, so it is not global"
                        : "the control plane reads one cluster, so the service has no endpoints in others");
}

/* The cluster's DNS answers for these. Gives NULL, or a record without a host that only holds a notice. */
static struct service_record *read_external_name(struct scope *scope, const json_t *object)
{
    if (text_equal(text_or(object_label(object, USE_WAYPOINT_LABEL), "none"), "none"))
        return NULL;
    struct service_record *service = RECORD_NEW(struct service_record, KIND_SERVICE, scope, object);
    record_note(&service->base, NOTICE_IGNORED, "metadata.labels." USE_WAYPOINT_LABEL,
                "an ExternalName Service is only a name in DNS, so traffic bypasses the waypoint; use a ServiceEntry");
    return service;
}

static struct error *kubernetes_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                     void *old UNUSED, void **ret_record)
{
    const json_t *spec = JSON_AT(object, "spec");
    if (text_equal(JSON_TEXT(spec, "type"), "ExternalName")) {
        *ret_record = read_external_name(scope, object);
        return NULL;
    }
    AUTO_RECORD struct service_record *service = RECORD_NEW(struct service_record, KIND_SERVICE, scope, object);
    if (!read_host(translator, spec, service))
        return refuse_field(KIND_SERVICE, object, "spec.clusterIPs", "must be one or two IP addresses, or None");
    if (!read_ports(JSON_AT(spec, "ports"), service))
        return refuse_field(KIND_SERVICE, object, "spec.ports", "each port must be between 1 and 65535");
    service->selector = selector_read(&service->base.arena, KIND_SERVICE, JSON_AT(spec, "selector"));
    service->ip_families = read_families(JSON_AT(spec, "ipFamilies"));
    service_read_metadata(service, object);
    read_balancing(spec, service);
    read_scopes(translator, object, service);
    note_annotations(&service->base, object);
    *ret_record = TAKE_PTR(service);
    return NULL;
}

static void kubernetes_replace(struct translator *translator, struct scope *scope, void *old, void *fresh)
{
    service_replace(translator, scope, old, fresh);
    record_free(old);
}

static bool may_have_remark(const void *record UNUSED)
{
    return true;
}

const struct reader_of_kind service_reader = {
    .read = kubernetes_read,
    .name = record_name,
    .replace = kubernetes_replace,
    .touch = service_touch,
    .notices = service_notices,
    .conditions = service_conditions,
    .may_have_remark = may_have_remark,
};
