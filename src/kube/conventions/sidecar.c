#include "kube/conventions/sidecar.h"

#include "base/text.h"
#include "kube/kind.h"
#include "mesh/ports.h"

#include <ctype.h>

#define TRAFFIC "traffic.sidecar.istio.io/"
#define REROUTED "istio.io/reroute-virtual-interfaces"
#define MAX_ID (UINT32_MAX - 1)

const json_t *pod_container(const json_t *pod, const char *name)
{
    const json_t *found = json_find_named(JSON_AT(pod, "spec", "containers"), name);
    return found ? found : json_find_named(JSON_AT(pod, "spec", "initContainers"), name);
}

static json_t *literal_variable(const json_t *container, const char *name)
{
    return JSON_AT(json_find_named(JSON_AT(container, "env"), name), "value");
}

bool sidecar_depends_on(const json_t *pod, const char *address_prefix)
{
    const json_t *proxy = pod_container(pod, SIDECAR_CONTAINER);
    return *object_annotation(pod, SIDECAR_STATUS_ANNOTATION) &&
           (slice_starts_with(slice_of_text(json_text(literal_variable(proxy, "XDS_ADDRESS"))), address_prefix) ||
            slice_starts_with(slice_of_text(json_text(literal_variable(proxy, "CA_ADDRESS"))), address_prefix));
}

bool sidecar_needs_node_capture(const json_t *pod)
{
    const json_t *proxy = pod_container(pod, SIDECAR_CONTAINER), *args = JSON_AT(proxy, "args");
    const json_t *label = JSON_AT(object_labels(pod), SIDECAR_INJECT_KEY);
    /* As the injector reads it, or a pod would wait for rules that never come. */
    bool is_wanted = !text_equal(label ? json_text(label) : object_annotation(pod, SIDECAR_INJECT_KEY), "false");
    bool is_disabled = false;
    text_parse_bool(json_text(literal_variable(proxy, "DISABLE_ENVOY")), &is_disabled);
    bool is_gateway = text_equal(json_text(json_array_get(args, 0)), "proxy") && json_array_size(args) > 1 &&
                      !text_equal(json_text(json_array_get(args, 1)), "sidecar");
    return proxy && is_wanted && !is_disabled && !is_gateway && !pod_container(pod, SIDECAR_INIT_CONTAINER) &&
           JSON_AT(pod, "metadata", "annotations", SIDECAR_STATUS_ANNOTATION) &&
           !json_is_true(JSON_AT(pod, "spec", "hostNetwork"));
}

static struct error *is_not(struct slice item, const char *what)
{
    struct slice shown = slice_take_at_most(&item, 64);
    return error_new(EINVAL, "\"%.*s\" is not %s", SLICE_ARGS(shown), what);
}

static struct error *read_number(struct slice text, uint32_t min, uint32_t max, const char *what, uint32_t *ret)
{
    uint64_t value;
    if (!slice_parse_uint(text, max, &value) || value < min)
        return is_not(text, what);
    *ret = (uint32_t)value;
    return NULL;
}

static struct error *add_port(struct slice text, void *field)
{
    struct capture_numbers *list = field;
    return read_number(text, 1, UINT16_MAX, "a port", &list->items[list->count++]);
}

static struct error *add_group(struct slice text, void *field)
{
    struct capture_numbers *list = field;
    return read_number(text, 0, MAX_ID, "the number of a group", &list->items[list->count++]);
}

static struct error *add_range(struct slice text, void *field)
{
    struct capture_ranges *list = field;
    struct ip_range range;
    if (!slice_contains(text, '/') || !ip_range_parse(text, &range))
        return is_not(text, "a CIDR range");
    list->items[list->count++] = ip_range_masked(&range);
    return NULL;
}

static struct error *add_interface(struct slice text, void *field)
{
    struct capture_interfaces *list = field;
    char *name = list->items[list->count++];
    bool is_valid = slice_copy_text(text, name, IFNAMSIZ) && isalpha((unsigned char)name[0]);
    for (const char *rest = name; is_valid && *rest; rest++)
        is_valid = isalnum((unsigned char)*rest) || strchr("_.-", *rest);
    return is_valid ? NULL : is_not(text, "the name of an interface");
}

static struct error *read_mode(struct slice text, void *field)
{
    static const char *const names[] = {
        [INTERCEPTION_REDIRECT] = "REDIRECT", [INTERCEPTION_TPROXY] = "TPROXY", [INTERCEPTION_NONE] = "NONE"};
    for (enum interception mode = 0; mode < ARRAY_LEN(names); mode++) {
        if (slice_is(text, names[mode])) {
            *(enum interception *)field = mode;
            return NULL;
        }
    }
    return is_not(text, "REDIRECT, TPROXY or NONE");
}

static struct error *read_status_port(struct slice text, void *field)
{
    uint32_t *port = field;
    TRY(read_number(text, 0, UINT16_MAX, "a port", port));
    bool is_taken = mesh_port_is_reserved((uint16_t)*port) || *port == MESH_PORT_DNS || *port == SIDECAR_READINESS_PORT;
    return is_taken ? is_not(text, "free: the proxy listens there") : NULL;
}

static struct error *read_id(struct slice text, void *field)
{
    return read_number(text, 1, MAX_ID, "the number of a user or group other than root", field);
}

static struct error *read_switch(struct slice text, void *field)
{
    AUTO_FREE char *word = slice_dup(text);
    return text.len == 0 || text_parse_bool(word, field) ? NULL : is_not(text, "true or false");
}

