#include "agent/install/config.h"

#include "base/plugin_protocol.h"

#define ISTIO_PLUGIN "istio-cni"

static json_t *list_of_one(json_t *plugin)
{
    json_t *list = must_allocate(json_pack("{s:O*, s:O*, s:[O]}", "cniVersion", JSON_AT(plugin, "cniVersion"), "name",
                                           JSON_AT(plugin, "name"), "plugins", plugin));
    json_object_del(plugin, "cniVersion");
    return list;
}

struct error *cni_config_parse(struct slice text, json_t **ret)
{
    json_error_t fault;
    /* Runtimes accept a key that is given twice, so json_parse is too strict. */
    AUTO_JSON json_t *config = json_loadb(text.len > 0 ? (const char *)text.data : "", text.len, 0, &fault);
    if (!config)
        return error_new(EINVAL, "line %d: %s", fault.line, fault.text);
    if (!text_is_empty(JSON_TEXT(config, "type")))
        *ret = list_of_one(config);
    else if (json_array_size(JSON_AT(config, "plugins")) > 0)
        *ret = TAKE_PTR(config);
    else
        return error_new(EINVAL, "it has neither a type nor plugins");
    return NULL;
}

static const json_t *find_plugin(const json_t *config, const char *type)
{
    return json_find_by(JSON_AT(config, "plugins"), "type", type);
}

bool cni_config_has_plugin(const json_t *config, const char *type)
{
    return find_plugin(config, type) != NULL;
}

bool cni_config_has_mesh(const json_t *config)
{
    return find_plugin(config, PLUGIN_NAME) || find_plugin(config, ISTIO_PLUGIN);
}

bool cni_config_is_ours(const json_t *config)
{
    const json_t *entry = find_plugin(config, PLUGIN_NAME);
    return entry && (JSON_AT(entry, "copy_of") || !cni_config_makes_network(config));
}

static void remove_plugin(json_t *config, const char *type)
{
    json_t *plugins = JSON_AT(config, "plugins");
    for (size_t i = json_array_size(plugins); i-- > 0;) {
        if (text_equal(JSON_TEXT(json_array_get(plugins, i), "type"), type))
            json_array_remove(plugins, i);
    }
}

json_t *cni_config_without_plugin(const json_t *config, const char *type)
{
    json_t *copy = must_allocate(json_deep_copy(config));
    remove_plugin(copy, type);
    return copy;
}

bool cni_config_makes_network(const json_t *config)
{
    AUTO_JSON json_t *rest = cni_config_without_plugin(config, PLUGIN_NAME);
    remove_plugin(rest, PLUGIN_HOLD_NAME);
    remove_plugin(rest, ISTIO_PLUGIN);
    return json_array_size(JSON_AT(rest, "plugins")) > 0;
}

json_t *cni_entry_new(const char *type, const char *run_dir, const struct text_list *excluded_namespaces)
{
    json_t *excluded = json_array();
    VECTOR_FOR_EACH (name, excluded_namespaces)
        json_array_append_new(excluded, json_string(*name));
    return must_allocate(json_pack("{s:s, s:o*, s:o}", "type", type, "cni_agent_run_dir", json_string(run_dir),
                                   "exclude_namespaces", excluded));
}

static struct error *check_version(const char *version)
{
    static const char *const spoken[] = {PLUGIN_CNI_VERSIONS};
    for (size_t i = 0; i < ARRAY_LEN(spoken); i++) {
        if (text_equal(text_or(version, spoken[0]), spoken[i]))
            return NULL;
    }
    return error_new(EINVAL, "its cniVersion is %s, and the plugin speaks %s to %s", version, spoken[0],
                     spoken[ARRAY_LEN(spoken) - 1]);
}

struct error *cni_config_with_entry(const json_t *primary, const json_t *entry, const char *copy_of, json_t **ret)
{
    TRY(check_version(JSON_TEXT(primary, "cniVersion")));
    json_t *config = cni_config_without_plugin(primary, PLUGIN_NAME), *last = must_allocate(json_deep_copy(entry));
    remove_plugin(config, ISTIO_PLUGIN); /* Its agent is gone, so it would refuse every pod of the mesh. */
    if (copy_of)
        json_object_set_new(last, "copy_of", json_string(text_is_utf8(slice_of_text(copy_of)) ? copy_of : ""));
    json_array_append_new(JSON_AT(config, "plugins"), last);
    *ret = config;
    return NULL;
}

struct error *cni_config_with_hold(const json_t *primary, const json_t *entry, json_t **ret)
{
    TRY(check_version(JSON_TEXT(primary, "cniVersion")));
    /* Either agent moves its own entry to the end, so one that is there already keeps its place. */
    bool present = json_equal(find_plugin(primary, PLUGIN_HOLD_NAME), entry);
    *ret = present ? must_allocate(json_deep_copy(primary)) : cni_config_without_plugin(primary, PLUGIN_HOLD_NAME);
    if (!present)
        json_array_append_new(JSON_AT(*ret, "plugins"), json_deep_copy(entry));
    return NULL;
}

json_t *cni_config_standalone(const json_t *entry)
{
    json_t *config = must_allocate(json_pack("{s:s, s:s}", "cniVersion", "0.3.1", "name", PLUGIN_NAME));
    json_object_update(config, (json_t *)entry);
    return config;
}
