#include "translate/service/entry.h"

#include "kube/pod_ports.h"
#include "kube/schema/formats.h"
#include "translate/service/hosts.h"
#include "translate/service/traits.h"
#include "translate/status.h"

#include <ctype.h>

#define CONNECT_STRATEGY_ANNOTATION "istio.io/connect-strategy"

/* In bytes, but for the last. */
enum {
    MAX_EXPANSION = 64 * MIB,
    MEMBERSHIP_SIZE = 80, /* Beside its host name: a namespace, and framing. */
    PORT_SIZE = 10,
    LABEL_SIZE = 32,
    PODS_OF_A_SELECTOR = 1000,
};

static void note(struct service_entry *entry, const char *field, const char *text)
{
    record_note(&entry->service.base, NOTICE_IGNORED, field, text);
}

/* As the proxy looks names up: in lower case, and without a final dot. */
static const char *normal_hostname(struct arena *arena, const char *written)
{
    struct slice text = slice_of_text(written);
    slice_take_suffix(&text, ".");
    char *name = arena_dup(arena, text);
    for (char *at = name; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    return name;
}

static void read_hosts(struct service_entry *entry, json_t *names)
{
    struct service_record *service = &entry->service;
    struct arena *arena = &service->base.arena;
    service->hosts = ARENA_NEW(arena, struct service_host, json_array_size(names));
    AUTO_MAP struct map seen = {0};
    size_t i;
    json_t *written;
    json_array_foreach (names, i, written) {
        const char *name = normal_hostname(arena, json_text(written));
        const char *field = arena_printf(arena, "spec.hosts[%zu]", i);
        if (name[0] == '*' && name[1] != '.')
            note(entry, field, "a wildcard must be followed by a dot, so this matches no name");
        if (!map_put_text(&seen, name, entry))
            service->hosts[service->host_count++] =
                (struct service_host){service, name, keep_text(arena, json_text(written)), .field = field};
    }
}

static void read_addresses(struct service_record *service, const json_t *texts)
{
    struct ip_range *ranges = ARENA_NEW(&service->base.arena, struct ip_range, json_array_size(texts));
    uint32_t count = 0;
    for (size_t i = 0; i < json_array_size(texts); i++)
        count += ip_range_parse(slice_of_text(json_text(json_array_get(texts, i))), &ranges[count]);
    for (uint32_t i = 0; i < service->host_count; i++) {
        service->hosts[i].addresses = ranges;
        service->hosts[i].address_count = count;
    }
}

static void read_ports(struct service_entry *entry, json_t *ports)
{
    struct service_record *service = &entry->service;
    struct arena *arena = &service->base.arena;
    service->ports = ARENA_NEW(arena, struct service_port, json_array_size(ports));
    size_t i;
    json_t *json;
    json_array_foreach (ports, i, json) {
        struct service_port *port = &service->ports[service->port_count++];
        port->name = keep_text(arena, JSON_TEXT(json, "name"));
        port_from_json(JSON_AT(json, "number"), &port->mapping.service_port);
        if (!port_from_json(JSON_AT(json, "targetPort"), &port->mapping.target_port))
            port->mapping.target_port = port->mapping.service_port;
        port->mapping.app_protocol = app_protocol_of_port(JSON_TEXT(json, "protocol"), 0);
        if (slice_is_ignoring_case(slice_of_text(JSON_TEXT(json, "protocol")), "UDP"))
            note(entry, arena_printf(arena, "spec.ports[%zu].protocol", i), "the mesh carries only TCP");
        if (service->balancing.mode == BALANCING_PASSTHROUGH && port->mapping.target_port != port->mapping.service_port)
            note(entry, arena_printf(arena, "spec.ports[%zu].targetPort", i),
                 "with resolution NONE, a connection keeps the port that was dialled");
    }
}

static void read_alt_names(struct service_entry *entry, json_t *texts)
{
    struct service_record *service = &entry->service;
    const char **names = ARENA_NEW(&service->base.arena, const char *, json_array_size(texts));
    bool are_identities = true;
    size_t i;
    json_t *text;
    json_array_foreach (texts, i, text) {
        struct spiffe_id id;
        names[i] = keep_text(&service->base.arena, json_text(text));
        are_identities &= spiffe_parse(slice_of_text(names[i]), &id);
    }
    service->alt_names = names;
    service->alt_name_count = (uint32_t)json_array_size(texts);
    if (!are_identities)
        note(entry, "spec.subjectAltNames", "the proxy checks only SPIFFE identities, and only in its own tunnels");
}

static struct entry_workload *add_endpoint(struct service_entry *entry, struct scope *scope, const json_t *object)
{
    struct entry_workload *endpoint = &entry->endpoints[entry->endpoint_count++];
    entry_workload_init(endpoint, &entry->service.base, scope, object, object_labels(object));
    endpoint->hosts = entry->service.hosts;
    endpoint->host_count = entry->service.host_count;
    return endpoint;
}

static void read_endpoints(struct service_entry *entry, struct scope *scope, const json_t *object)
{
    struct record *record = &entry->service.base;
    json_t *specs = JSON_AT(object, "spec", "endpoints"), *spec;
    entry->endpoints = ARENA_NEW(&record->arena, struct entry_workload, json_array_size(specs));
    AUTO_MAP struct map seen = {0};
    size_t i;
    json_array_foreach (specs, i, spec) {
        const char *address = JSON_TEXT(spec, "address");
        if (!entry_address_is_usable(record, address, arena_printf(&record->arena, "spec.endpoints[%zu].address", i)))
            continue;
        struct entry_workload *endpoint = add_endpoint(entry, scope, object);
        entry_workload_read(endpoint, &record->arena, spec, JSON_AT(spec, "labels"));
        /* One address may be listed twice, with other ports. */
        endpoint->uid_suffix = map_put_text(&seen, address, entry) ? arena_printf(&record->arena, "%s/%zu", address, i)
                                                                   : keep_text(&record->arena, address);
    }
}

/* Each host name is its own endpoint, for the proxy to resolve. */
static void imply_endpoints(struct service_entry *entry, struct scope *scope, const json_t *object)
{
    static const struct waypoint_wish no_waypoint = {.name = "none"};
    struct service_record *service = &entry->service;
    entry->endpoints = ARENA_NEW(&service->base.arena, struct entry_workload, service->host_count);
    for (const struct service_host *host = service->hosts; host < service->hosts + service->host_count; host++) {
        struct entry_workload *endpoint = add_endpoint(entry, scope, object);
        endpoint->hostname = endpoint->uid_suffix = host->name;
        endpoint->hosts = host;
        endpoint->host_count = 1;
        endpoint->workload.waypoint = &no_waypoint;
    }
}

static void note_exports(struct service_entry *entry, const json_t *namespaces)
{
    bool is_public = json_array_size(namespaces) == 0;
    for (size_t i = 0; i < json_array_size(namespaces); i++)
        is_public |= text_equal(json_text(json_array_get(namespaces, i)), "*");
    if (!is_public)
        note(entry, "spec.exportTo", "hides nothing in ambient mode; the mesh setting serviceEntryVisibility does");
}

static void note_location(struct service_entry *entry, const json_t *object)
{
    if (text_equal(JSON_TEXT(object, "spec", "location"), "MESH_INTERNAL") && entry->endpoint_count > 0 &&
        text_is_empty(object_label(object, "networking.istio.io/tunnel")))
        note(entry, "spec.location",
             "has no effect in ambient mode; without the label networking.istio.io/tunnel, "
             "the endpoints are dialled in plaintext");
}

static void read_spec(const struct translator *translator, struct service_entry *entry, struct scope *scope,
                      const json_t *object)
{
    struct service_record *service = &entry->service;
    const json_t *spec = JSON_AT(object, "spec"), *selector = JSON_AT(spec, "workloadSelector");
    const char *resolution = text_or(JSON_TEXT(spec, "resolution"), "NONE");
    if (text_equal(resolution, "NONE"))
        service->balancing = (struct balancing){BALANCING_PASSTHROUGH, .allow_unhealthy = true};
    service_read_metadata(service, object);
    read_hosts(entry, JSON_AT(spec, "hosts"));
    read_addresses(service, JSON_AT(spec, "addresses"));
    read_ports(entry, JSON_AT(spec, "ports"));
    read_alt_names(entry, JSON_AT(spec, "subjectAltNames"));
    allocation_read(translator, service, object, &entry->allocation);
    note_exports(entry, JSON_AT(spec, "exportTo"));
    entry->races_connections =
        text_equal(object_annotation(object, CONNECT_STRATEGY_ANNOTATION), "RACE_FIRST_TCP_CONNECT");

    service->selector = selector_read(&service->base.arena, KIND_SERVICE_ENTRY, JSON_AT(selector, "labels"));
    if (selector && service->selector.count == 0)
        note(entry, "spec.workloadSelector", "a selector without labels selects nothing");
    if (json_array_size(JSON_AT(spec, "endpoints")) > 0)
        read_endpoints(entry, scope, object);
    else if (!selector && words_include("DNS DNS_ROUND_ROBIN DYNAMIC_DNS", resolution))
        imply_endpoints(entry, scope, object);
    else if (!selector && text_equal(resolution, "STATIC"))
        note(entry, "spec.resolution", "STATIC needs endpoints or a workloadSelector, so connections are refused");
    if (service->balancing.mode != BALANCING_PASSTHROUGH && service->port_count == 0)
        note(entry, "spec.ports",
             "is empty, so connections are refused; only resolution NONE takes that for every port");
    if (service->balancing.mode == BALANCING_PASSTHROUGH && service->selector.count > 0)
        note(entry, "spec.workloadSelector", "with resolution NONE, a connection goes to the address that was dialled");
    note_location(entry, object);
}

static size_t total_length(const json_t *texts)
{
    size_t total = 0;
    JSON_FOR_EACH (text, texts)
        total += json_string_length(text) + 1;
    return total;
}

/* Each member lists every port under every host, and each host has every alternative name. So lists that are within
 * their own limits can multiply to gigabytes, here and in every proxy. */
static size_t estimate_expansion(const json_t *object)
{
    const json_t *spec = JSON_AT(object, "spec"), *hosts = JSON_AT(spec, "hosts");
    size_t host_count = json_array_size(hosts), endpoints = json_array_size(JSON_AT(spec, "endpoints"));
    size_t members = JSON_AT(spec, "workloadSelector") ? PODS_OF_A_SELECTOR : endpoints;
    size_t membership = MEMBERSHIP_SIZE + json_array_size(JSON_AT(spec, "ports")) * PORT_SIZE;
    size_t labels = max_size(endpoints, host_count) * json_object_size(object_labels(object)) * LABEL_SIZE;
    return members * (total_length(hosts) + host_count * membership) + labels +
           host_count * total_length(JSON_AT(spec, "subjectAltNames"));
}

static struct error *entry_read(const struct translator *translator, struct scope *scope, const json_t *object,
                                void *old UNUSED, void **ret_record)
{
    AUTO_RECORD struct service_entry *entry = RECORD_NEW(struct service_entry, KIND_SERVICE_ENTRY, scope, object);
    if (!record_note_if_foreign(translator, &entry->service.base, object)) {
        TRY(refuse_invalid_spec(KIND_SERVICE_ENTRY, object));
        if (estimate_expansion(object) > MAX_EXPANSION)
            return refuse_field(KIND_SERVICE_ENTRY, object, "spec",
                                "is too large to send to the proxies; give it fewer hosts, ports or endpoints");
        read_spec(translator, entry, scope, object);
    }
    *ret_record = TAKE_PTR(entry);
    return NULL;
}

static void entry_replace(struct translator *translator, struct scope *scope, void *old_record, void *fresh_record)
{
    struct service_entry *old = old_record, *fresh = fresh_record;
    service_replace(translator, scope, old_record, fresh_record);
    for (uint32_t i = 0; fresh && i < fresh->endpoint_count; i++)
        entry_workload_claim(translator, &fresh->endpoints[i]);
    for (uint32_t i = 0; old && i < old->endpoint_count; i++)
        workload_record_release(scope, &old->endpoints[i].workload);
    if (fresh)
        allocation_claim(translator, &fresh->allocation);
    if (old)
        allocation_withdraw(translator, &old->allocation);
    record_free(old);
}

static void entry_touch(const void *record)
{
    const struct service_entry *entry = record;
    service_touch(record);
    for (uint32_t i = 0; i < entry->endpoint_count; i++)
        resource_touch(entry->endpoints[i].workload.selectable.resource);
}

static void host_notices(const struct translator *translator, const struct service_entry *entry,
                         const struct service_host *host, notice_fn *visit, void *context)
{
    const struct service_host *winner = host_winner(translator, host_key(host));
    const struct service_record *owner = host_address_owner(translator, host);
    struct notice notice = {record_ref(&entry->service.base), NOTICE_DISPLACED, .field = host->field};
    AUTO_FREE char *rival = NULL;
    if (service_visibility(translator, &entry->service) == VISIBLE_NOWHERE) {
        notice.text = "the mesh setting serviceEntryVisibility hides the entries of this namespace";
    } else if (winner != host) {
        notice.text = rival =
            xasprintf("%s has this host name already", object_ref_to_text(record_ref(&winner->service->base)).text);
    } else if (owner) {
        notice.text = rival = xasprintf(
            "%s has one of this host's addresses, and keeps it%s", object_ref_to_text(record_ref(&owner->base)).text,
            owner->base.scope == entry->service.base.scope ? "" : " for clients outside this namespace");
    } else if (host->address_count == 0 && !allocation_is_for(&entry->allocation, host)) {
        notice.cause = NOTICE_IGNORED;
        notice.text =
            translator->settings.config->outbound == OUTBOUND_ALLOW_ANY
                ? "the proxy knows a connection by its address, and this host has none, so the entry has no effect"
                : "the proxy knows a connection by its address, and this host has none, so it counts as "
                  "unregistered; give addresses, or use resolution DNS";
    } else if (entry->allocation.covers_wildcards &&
               service_binding(translator, &entry->service).primary.state != ATTACHMENT_MADE) {
        notice.cause = NOTICE_WAYPOINT;
        notice.text = "only a waypoint can resolve a wildcard, so connections fail";
    }
    if (notice.text)
        visit(context, &notice);
}

static void entry_notices(const struct translator *translator, const void *record, notice_fn *visit, void *context)
{
    const struct service_entry *entry = record;
    const struct service_record *service = &entry->service;
    service_notices(translator, record, visit, context);
    for (uint32_t i = 0; i < service->host_count; i++)
        host_notices(translator, entry, &service->hosts[i], visit, context);
    for (uint32_t i = 0; i < entry->endpoint_count; i++)
        entry_workload_notices(translator, &entry->endpoints[i], visit, context);
}

static bool has_wildcard(const struct service_record *service)
{
    for (uint32_t i = 0; i < service->host_count; i++) {
        if (service->hosts[i].name[0] == '*')
            return true;
    }
    return false;
}

static void entry_conditions(const struct translator *translator, const void *record, json_t *conditions)
{
    const struct service_entry *entry = record;
    enum visibility visibility = service_visibility(translator, &entry->service);
    conditions_add_warning(translator, record, conditions);
    if (visibility == VISIBLE_NOWHERE)
        return;
    service_conditions(translator, record, conditions);
    bool is_bound = service_binding(translator, &entry->service).primary.state == ATTACHMENT_MADE;
    if (!is_bound && entry->races_connections)
        conditions_add(conditions, CONDITION_WAYPOINT_MISSING, true, "NoWaypointForRacingConnectStrategy",
                       "only a waypoint follows " CONNECT_STRATEGY_ANNOTATION);
    else if (!is_bound && has_wildcard(&entry->service))
        conditions_add(conditions, CONDITION_WAYPOINT_MISSING, true, "NoWaypointForWildcardService",
                       "only a waypoint can tell the names under a wildcard apart");
    if (translator->settings.config->entry_visibility && visibility == VISIBLE_EVERYWHERE)
        conditions_add(conditions, CONDITION_VISIBILITY, true, "Public", "every namespace sees the entry");
    else if (translator->settings.config->entry_visibility)
        conditions_add(conditions, CONDITION_VISIBILITY, true, "Namespace", "only its own namespace sees the entry");
}

const struct reader_of_kind service_entry_reader = {
    .read = entry_read,
    .name = record_name,
    .replace = entry_replace,
    .touch = entry_touch,
    .notices = entry_notices,
    .conditions = entry_conditions,
};
