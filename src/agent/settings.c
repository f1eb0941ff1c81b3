#include "agent/settings.h"

#include "base/environment.h"
#include "base/plugin_protocol.h"
#include "kube/conventions/sidecar.h"

enum { DEFAULT_MONITORING_PORT = 15014 };

static struct error *read_address(const char *name, const char *text, int family, struct ip_addr *ret)
{
    environment_text(name, &text);
    if (!ip_addr_parse(slice_of_text(text), ret) || ip_addr_family(ret) != family)
        return error_new(EINVAL, "%s: \"%s\" is not an IPv%d address", name, text, family == AF_INET6 ? 6 : 4);
    return NULL;
}

static struct error *read_rules(struct rule_settings *rules)
{
    TRY(environment_bool("AMBIENT_IPV6", &rules->ipv6));
    TRY(environment_bool("AMBIENT_DNS_CAPTURE", &rules->dns_capture));
    TRY(read_address("HOST_PROBE_SNAT_IP", "169.254.7.127", AF_INET, &rules->probe_v4));
    return read_address("HOST_PROBE_SNAT_IPV6", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff", AF_INET6, &rules->probe_v6);
}

static struct error *check_file_name(const char *variable, const char *name, const char *ending)
{
    if (name && (strchr(name, '/') || !slice_ends_with(slice_of_text(name), ending)))
        return error_new(EINVAL, "%s: \"%s\" is not the name of a %s%sfile", variable, name, ending,
                         *ending ? " " : "");
    return NULL;
}

static struct error *read_placement(struct cni_placement *placement)
{
    bool chained = true, own = true, group_read = false;
    TRY(environment_bool("CHAINED_CNI_PLUGIN", &chained));
    TRY(environment_bool("ISTIO_OWNED_CNI_CONFIG", &own));
    TRY(environment_bool("CNI_CONF_GROUP_READ", &group_read));
    environment_text("MOUNTED_CNI_NET_DIR", &placement->directory);
    placement->own_file_mode = group_read ? 0640 : 0600;
    if (!chained) {
        placement->mode = CNI_MODE_MULTUS;
        placement->own_name = PLUGIN_NAME ".conf";
        environment_text("CNI_CONF_NAME", &placement->own_name);
        return check_file_name("CNI_CONF_NAME", placement->own_name, ".conf");
    }
    placement->mode = own ? CNI_MODE_OWN : CNI_MODE_CHAINED;
    placement->own_name = "00-lateen.conflist";
    environment_text("ISTIO_OWNED_CNI_CONF_FILENAME", &placement->own_name); /* As Istio's chart spells it. */
    environment_text("ISTIO_OWNED_CNI_CONFIG_FILENAME", &placement->own_name);
    environment_text("CNI_CONF_NAME", &placement->primary_name);
    TRY(check_file_name("CNI_CONF_NAME", placement->primary_name, ""));
    return check_file_name("ISTIO_OWNED_CNI_CONFIG_FILENAME", placement->own_name, ".conflist");
}

static struct error *read_repair(struct repair_settings *repair)
{
    static const char *const switches[] = {[REPAIR_IN_PLACE] = "REPAIR_REPAIR_PODS",
                                           [REPAIR_BY_DELETING] = "REPAIR_DELETE_PODS",
                                           [REPAIR_BY_LABELLING] = "REPAIR_LABEL_PODS"};
    *repair = (struct repair_settings){
        .mode = REPAIR_OFF,
        .annotation = text_or(getenv("REPAIR_SIDECAR_ANNOTATION"), SIDECAR_STATUS_ANNOTATION),
        .container = text_or(getenv("REPAIR_INIT_CONTAINER_NAME"), SIDECAR_VALIDATION_CONTAINER),
        .exit_code = SIDECAR_EXIT_UNCAPTURED,
        .message = getenv("REPAIR_INIT_CONTAINER_TERMINATION_MESSAGE"),
        .labels = getenv("REPAIR_LABEL_SELECTORS"),
        .fields = getenv("REPAIR_FIELD_SELECTORS"),
        .label_key = text_or(getenv("REPAIR_BROKEN_POD_LABEL_KEY"), "cni.istio.io/uninitialized"),
        .label_value = text_or(getenv("REPAIR_BROKEN_POD_LABEL_VALUE"), "true"),
    };
    bool is_enabled = true;
    TRY(environment_bool("REPAIR_ENABLED", &is_enabled));
    for (enum repair_mode mode = 0; mode < REPAIR_OFF; mode++) {
        bool is_on = false;
        TRY(environment_bool(switches[mode], &is_on));
        if (is_on && is_enabled && repair->mode == REPAIR_OFF)
            repair->mode = mode;
    }
    return environment_uint("REPAIR_INIT_CONTAINER_EXIT_CODE", 0, UINT8_MAX, &repair->exit_code);
}

struct error *agent_settings_read(struct agent_settings *settings)
{
    *settings = (struct agent_settings){
        .run_dir = PLUGIN_DEFAULT_RUN_DIR,
        .zds_socket = "/var/run/ztunnel/ztunnel.sock",
        .host_root = "",
        .health_address = ":8000",
        .metrics_address = "",
        .add_timeout_s = 20,
        .audit_interval_s = 5,
        .rules = {.ipv6 = true, .dns_capture = true},
        .install.program = "/opt/cni/bin/" PLUGIN_NAME,
    };
    enrolment_policy_init(&settings->policy);
    environment_text("NODE_NAME", &settings->node_name);
    environment_text("POD_NAMESPACE", &settings->own_namespace);
    environment_text("CNI_AGENT_RUN_DIR", &settings->run_dir);
    environment_text("ZTUNNEL_UDS_ADDRESS", &settings->zds_socket);
    uint32_t port = DEFAULT_MONITORING_PORT;
    TRY(environment_uint("MONITORING_PORT", 0, UINT16_MAX, &port));
    if (port > 0)
        settings->metrics_address = arena_printf(&settings->arena, ":%u", port);
    TRY(read_rules(&settings->rules));
    TRY(read_repair(&settings->repair));
    TRY(read_placement(&settings->install.placement));
    return enrolment_policy_read(&settings->policy, getenv("EXCLUDE_NAMESPACES"),
                                 getenv("AMBIENT_ENABLEMENT_SELECTOR"));
}

void agent_settings_complete(struct agent_settings *settings)
{
    struct install_settings *install = &settings->install;
    if (!install->bin_directory)
        install->bin_directory = arena_printf(&settings->arena, "%s/opt/cni/bin", settings->host_root);
    if (!install->placement.directory)
        install->placement.directory = arena_printf(&settings->arena, "%s/etc/cni/net.d", settings->host_root);
    /* The proxy and the control plane must be able to start without the agent. */
    struct text_list *excluded = &settings->policy.excluded_namespaces;
    if (settings->own_namespace && !text_list_contains(excluded, settings->own_namespace))
        text_list_add(excluded, slice_of_text(settings->own_namespace));
}

void agent_settings_done(struct agent_settings *settings)
{
    enrolment_policy_done(&settings->policy);
    arena_done(&settings->arena);
}
