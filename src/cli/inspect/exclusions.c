#include "cli/inspect/exclusions.h"

#include "agent/capture/options.h"

#define EXCLUDE "traffic.sidecar.istio.io/exclude"

/* A mistake in an annotation leaves the traffic captured, and is the agent's to report. */
static struct pod_options read_options(const json_t *pod)
{
    struct pod_options options;
    error_free(pod_options_read(&(struct rule_settings){0}, pod, &options));
    return options;
}

void exclusions_keep(struct view *view, const json_t *pod)
{
    struct pod_options options = read_options(pod);
    if (!options.bypass_inbound && options.inbound.count + options.outbound.count + options.range_count == 0)
        return;
    AUTO_FREE char *key = object_ref_key(object_ref_of(KIND_POD, pod));
    json_object_set_new(view->excluding_pods, key,
                        json_pack("{s{sO}}", "metadata", "annotations", JSON_AT(pod, "metadata", "annotations")));
}

static struct pod_options options_in_force(const struct view *view, const struct workload *workload)
{
    AUTO_FREE char *key = object_ref_key((struct object_ref){KIND_POD, workload->namespace, workload->name});
    const json_t *pod = json_object_get(view->excluding_pods, key);
    if (!pod || !workload_is_pod(workload) || workload->native_tunnel)
        return (struct pod_options){0};
    struct pod_options options = read_options(pod);
    if (translator_node_has_istio_agent(view->translator, workload->node))
        return (struct pod_options){.bypass_inbound = options.bypass_inbound};
    return options;
}

static bool lists_port(const struct excluded_ports *list, uint16_t port)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->ports[i] == port)
            return true;
    }
    return false;
}

const char *exclusions_find_outbound(const struct view *view, const struct workload *client,
                                     const struct ip_port *destination)
{
    struct pod_options options = options_in_force(view, client);
    for (size_t i = 0; i < options.range_count; i++) {
        if (ip_range_contains(&options.ranges[i], &destination->ip))
            return EXCLUDE "OutboundIPRanges";
    }
    return lists_port(&options.outbound, destination->port) ? EXCLUDE "OutboundPorts" : NULL;
}

const char *exclusions_find_inbound(const struct view *view, const struct workload *server, uint16_t port)
{
    struct pod_options options = options_in_force(view, server);
    if (options.bypass_inbound)
        return "ambient.istio.io/bypass-inbound-capture";
    return lists_port(&options.inbound, port) ? EXCLUDE "InboundPorts" : NULL;
}
