/* What Lateen's chart has for the fields of an IstioOperator, and for the values of Istio's charts. */
#include "cli/install/values.h"

#include "cli/command.h"
#include "kube/schema/formats.h"
#include "translate/inject/settings.h"
#include "translate/mesh_config.h"

struct mapping {
    const char *from; /* A "*" stands for pilot, cni or ztunnel, and in `to` for Lateen's part. */
    const char *to;
    const char *only; /* With no `to`: the values that ask for what Lateen does anyway. */
    /* May be NULL. Gives a new value, or NULL if this one cannot be honoured. */
    json_t *(*convert)(const json_t *value);
};

static json_t *variables_to_map(const json_t *list)
{
    AUTO_JSON json_t *map = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *variable = json_array_get(list, i);
        if (json_object_set(map, JSON_TEXT(variable, "name"), JSON_AT(variable, "value")) < 0)
            return NULL;
    }
    return json_is_array(list) ? TAKE_PTR(map) : NULL;
}

static json_t *chained_to_mode(const json_t *chained)
{
    return json_string(json_is_false(chained) ? "multus" : "own");
}

static json_t *profile_to_platform(const json_t *profile)
{
    return text_equal(json_text(profile), "openshift-ambient") ? json_string("openshift") : NULL;
}

/* clang-format off */
static const struct mapping mappings[] = {
    {"profile", "platform", "ambient", profile_to_platform},
    {"values.profile", "platform", "ambient", profile_to_platform},
    {"namespace", .to = "namespace"},
    {"values.global.istioNamespace", .to = "namespace"},
    {"revision", .to = "revision"},
    {"values.revision", .to = "revision"},
    {"values.global.platform", .to = "platform"},
    {"values.global.imagePullPolicy", .to = "image.pullPolicy"},
    {"values.global.imagePullSecrets", .to = "image.pullSecrets"},
    {"values.global.logAsJson", .to = "log.json"},
    {"values.global.logging.level", .to = "log.level"},
    {"values.global.multiCluster.clusterName", .to = "clusterName"},
    {"values.ztunnel.multiCluster.clusterName", .to = "clusterName"},
    {"values.global.network", .to = "network"},
    {"values.ztunnel.network", .to = "network"},
    {"values.global.proxy.clusterDomain", .to = "clusterDomain"},
    {"values.global.caAddress", .to = "proxy.caAddress"},
    {"values.global.nativeNftables", .only = "true"},
    {"values.global.variant", .only = "distroless"},
    {"components.base.enabled", .only = "true"},
    {"components.*.enabled", .to = "*.enabled"},
    {"components.*.k8s.affinity", .to = "*.affinity"},
    {"components.*.k8s.env", "*.env", .convert = variables_to_map},
    {"components.*.k8s.nodeSelector", .to = "*.nodeSelector"},
    {"components.*.k8s.podAnnotations", .to = "*.podAnnotations"},
    {"components.*.k8s.priorityClassName", .to = "*.priorityClassName"},
    {"components.*.k8s.resources", .to = "*.resources"},
    {"components.*.k8s.tolerations", .to = "*.tolerations"},
    {"components.*.k8s.volumes", .to = "*.volumes"},
    {"components.*.k8s.volumeMounts", .to = "*.volumeMounts"},
    {"components.pilot.k8s.replicaCount", .to = "control.replicas"},
    {"values.*.enabled", .to = "*.enabled"},
    {"values.*.affinity", .to = "*.affinity"},
    {"values.*.env", .to = "*.env"},
    {"values.*.nodeSelector", .to = "*.nodeSelector"},
    {"values.*.podAnnotations", .to = "*.podAnnotations"},
    {"values.*.podLabels", .to = "*.podLabels"},
    {"values.*.resources", .to = "*.resources"},
    {"values.*.tolerations", .to = "*.tolerations"},
    {"values.*.volumes", .to = "*.volumes"},
    {"values.*.volumeMounts", .to = "*.volumeMounts"},
    {"values.pilot.replicaCount", .to = "control.replicas"},
    {"values.pilot.autoscaleEnabled", .only = "false"},
    {"values.pilot.taint.enabled", .to = "control.untaint.enabled"},
    {"values.cni.cniBinDir", .to = "agent.cni.binDir"},
    {"values.cni.cniConfDir", .to = "agent.cni.confDir"},
    {"values.cni.cniConfFileName", .to = "agent.cni.confName"},
    {"values.cni.cniNetnsDir", .to = "agent.cni.netnsDir"},
    {"values.cni.chained", "agent.cni.mode", .convert = chained_to_mode},
    {"values.cni.excludeNamespaces", .to = "agent.excludeNamespaces"},
    {"values.cni.ambient.enabled", .only = "true"},
    {"values.cni.ambient.dnsCapture", .to = "agent.dnsCapture"},
    {"values.cni.ambient.ipv6", .to = "agent.ipv6"},
    {"values.cni.ambient.enablementSelectors", .to = "agent.enablementSelectors"},
    {"values.global.proxy.autoInject", .to = "sidecar.policy"},
    {"values.sidecarInjectorWebhook.enableNamespacesByDefault", .to = "sidecar.enableNamespacesByDefault"},
    {"values.sidecarInjectorWebhook.neverInjectSelector", .to = "sidecar.neverInjectSelector"},
    {"values.sidecarInjectorWebhook.alwaysInjectSelector", .to = "sidecar.alwaysInjectSelector"},
    {"values.sidecarInjectorWebhook.reinvocationPolicy", .to = "sidecar.reinvocationPolicy"},
    {"values.sidecarInjectorWebhook.rewriteAppHTTPProbe", .to = "sidecar.rewriteProbes"},
    {"values.sidecarInjectorWebhook.injectedAnnotations", .to = "sidecar.annotations"},
    {"values.ztunnel.logLevel", .to = "proxy.env.RUST_LOG"},
    {"values.ztunnel.caAddress", .to = "proxy.caAddress"},
    {"values.ztunnel.xdsAddress", .to = "proxy.controlAddress"},
    {"values.ztunnel.resourceName", .to = "proxy.name"},
    {"values.ztunnel.terminationGracePeriodSeconds", .to = "proxy.terminationGracePeriodSeconds"},
};
/* clang-format on */

