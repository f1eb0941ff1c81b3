#include "cli/get/get.h"

#include "cli/table.h"
#include "cli/view/exclusions.h"
#include "mesh/dump.h"

struct listing {
    enum mesh_collection collection;
    const char *header[8];
    void (*add_row)(struct table *table, const struct view *view, const void *resource);
};

static void add_item(struct buffer *list, const char *item)
{
    buffer_printf(list, "%s%s", list->len > 0 ? "," : "", item);
}

static void add_workload(struct table *table, const struct view *view UNUSED, const void *resource)
{
    const struct workload *workload = resource;
    AUTO_BUFFER struct buffer addresses = {0};
    for (uint32_t i = 0; i < workload->address_count; i++)
        add_item(&addresses, ip_addr_to_text(&workload->addresses[i]).text);
    TABLE_ADD(table, workload->namespace, workload->name, text_or(buffer_text(&addresses), workload->hostname),
              workload->node, workload->service_account, workload->hbone ? "HBONE" : "TCP",
              workload->unhealthy ? "Unhealthy" : "Healthy");
}

static char *name_waypoint(const struct view *view, const struct service *service)
{
    const struct gateway *waypoint = service->waypoint;
    if (!waypoint)
        return xstrdup("");
    struct mesh_address found = mesh_gateway(view->mesh, waypoint, service->namespace);
    if (found.service)
        return xasprintf("%s/%s", found.service->namespace, found.service->name);
    return found.workload ? xasprintf("%s/%s", found.workload->namespace, found.workload->name) : xstrdup("(missing)");
}

static void add_service(struct table *table, const struct view *view, const void *resource)
{
    const struct service *service = resource;
    AUTO_BUFFER struct buffer addresses = {0};
    for (uint32_t i = 0; i < service->address_count; i++) {
        const struct network_address *address = &service->addresses[i];
        add_item(&addresses, network_address_is_host(address) ? ip_addr_to_text(&address->range.addr).text
                                                              : ip_range_to_text(&address->range).text);
    }
    AUTO_BUFFER struct buffer ports = {0};
    for (uint32_t i = 0; i < service->port_count; i++) {
        const struct port_mapping *port = &service->ports[i];
        buffer_printf(&ports, "%s%u", i > 0 ? "," : "", port->service_port);
        if (port->target_port != 0 && port->target_port != port->service_port)
            buffer_printf(&ports, ":%u", port->target_port);
    }
    struct endpoints endpoints = mesh_endpoints(view->mesh, service);
    size_t healthy = 0;
    for (size_t i = 0; i < endpoints.count; i++)
        healthy += !endpoints.items[i].workload->unhealthy;
    AUTO_FREE char *health = xasprintf("%zu/%zu", healthy, endpoints.count);
    AUTO_FREE char *waypoint = name_waypoint(view, service);
    TABLE_ADD(table, service->namespace, service->name, buffer_text(&addresses), buffer_text(&ports), health, waypoint,
              service->hostname);
}

static void add_policy(struct table *table, const struct view *view, const void *resource)
{
    static const char *const scopes[] = {"mesh", "namespace", "selector"};
    const struct policy *policy = resource;
    /* Only the policy that all strict workloads share has no single origin. */
    struct origin origin = {.object.kind = KIND_PEER_AUTHENTICATION};
    translator_policy_origin(view->translator, policy->key, (struct policy_position){-1, -1, -1}, &origin);
    AUTO_FREE char *rules = xasprintf("%u", policy->rule_count);
    TABLE_ADD(table, policy->namespace, policy->name, policy->action == POLICY_DENY ? "DENY" : "ALLOW",
              scopes[policy->scope], rules,
              translator_is_waypoint_denial(policy->key) ? "strictPolicy" : kind_info(origin.object.kind)->name);
}

static void print_table(const struct view *view, const struct listing *listing, const struct get_options *options)
{
    AUTO_VECTOR struct resource_list resources = mesh_list(view->mesh, listing->collection, options->site.namespace);
    if (resources.len == 0) {
        get_warn_of_none(options);
        return;
    }
    AUTO_TABLE struct table table = {0};
    table_add_header(&table, listing->header);
    VECTOR_FOR_EACH (resource, &resources)
        listing->add_row(&table, view, *resource);
    table_sort(&table);
    table_print(&table);
}

struct warning_filter {
    enum mesh_collection collection;
    const char *namespace;
};

static bool bears_on(enum kind kind, enum mesh_collection collection)
{
    if (kind == KIND_AUTHORIZATION_POLICY || kind == KIND_PEER_AUTHENTICATION)
        return collection == MESH_POLICIES;
    if (kind == KIND_POD || kind == KIND_WORKLOAD_ENTRY)
        return collection == MESH_WORKLOADS;
    return collection == MESH_SERVICES || (kind == KIND_NAMESPACE && collection == MESH_WORKLOADS);
}

static void warn_of_notice(void *context, const struct notice *notice)
{
    const struct warning_filter *filter = context;
    struct object_ref object = notice->object;
    const char *namespace = object.kind == KIND_NAMESPACE ? object.name : object.namespace;
    if (bears_on(object.kind, filter->collection) && (!filter->namespace || text_equal(namespace, filter->namespace)))
        command_warn("%s: %s: %s", object_ref_to_text(object).text, notice->field, notice->text);
}

static void warn_of_bad_annotations(const struct view *view, const char *namespace)
{
    AUTO_VECTOR struct resource_list workloads = mesh_list(view->mesh, MESH_WORKLOADS, namespace);
    VECTOR_FOR_EACH (workload, &workloads) {
        AUTO_ERROR struct error *mistake = exclusions_check(view, *workload);
        if (mistake)
            command_warn("%s", mistake->text);
    }
}

static struct error *print_listing(const struct get_options *options, const struct listing *listing)
{
    if (options->node)
        return error_new(EINVAL, "--node does not apply to %s, which every proxy holds", options->name);
    const struct site_flags *source = &options->site;
    const char *namespace = source->namespace;
    AUTO_VIEW struct view view = {0};
    TRY(view_load(&view, source, &(struct translator_settings){0}));
    translator_all_notices(view.translator, warn_of_notice, &(struct warning_filter){listing->collection, namespace});
    if (listing->collection == MESH_WORKLOADS)
        warn_of_bad_annotations(&view, namespace);
    if (!site_flags_want_json(source)) {
        print_table(&view, listing, options);
        return NULL;
    }
    AUTO_BUFFER struct buffer out = {0};
    mesh_dump(view.mesh, listing->collection, namespace, JSON_INDENT(2), &out);
    buffer_add_byte(&out, '\n');
    command_print(&out);
    return NULL;
}

struct error *get_workloads(const struct get_options *options)
{
    static const struct listing listing = {
        MESH_WORKLOADS, {"NAMESPACE", "NAME", "ADDRESSES", "NODE", "ACCOUNT", "PROTOCOL", "STATUS"}, add_workload};
    return print_listing(options, &listing);
}

struct error *get_services(const struct get_options *options)
{
    static const struct listing listing = {
        MESH_SERVICES, {"NAMESPACE", "NAME", "ADDRESSES", "PORTS", "HEALTHY", "WAYPOINT", "HOST"}, add_service};
    return print_listing(options, &listing);
}

struct error *get_policies(const struct get_options *options)
{
    static const struct listing listing = {
        MESH_POLICIES, {"NAMESPACE", "NAME", "ACTION", "SCOPE", "RULES", "FROM"}, add_policy};
    return print_listing(options, &listing);
}
