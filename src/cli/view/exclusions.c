#include "cli/view/exclusions.h"

#include "agent/capture/options.h"
#include "mesh/dns_message.h"

#define EXCLUDE "traffic.sidecar.istio.io/exclude"

static const struct rule_settings usual_settings = {.dns_capture = true};

void exclusions_keep(struct view *view, const json_t *pod)
{
    struct pod_options options;
    AUTO_ERROR struct error *mistake = pod_options_read(&usual_settings, pod, &options);
    if (!mistake && options.dns_capture && !options.bypass_inbound &&
        options.inbound.count + options.outbound.count + options.range_count == 0)
        return;
    AUTO_FREE char *key = object_ref_key(object_ref_of(KIND_POD, pod));
    json_object_set_new(view->excluding_pods, key,
                        json_pack("{s{sO}}", "metadata", "annotations", JSON_AT(pod, "metadata", "annotations")));
}

/* NULL unless an agent captures the workload, and it has such annotations. */
static const json_t *kept_pod(const struct view *view, const struct workload *workload)
{
    if (!workload_is_pod(workload) || workload_is_remote(workload) || !workload->hbone || workload->native_tunnel)
        return NULL;
    AUTO_FREE char *key = object_ref_key((struct object_ref){KIND_POD, workload->namespace, workload->name});
    return json_object_get(view->excluding_pods, key);
}

struct error *exclusions_check(const struct view *view, const struct workload *workload)
{
    struct pod_options options;
    return error_wrap(pod_options_read(&usual_settings, kept_pod(view, workload), &options), "Pod %s/%s",
                      workload->namespace, workload->name);
}

static struct pod_options options_in_force(const struct view *view, const struct workload *workload)
{
    const json_t *pod = kept_pod(view, workload);
    struct pod_options options;
    error_free(pod_options_read(&usual_settings, pod, &options));
    if (pod && translator_node_has_istio_agent(view->translator, workload->node))
        return (struct pod_options){.dns_capture = options.dns_capture, .bypass_inbound = options.bypass_inbound};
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

const char *exclusions_find_dns(const struct view *view, const struct workload *client)
{
    struct pod_options options = options_in_force(view, client);
    if (!options.dns_capture)
        return "ambient.istio.io/dns-capture";
    return lists_port(&options.outbound, DNS_PORT) ? EXCLUDE "OutboundPorts" : NULL;
}