static const struct {
    const char *theirs, *ours;
} parts[] = {{"pilot", "control"}, {"cni", "agent"}, {"ztunnel", "proxy"}};

static char *fill_in(const char *pattern, const char *part)
{
    const char *star = strchr(pattern, '*');
    return star ? xasprintf("%.*s%s%s", (int)(star - pattern), pattern, part, star + 1) : xstrdup(pattern);
}

static void warn(const struct istio_field *field, const char *detail, const char *why)
{
    command_warn("%s:%u: %s%s is not honoured: %s", field->file, field->member->line, field->shown_path, detail, why);
}

static void decline(const struct istio_field *field, const json_t *value)
{
    const char *name = strrchr(field->path, '.') ? strrchr(field->path, '.') + 1 : field->path;
    bool is_gateway = slice_ends_with(slice_of_text(name), "ateways"), is_on = !json_is_array(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        is_on |= !json_is_false(JSON_AT(json_array_get(value, i), "enabled"));
    if (json_is_null(value) || (is_gateway && !is_on))
        return;
    warn(field, "",
         is_gateway                             ? "such gateways are Envoys, which need istiod"
         : words_include("hub tag image", name) ? "it names Istio's images; give Lateen's with --image"
         : text_equal(name, "profile")          ? "Lateen installs the parts of the profile ambient"
                                                : "Lateen's chart has nothing for it");
}

static void merge_at(json_t *values, const char *path, json_t *value)
{
    AUTO_JSON json_t *more = json_object();
    values_set(more, path, value);
    values_merge(values, more);
}

static struct error *take_mesh_config(json_t *values, const struct istio_field *field, json_t *config)
{
    AUTO_FREE char *text = must_allocate(json_dumps(config, JSON_ENCODE_ANY));
    AUTO(mesh_config_release) struct mesh_config *parsed = NULL;
    TRY(error_wrap(mesh_config_parse(slice_of_text(text), &parsed), "%s:%u: %s", field->file, field->member->line,
                   field->shown_path));
    VECTOR_FOR_EACH (name, &parsed->ignored) {
        const struct source_member *member = source_find(field->member->value, *name);
        bool is_defaults = text_equal(*name, "defaultConfig") && member && member->value->type == SOURCE_MAP;
        for (size_t i = 0; member && i < (is_defaults ? member->value->count : 1); i++) {
            struct istio_field inner = *field;
            inner.member = is_defaults ? &member->value->members[i] : member;
            AUTO_FREE char *detail = xasprintf("%s.%s", is_defaults ? ".defaultConfig" : "", inner.member->key);
            if (is_defaults ? !proxy_config_is_honoured(inner.member->key)
                            : !text_equal(*name, "enablePrometheusMerge"))
                warn(&inner, detail, "this part of the mesh configuration has no effect");
        }
    }
    if (json_is_object(config))
        merge_at(values, "meshConfig", json_incref(config));
    return NULL;
}

static void apply(json_t *values, const struct istio_field *field, const struct mapping *mapping, const char *part,
                  json_t *value)
{
    const char *word = json_is_boolean(value) ? (json_is_true(value) ? "true" : "false") : json_text(value);
    if (words_include(mapping->only, word) || json_is_null(value))
        return;
    json_t *ours = !mapping->to ? NULL : mapping->convert ? mapping->convert(value) : json_incref(value);
    AUTO_FREE char *path = ours ? fill_in(mapping->to, part) : NULL;
    if (ours)
        merge_at(values, path, ours);
    else
        decline(field, value);
}

struct error *values_translate(json_t *values, const struct istio_field *field)
{
    const struct source_node *node = field->member->value;
    AUTO_JSON json_t *value = NULL;
    TRY(source_to_json(field->file, node, &value));
    if (words_include("meshConfig values.meshConfig", field->path))
        return take_mesh_config(values, field, value);
    AUTO_FREE char *stem = xasprintf("%s.", field->path);
    bool has_known_fields = false;
    for (size_t i = 0; i < ARRAY_LEN(mappings) * ARRAY_LEN(parts); i++) {
        const struct mapping *mapping = &mappings[i / ARRAY_LEN(parts)];
        AUTO_FREE char *from = fill_in(mapping->from, parts[i % ARRAY_LEN(parts)].theirs);
        has_known_fields |= slice_starts_with(slice_of_text(from), stem);
        if (text_equal(from, field->path)) {
            apply(values, field, mapping, parts[i % ARRAY_LEN(parts)].ours, value);
            return NULL;
        }
    }
    if (!has_known_fields || node->type != SOURCE_MAP) {
        decline(field, value);
        return NULL;
    }
    for (const struct source_member *member = node->members; member < node->members + node->count; member++) {
        AUTO_FREE char *path = xasprintf("%s%s", stem, member->key);
        AUTO_FREE char *shown = xasprintf("%s.%s", field->shown_path, member->key);
        if (source_find(node, member->key) == member)
            TRY(values_translate(values, &(struct istio_field){field->file, path, shown, member}));
    }
    return NULL;
}
