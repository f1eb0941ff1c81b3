#include "agent/capture/options.h"

#include "base/text.h"
#include "kube/kind.h"
#include "mesh/ports.h"

#include <ctype.h>

#define TRAFFIC "traffic.sidecar.istio.io/"

enum {
    ZTUNNEL_SOCKS_PORT = 15080,
    MAX_QUOTED = 64, /* Of an annotation, in an Event. */
};

/* The kernel allows more, but nft gives a meaning to quotes, backslashes, "*" and "$", and has no escape for all. */
static bool is_safe_interface_name(struct slice name)
{
    if (name.len >= IFNAMSIZ)
        return false;
    for (uint8_t byte; slice_take_u8(&name, &byte);) {
        if (!isalnum(byte) && !slice_contains(SLICE_LITERAL("_.-+@="), (char)byte))
            return false;
    }
    return true;
}

static struct error *left_out(struct slice item, const char *why)
{
    struct slice shown = slice_take_at_most(&item, MAX_QUOTED);
    return error_new(EINVAL, "\"%.*s\" %s, and is left out", SLICE_ARGS(shown), why);
}

static struct error *too_many(int limit)
{
    return error_new(EINVAL, "only the first %d are used", limit);
}

static struct error *add_interface(struct pod_options *options, struct slice name)
{
    if (!is_safe_interface_name(name))
        return left_out(name, "is not the name of an interface");
    if (options->virtual_interface_count == MAX_VIRTUAL_INTERFACES)
        return too_many(MAX_VIRTUAL_INTERFACES);
    slice_copy_text(name, options->virtual_interfaces[options->virtual_interface_count++], IFNAMSIZ);
    return NULL;
}

static struct error *add_port(struct excluded_ports *list, struct slice text)
{
    uint16_t port;
    if (!port_parse(text, &port))
        return left_out(text, "is not a port");
    if (list->count == MAX_EXCLUSIONS)
        return too_many(MAX_EXCLUSIONS);
    list->ports[list->count++] = port;
    return NULL;
}

/* Were one of these excluded, anybody could reach the proxy as if they were the pod. */
static bool is_proxy_port(uint16_t port)
{
    return port == MESH_PORT_OUTBOUND || port == MESH_PORT_INBOUND_PLAINTEXT || port == MESH_PORT_DNS ||
           port == ZTUNNEL_SOCKS_PORT;
}

static struct error *add_inbound_port(struct pod_options *options, struct slice text)
{
    uint16_t port = 0;
    if (port_parse(text, &port) && is_proxy_port(port))
        return left_out(text, "is a port of the proxy");
    return add_port(&options->inbound, text);
}

static struct error *add_outbound_port(struct pod_options *options, struct slice text)
{
    return add_port(&options->outbound, text);
}

static struct error *add_range(struct pod_options *options, struct slice text)
{
    struct ip_range range;
    if (!ip_range_parse(text, &range))
        return left_out(text, "is not an address or a CIDR range");
    if (options->range_count == MAX_EXCLUSIONS)
        return too_many(MAX_EXCLUSIONS);
    options->ranges[options->range_count++] = ip_range_masked(&range);
    return NULL;
}

static struct error *refuse(struct pod_options *options UNUSED, struct slice item)
{
    return slice_is(item, "*") ? NULL : error_new(EINVAL, "it has no effect on an ambient pod");
}

static const struct {
    const char *name;
    struct error *(*add)(struct pod_options *options, struct slice item);
} lists[] = {
    {"istio.io/reroute-virtual-interfaces", add_interface},
    {TRAFFIC "excludeInboundPorts", add_inbound_port},
    {TRAFFIC "excludeOutboundPorts", add_outbound_port},
    {TRAFFIC "excludeOutboundIPRanges", add_range},
    {TRAFFIC "includeInboundPorts", refuse},
    {TRAFFIC "includeOutboundPorts", refuse},
    {TRAFFIC "includeOutboundIPRanges", refuse},
    {TRAFFIC "excludeInterfaces", refuse},
};

static struct error *read_switch(const json_t *pod, const char *name, bool *value)
{
    const char *text = object_annotation(pod, name);
    if (!*text || text_parse_bool(text, value))
        return NULL;
    return error_wrap(left_out(slice_of_text(text), "is not true or false"), "%s", name);
}

static void keep_first(struct error **first, struct error *next)
{
    if (*first)
        error_free(next);
    else
        *first = next;
}

struct error *pod_options_read(const struct rule_settings *settings, const json_t *pod, struct pod_options *ret)
{
    *ret = (struct pod_options){.dns_capture = settings->dns_capture};
    struct error *first = read_switch(pod, "ambient.istio.io/dns-capture", &ret->dns_capture);
    keep_first(&first, read_switch(pod, "ambient.istio.io/bypass-inbound-capture", &ret->bypass_inbound));
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        struct slice items = slice_of_text(object_annotation(pod, lists[i].name));
        for (struct slice item; slice_take_field(&items, ',', &item);) {
            item = slice_trim(item);
            if (item.len > 0)
                keep_first(&first, error_wrap(lists[i].add(ret, item), "%s", lists[i].name));
        }
    }
    return first;
}
