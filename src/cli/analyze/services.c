/* Services and entries that lead nowhere. */
#include "cli/analyze/analysis.h"

#include "kube/pod_ports.h"
#include "kube/selector.h"

static const struct finding_type no_address = {"IST0134", FINDING_WARNING,
                                               "give it addresses, or resolution DNS or STATIC so that it gets some"};
static const struct finding_type protocols_differ = {"IST0177", FINDING_WARNING,
                                                     "give the port one protocol in every entry"};
static const struct finding_type no_pods = {"LAT0140", FINDING_WARNING,
                                            "match the pods' labels, or start the workload"};
static const struct finding_type no_target = {"LAT0141", FINDING_WARNING,
                                              "give the container's port that name, or use its number"};

static void check_service(struct analysis *analysis, const json_t *service)
{
    struct object_ref ref = object_ref_of(KIND_SERVICE, service);
    const json_t *selector = JSON_AT(service, "spec", "selector");
    check_annotations(analysis, ref, JSON_AT(service, "metadata"), "metadata", KIND_SERVICE);
    if (json_object_size(selector) == 0 || text_equal(JSON_TEXT(service, "spec", "type"), "ExternalName"))
        return;
    AUTO_JSON json_t *pods = json_array();
    JSON_FOR_EACH (pod, JSON_AT(analysis->pods_by_namespace, ref.namespace)) {
        if (labels_include(object_labels(pod), selector))
            json_array_append(pods, pod);
    }
    JSON_FOR_EACH (entry, analysis->objects[KIND_WORKLOAD_ENTRY]) {
        if (text_equal(object_namespace(entry), ref.namespace) &&
            (labels_include(object_labels(entry), selector) ||
             labels_include(JSON_AT(entry, "spec", "labels"), selector)))
            return;
    }
    struct finding_type type = unless_partial(analysis, no_pods);
    if (json_array_size(pods) == 0 && !text_equal(object_label(service, "istio.io/global"), "true"))
        findings_add(&analysis->findings, &type, place_in(ref, "spec.selector"), "it matches no pod");
    JSON_FOR_EACH (port, JSON_AT(service, "spec", "ports")) {
        const char *name = JSON_TEXT(port, "targetPort");
        bool is_found = !*name || json_array_size(pods) == 0;
        JSON_FOR_EACH (pod, pods)
            is_found = is_found || pod_named_port(pod, name, port_protocol(port)) != 0;
        AUTO_FREE char *field = xasprintf("spec.ports[%zu].targetPort", port_index);
        if (!is_found)
            findings_add(&analysis->findings, &no_target, place_in(ref, field), "none of its pods has a %s port \"%s\"",
                         port_protocol(port), name);
    }
}

static void check_host(struct analysis *analysis, const json_t *entry, const char *host, json_t *protocols)
{
    struct object_ref ref = object_ref_of(KIND_SERVICE_ENTRY, entry);
    AUTO_FREE char *key = xasprintf("%s/%s", ref.namespace, host);
    const struct service *service = mesh_service(analysis->view.mesh, key);
    bool lacks_address =
        service && service->address_count == 0 && mesh_endpoints(analysis->view.mesh, service).count == 0;
    JSON_FOR_EACH (port, JSON_AT(entry, "spec", "ports")) {
        const char *protocol = port_protocol(port);
        AUTO_FREE char *field = xasprintf("spec.ports[%zu]", port_index);
        if (lacks_address && slice_is_ignoring_case(slice_of_text(protocol), "TCP"))
            findings_add(&analysis->findings, &no_address, place_in(ref, field),
                         "%s has no address, so no connection can be told to be for it", host);
        AUTO_FREE char *both = xasprintf("%s:%lld", host, (long long)json_integer_value(JSON_AT(port, "number")));
        const char *earlier = JSON_TEXT(protocols, both);
        if (!*earlier)
            json_object_set_new(protocols, both, json_string(protocol));
        else if (!slice_is_ignoring_case(slice_of_text(protocol), earlier))
            findings_add(&analysis->findings, &protocols_differ, place_in(ref, field),
                         "%s is %s here, and %s in another entry", both, protocol, earlier);
    }
}

void check_services(struct analysis *analysis)
{
    JSON_FOR_EACH (service, analysis->objects[KIND_SERVICE])
        check_service(analysis, service);
    AUTO_JSON json_t *protocols = json_object();
    JSON_FOR_EACH (entry, analysis->objects[KIND_SERVICE_ENTRY]) {
        check_annotations(analysis, object_ref_of(KIND_SERVICE_ENTRY, entry), JSON_AT(entry, "metadata"), "metadata",
                          KIND_SERVICE_ENTRY);
        JSON_FOR_EACH (host, JSON_AT(entry, "spec", "hosts"))
            check_host(analysis, entry, json_text(host), protocols);
    }
}