enum source { FROM_ANNOTATION, FROM_VARIABLE, FROM_SECURITY_CONTEXT };
enum shape { ONE, LIST, LIST_OR_ALL }; /* A field that may be "*" begins with `all`. */

#define AT(field) offsetof(struct sidecar_capture, field)

static const struct setting {
    const char *name;
    enum source source;
    enum shape shape;
    const char *fallback;
    struct error *(*read)(struct slice text, void *field);
    size_t offset;
} known[] = {
    {"sidecar.istio.io/interceptionMode", FROM_ANNOTATION, ONE, "REDIRECT", read_mode, AT(mode)},
    {"status.sidecar.istio.io/port", FROM_ANNOTATION, ONE, "15020", read_status_port, AT(status_port)},
    {TRAFFIC "includeInboundPorts", FROM_ANNOTATION, LIST_OR_ALL, "*", add_port, AT(inbound_ports)},
    {TRAFFIC "excludeInboundPorts", FROM_ANNOTATION, LIST, "", add_port, AT(excluded_inbound_ports)},
    {TRAFFIC "includeOutboundPorts", FROM_ANNOTATION, LIST, "", add_port, AT(outbound_ports)},
    {TRAFFIC "excludeOutboundPorts", FROM_ANNOTATION, LIST, "", add_port, AT(excluded_outbound_ports)},
    {TRAFFIC "includeOutboundIPRanges", FROM_ANNOTATION, LIST_OR_ALL, "*", add_range, AT(ranges)},
    {TRAFFIC "excludeOutboundIPRanges", FROM_ANNOTATION, LIST, "", add_range, AT(excluded_ranges)},
    {TRAFFIC "excludeInterfaces", FROM_ANNOTATION, LIST, "", add_interface, AT(excluded_interfaces)},
    {TRAFFIC "kubevirtInterfaces", FROM_ANNOTATION, LIST, "", add_interface, AT(virtual_interfaces)},
    {REROUTED, FROM_ANNOTATION, LIST, "", add_interface, AT(virtual_interfaces)},
    {"ISTIO_META_DNS_CAPTURE", FROM_VARIABLE, ONE, "", read_switch, AT(dns)},
    {"INVALID_DROP", FROM_VARIABLE, ONE, "", read_switch, AT(drops_invalid)},
    {"ISTIO_OUTBOUND_OWNER_GROUPS", FROM_VARIABLE, LIST_OR_ALL, "*", add_group, AT(groups)},
    {"ISTIO_OUTBOUND_OWNER_GROUPS_EXCLUDE", FROM_VARIABLE, LIST, "", add_group, AT(excluded_groups)},
    {"runAsUser", FROM_SECURITY_CONTEXT, ONE, "1337", read_id, AT(uid)},
    {"runAsGroup", FROM_SECURITY_CONTEXT, ONE, "1337", read_id, AT(gid)},
};

static json_t *setting_of(const json_t *pod, const json_t *proxy, const struct setting *setting)
{
    if (setting->source == FROM_ANNOTATION)
        return json_incref(JSON_AT(pod, "metadata", "annotations", setting->name));
    if (setting->source == FROM_VARIABLE)
        return json_incref(literal_variable(proxy, setting->name));
    json_int_t id = json_integer_value(JSON_AT(proxy, "securityContext", setting->name));
    return id ? json_sprintf("%lld", (long long)id) : NULL;
}

json_t *sidecar_capture_settings(const json_t *pod)
{
    json_t *settings = must_allocate(json_object());
    const json_t *proxy = pod_container(pod, SIDECAR_CONTAINER);
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        AUTO_JSON json_t *value = setting_of(pod, proxy, &known[i]);
        if (json_is_string(value))
            json_object_set(settings, known[i].name, value);
    }
    if (JSON_AT(settings, REROUTED))
        json_object_del(settings, TRAFFIC "kubevirtInterfaces");
    return settings;
}

static struct error *read_setting(const struct setting *setting, struct slice text, void *field)
{
    if (setting->shape == ONE)
        return setting->read(text, field);
    if (setting->shape == LIST_OR_ALL && slice_is(slice_trim(text), "*")) {
        *(bool *)field = true;
        return NULL;
    }
    size_t count = 0;
    for (struct slice item; slice_take_field(&text, ',', &item);) {
        if (slice_trim(item).len == 0)
            continue;
        if (++count > MAX_CAPTURE_ITEMS)
            return error_new(EINVAL, "it has more than %d items", MAX_CAPTURE_ITEMS);
        TRY(setting->read(slice_trim(item), field));
    }
    return NULL;
}

static bool is_known(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (text_equal(name, known[i].name))
            return true;
    }
    return false;
}

struct error *sidecar_capture_read(const json_t *settings, struct sidecar_capture *ret)
{
    *ret = (struct sidecar_capture){0};
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)settings, name, value) {
        if (!is_known(name))
            return is_not(slice_of_text(name), "a setting of capture");
    }
    if (JSON_AT(settings, REROUTED) && JSON_AT(settings, TRAFFIC "kubevirtInterfaces"))
        return error_new(EINVAL, REROUTED " replaces " TRAFFIC "kubevirtInterfaces; give one of them");
    for (const struct setting *setting = known; setting < known + ARRAY_LEN(known); setting++) {
        value = JSON_AT(settings, setting->name);
        struct slice text = slice_of_text(value ? json_text(value) : setting->fallback);
        TRY(error_wrap(read_setting(setting, text, (char *)ret + setting->offset), "%s", setting->name));
    }
    return NULL;
}
