#include "plugin/call.h"

#include "base/plugin_protocol.h"
#include "base/text.h"

#include <ctype.h>
#include <net/if.h>

static const char *const version_names[] = {PLUGIN_CNI_VERSIONS};

static const struct {
    const char *name;
    enum cni_version since;
    bool needs_container, needs_netns, needs_path;
} commands[] = {
    [CNI_ADD] = {"ADD", CNI_0_1_0, .needs_container = true, .needs_netns = true, .needs_path = true},
    [CNI_DEL] = {"DEL", CNI_0_1_0, .needs_container = true, .needs_path = true},
    [CNI_CHECK] = {"CHECK", CNI_0_4_0, .needs_container = true, .needs_netns = true, .needs_path = true},
    [CNI_GC] = {"GC", CNI_1_1_0, .needs_path = true},
    [CNI_STATUS] = {"STATUS", CNI_1_1_0, .needs_path = true},
    [CNI_VERSION] = {"VERSION", CNI_0_1_0, .needs_path = false},
};

const char *cni_version_name(enum cni_version version)
{
    return version_names[version];
}

/* The specification's rule for container IDs and network names. */
static bool is_identifier(const char *text)
{
    if (!isalnum((unsigned char)*text))
        return false;
    while (isalnum((unsigned char)*text) || *text == '_' || *text == '.' || *text == '-')
        text++;
    return *text == '\0';
}

static bool is_interface_name(const char *name)
{
    return strlen(name) < IFNAMSIZ && !text_equal(name, ".") && !text_equal(name, "..") &&
           !strpbrk(name, "/: \t\n\v\f\r");
}

static struct error *require(const char *name, const char *value)
{
    return text_is_empty(value) ? error_new(EINVAL, "%s is not set", name) : NULL;
}

static struct error *read_args(struct cni_call *call, struct slice args)
{
    struct slice unknown = {0};
    bool ignore_unknown = false;
    for (struct slice value, key; slice_take_field(&args, ';', &value);) {
        if (!slice_take_until(&value, '=', &key) || key.len == 0)
            return error_new(EINVAL, "CNI_ARGS must be key=value pairs separated by \";\"");
        if (slice_is(key, "K8S_POD_NAMESPACE"))
            call->pod_namespace = value;
        else if (slice_is(key, "K8S_POD_NAME"))
            call->pod_name = value;
        else if (slice_is(key, "K8S_POD_UID"))
            call->pod_uid = value;
        else if (slice_is(key, "IgnoreUnknown"))
            ignore_unknown = slice_is(value, "1") || slice_is_ignoring_case(value, "true");
        else if (!slice_is(key, "K8S_POD_INFRA_CONTAINER_ID") && !slice_is(key, "IP"))
            unknown = key;
    }
    if (unknown.len > 0 && !ignore_unknown)
        return error_new(EINVAL, "CNI_ARGS has the unknown key %.*s, and no IgnoreUnknown=1", SLICE_ARGS(unknown));
    return NULL;
}

static struct error *read_command(struct cni_call *call, const char *name)
{
    if (text_is_empty(name))
        return error_new(EINVAL, "CNI_COMMAND is not set; lateen-cni is a CNI plugin, which a container runtime runs");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (text_equal(name, commands[i].name)) {
            call->command = (enum cni_command)i;
            return NULL;
        }
    }
    return error_new(EINVAL, "CNI_COMMAND is %s, not ADD, DEL, CHECK, GC, STATUS or VERSION", name);
}

struct error *cni_call_read_environment(struct cni_call *call, const struct cni_environment *environment)
{
    *call = (struct cni_call){.version = (enum cni_version)CNI_NEWEST, .code = CNI_BAD_ENVIRONMENT};
    TRY(read_command(call, environment->command));
    if (commands[call->command].needs_path)
        TRY(require("CNI_PATH", environment->path));
    if (commands[call->command].needs_netns)
        TRY(require("CNI_NETNS", environment->netns));
    if (!commands[call->command].needs_container)
        return NULL;
    TRY(require("CNI_CONTAINERID", environment->container_id));
    TRY(require("CNI_IFNAME", environment->ifname));
    if (!is_identifier(environment->container_id))
        return error_new(EINVAL, "CNI_CONTAINERID may hold only letters, digits, and after the first \"_.-\"");
    if (!is_interface_name(environment->ifname))
        return error_new(EINVAL, "CNI_IFNAME is not the name of an interface");
    call->container_id = environment->container_id;
    AUTO_ERROR struct error *bad_args = read_args(call, slice_of_text(environment->args));
    return call->command == CNI_ADD ? TAKE_PTR(bad_args) : NULL;
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static struct error *read_version(struct cni_call *call)
{
    const json_t *field = JSON_AT(call->config, "cniVersion");
    if (!is_absent(field) && !json_is_string(field))
        return error_new(EINVAL, "cniVersion must be a string");
    const char *name = text_or(json_text(field), version_names[CNI_0_1_0]);
    call->code = CNI_INCOMPATIBLE_VERSION;
    for (size_t i = 0; i < ARRAY_LEN(version_names); i++) {
        if (!text_equal(name, version_names[i]))
            continue;
        call->version = (enum cni_version)i;
        if (call->version < commands[call->command].since)
            return error_new(EINVAL, "%s needs cniVersion %s or later", commands[call->command].name,
                             version_names[commands[call->command].since]);
        return NULL;
    }
    return error_new(EINVAL, "cniVersion %s is not one of %s to %s", name, version_names[0], version_names[CNI_NEWEST]);
}

static struct error *check_own_keys(const json_t *config)
{
    const json_t *run_dir = JSON_AT(config, "cni_agent_run_dir"), *excluded = JSON_AT(config, "exclude_namespaces");
    if (!is_absent(run_dir) && !json_is_string(run_dir))
        return error_new(EINVAL, "cni_agent_run_dir must be a string");
    bool all_strings = is_absent(excluded) || json_is_array(excluded);
    JSON_FOR_EACH (name, excluded)
        all_strings = all_strings && json_is_string(name);
    return all_strings ? NULL : error_new(EINVAL, "exclude_namespaces must be a list of strings");
}

struct error *cni_call_read_config(struct cni_call *call, struct slice text)
{
    call->code = CNI_UNDECODABLE;
    TRY(error_wrap(json_parse(text, &call->config), "the network configuration"));
    if (!json_is_object(call->config))
        return error_new(EINVAL, "the network configuration must be a JSON object");
    TRY(read_version(call));
    call->code = CNI_BAD_CONFIG;
    if (!is_identifier(JSON_TEXT(call->config, "name")))
        return error_new(EINVAL, "the network needs a name of letters, digits, and after the first \"_.-\"");
    /* A mistake in our own keys must not keep pods from being deleted. */
    return call->command == CNI_ADD ? check_own_keys(call->config) : NULL;
}

void cni_call_done(struct cni_call *call)
{
    json_decref(TAKE_PTR(call->config));
}

bool cni_call_concerns_agent(const struct cni_call *call)
{
    if (call->pod_namespace.len == 0 || call->pod_name.len == 0)
        return false;
    JSON_FOR_EACH (excluded, JSON_AT(call->config, "exclude_namespaces")) {
        if (slice_is(call->pod_namespace, json_text(excluded)))
            return false;
    }
    return true;
}

const char *cni_call_run_dir(const struct cni_call *call)
{
    return text_or(JSON_TEXT(call->config, "cni_agent_run_dir"), PLUGIN_DEFAULT_RUN_DIR);
}
