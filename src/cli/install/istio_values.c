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
    bool lists_variables; /* Theirs is a container's "env", and ours a map. */
};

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
    {"profile", "platform", "ambient", .convert = profile_to_platform},
    {"values.profile", "platform", "ambient", .convert = profile_to_platform},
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
    {"components.*.k8s.env", "*.env", .lists_variables = true},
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

static bool enables_any(const json_t *gateways)
{
    JSON_FOR_EACH (gateway, gateways) {
        if (!json_is_false(JSON_AT(gateway, "enabled")))
            return true;
    }
    return !json_is_array(gateways);
}

static void decline(const struct istio_field *field, const json_t *value)
{
    const char *dot = strrchr(field->path, '.'), *name = dot ? dot + 1 : field->path;
    if (json_is_null(value))
        return;
    if (words_include("gateways ingressGateways egressGateways", name)) {
        if (enables_any(value))
            warn(field, "", "such gateways are Envoys, which need istiod");
    } else if (words_include("hub tag image", name)) {
        warn(field, "", "it names Istio's images; give Lateen's with --image");
    } else if (text_equal(name, "profile")) {
        warn(field, "", "Lateen installs the parts of the profile ambient");
    } else {
        warn(field, "", "Lateen's chart has nothing for it");
    }
}

/* A warning about a member of the field, with that member's line. */
static void warn_within(const struct istio_field *field, const struct source_member *member, const char *detail,
                        const char *why)
{
    struct istio_field inner = *field;
    inner.member = member;
    warn(&inner, detail, why);
}

static json_t *variables_to_map(const struct istio_field *field, const json_t *list)
{
    json_t *map = json_object();
    JSON_FOR_EACH (variable, list) {
        const char *name = JSON_TEXT(variable, "name");
        json_t *value = JSON_AT(variable, "value");
        if (*name && json_object_size(variable) == (value ? 2 : 1)) {
            json_object_set_new(map, name, value && !json_is_null(value) ? json_incref(value) : json_string(""));
            continue;
        }
        AUTO_FREE char *detail = xasprintf("[%zu]", variable_index);
        warn_within(field, &field->member->value->members[variable_index], detail,
                    "Lateen's chart takes only a variable that has a name and a plain value");
    }
    return map;
}

static void merge_at(json_t *values, const char *path, json_t *value)
{
    AUTO_JSON json_t *more = json_object();
    values_set(more, path, value);
    values_merge(values, more);
}

/* The control plane ignores it. Of defaultConfig, the injector and the chart still take some. */
static void warn_of_mesh_setting(const struct istio_field *field, const struct source_member *setting)
{
    static const char why[] = "this part of the mesh configuration has no effect";
    const struct source_node *value = setting->value;
    if (!text_equal(setting->key, "defaultConfig") || value->type != SOURCE_MAP) {
        AUTO_FREE char *detail = xasprintf(".%s", setting->key);
        warn_within(field, setting, detail, why);
        return;
    }
    for (const struct source_member *member = value->members; member < value->members + value->count; member++) {
        AUTO_FREE char *detail = xasprintf(".defaultConfig.%s", member->key);
        if (!proxy_config_is_honoured(member->key))
            warn_within(field, member, detail, why);
    }
}

static struct error *take_mesh_config(json_t *values, const struct istio_field *field, json_t *config)
{
    AUTO_FREE char *text = must_allocate(json_dumps(config, JSON_ENCODE_ANY));
    AUTO(mesh_config_release) struct mesh_config *parsed = NULL;
    TRY(error_wrap(mesh_config_parse(slice_of_text(text), &parsed), "%s:%u: %s", field->file, field->member->line,
                   field->shown_path));
    VECTOR_FOR_EACH (name, &parsed->ignored) {
        const struct source_member *member = source_find(field->member->value, *name);
        if (member && !text_equal(*name, "enablePrometheusMerge"))
            warn_of_mesh_setting(field, member);
    }
    if (json_is_object(config))
        merge_at(values, "meshConfig", json_incref(config));
    return NULL;
}

/* NULL if it cannot be honoured. */
static json_t *convert(const struct istio_field *field, const struct mapping *mapping, json_t *value)
{
    if (mapping->lists_variables)
        return json_is_array(value) ? variables_to_map(field, value) : NULL;
    return mapping->convert ? mapping->convert(value) : json_incref(value);
}

static void apply(json_t *values, const struct istio_field *field, const struct mapping *mapping, const char *part,
                  json_t *value)
{
    const char *word = json_is_boolean(value) ? (json_is_true(value) ? "true" : "false") : json_text(value);
    if (words_include(mapping->only, word) || json_is_null(value))
        return;
    json_t *ours = mapping->to ? convert(field, mapping, value) : NULL;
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
    for (const struct mapping *mapping = mappings; mapping < mappings + ARRAY_LEN(mappings); mapping++) {
        for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
            AUTO_FREE char *from = fill_in(mapping->from, parts[i].theirs);
            has_known_fields |= slice_starts_with(slice_of_text(from), stem);
            if (text_equal(from, field->path)) {
                apply(values, field, mapping, parts[i].ours, value);
                return NULL;
            }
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
