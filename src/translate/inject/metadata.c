/* The labels and annotations by which the mesh, kubectl and Multus know an injected pod. */
#include "translate/inject/injection.h"

#include "kube/conventions/east_west.h"
#include "kube/conventions/injectors.h"
#include "translate/workload/pod.h"

#define TLS_MODE_LABEL "security.istio.io/tlsMode"
#define MULTUS_ANNOTATION "k8s.v1.cni.cncf.io/networks"

enum { MAX_LABEL_LEN = 63 };

static void set_unless_present(json_t *map, const char *key, const char *value)
{
    if (!JSON_AT(map, key) && !text_is_empty(value))
        json_object_set_new(map, key, json_string(value));
}

static char *to_label_value(struct slice name)
{
    struct slice value = slice_take_at_most(&name, MAX_LABEL_LEN);
    while (slice_take_suffix(&value, "-") || slice_take_suffix(&value, "_") || slice_take_suffix(&value, ".") ||
           slice_take_prefix(&value, "-") || slice_take_prefix(&value, "_") || slice_take_prefix(&value, "."))
        continue;
    return slice_dup(value);
}

static void add_labels(struct injection *injection)
{
    const json_t *pod = injection->pod;
    json_t *labels = json_ensure_object(JSON_AT(pod, "metadata"), "labels");
    const char *given = text_or(object_label(pod, "app.kubernetes.io/name"),
                                text_or(object_label(pod, "app"), injection->request->workload_name));
    struct slice name = given ? slice_of_text(given) : pod_workload_name(pod);
    AUTO_FREE char *value =
        to_label_value(name.len > 0 ? name : slice_of_text(JSON_TEXT(pod, "metadata", "generateName")));
    set_unless_present(labels, "networking.istio.io/tunnel", "http");
    set_unless_present(labels, "service.istio.io/canonical-name", value);
    set_unless_present(
        labels, "service.istio.io/canonical-revision",
        text_or(object_label(pod, "app.kubernetes.io/version"), text_or(object_label(pod, "version"), "latest")));
    const char *network = injection->request->network;
    set_unless_present(labels, NETWORK_LABEL, network);
    if (network && !text_equal(object_label(pod, NETWORK_LABEL), network))
        injection_warn(injection, "the label " NETWORK_LABEL " has no effect: a pod is on the network of its cluster");
    if (text_equal(object_label(pod, TLS_MODE_LABEL), "istio")) {
        json_object_del(labels, TLS_MODE_LABEL);
        injection_warn(injection, "the label " TLS_MODE_LABEL " is removed: with it, Envoy would not use HBONE, which "
                                  "is all that this sidecar speaks");
    }
}

/* `list` is JSON, and `network` is NAMESPACE/NAME. */
static struct error *add_network_to_array(struct buffer *list, const char *network)
{
    AUTO_JSON json_t *networks = NULL;
    TRY(error_wrap(json_parse(buffer_slice(list), &networks), MULTUS_ANNOTATION));
    for (size_t i = 0; i < json_array_size(networks); i++) {
        const json_t *item = json_array_get(networks, i);
        AUTO_FREE char *name = xasprintf("%s/%s", JSON_TEXT(item, "namespace"), JSON_TEXT(item, "name"));
        if (text_equal(name, network))
            return NULL;
    }
    struct slice name = slice_of_text(network), namespace = {0};
    slice_take_until(&name, '/', &namespace);
    AUTO_FREE char *name_text = slice_dup(name), *namespace_text = slice_dup(namespace);
    json_array_append_new(networks, json_pack("{ss ss}", "name", name_text, "namespace", namespace_text));
    buffer_truncate(list, 0);
    json_add_to_buffer(list, networks, JSON_COMPACT);
    return NULL;
}

static struct error *add_multus_network(struct injection *injection, const char *network)
{
    AUTO_BUFFER struct buffer list = {0};
    buffer_add(&list, slice_trim(slice_of_text(injection_annotation(injection, MULTUS_ANNOTATION))));
    if (list.len > MAX_ANNOTATION_BYTES)
        return error_new(EINVAL, MULTUS_ANNOTATION ": it is longer than %d bytes", MAX_ANNOTATION_BYTES);
    if (slice_starts_with(buffer_slice(&list), "[")) {
        TRY(add_network_to_array(&list, network));
    } else {
        AUTO_TEXT_LIST struct text_list names = {0};
        text_list_add_fields(&names, buffer_slice(&list), ',');
        if (!text_list_contains(&names, network))
            buffer_printf(&list, "%s%s", list.len > 0 ? ", " : "", network);
    }
    json_object_set_new(injection->annotations, MULTUS_ANNOTATION, json_string(buffer_text(&list)));
    return NULL;
}

struct error *injection_mark_pod(struct injection *injection)
{
    add_labels(injection);
    /* An annotation, so that a label which names a tag survives. */
    json_object_set(injection->annotations, REVISION_KEY, JSON_AT(injection->settings, "revision"));
    const char *first = JSON_TEXT(json_array_get(JSON_AT(injection->spec, "containers"), 0), "name");
    set_unless_present(injection->annotations, "kubectl.kubernetes.io/default-container", first);
    set_unless_present(injection->annotations, "kubectl.kubernetes.io/default-logs-container", first);
    const char *network = JSON_TEXT(injection->settings, "multusNetwork");
    bool needs_plugin = text_equal(JSON_TEXT(injection->capturer, "name"), SIDECAR_VALIDATION_CONTAINER);
    return *network && needs_plugin ? add_multus_network(injection, network) : NULL;
}
