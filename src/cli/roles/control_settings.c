#include "cli/roles/control_settings.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/random.h"
#include "base/spiffe.h"
#include "cli/names.h"
#include "kube/validate.h"
#include "mesh/route/claim.h"
#include "translate/inject/settings.h"

#include <inttypes.h>

static struct control_settings default_settings(void)
{
    return (struct control_settings){
        .grpc_address = ":15012",
        .readiness_address = ":8080",
        .monitoring_address = ":15014",
        .mesh = {.cluster_id = "Kubernetes",
                 .cluster_domain = "cluster.local",
                 .trust_domain = "cluster.local",
                 .system_namespace = DEFAULT_SYSTEM_NAMESPACE,
                 .revision = "default"},
        .remote_timeout_ms = SECONDS(30),
        .max_request_bytes = 4 * MIB,
        .max_stream_age_ms = MINUTES(30),
        .stall_limit_ms = MINUTES(1),
        .root_config_map = ROOT_CONFIG_MAP_OF_ISTIO,
        .default_certificate_ms = HOURS(24),
        .max_certificate_ms = HOURS(90 * 24),
        .serving_certificate_ms = HOURS(24),
        .webhook_address = ":15017",
        .elects_leader = true,
        .startup_taint = "cni.istio.io/not-ready",
    };
}

void control_settings_done(struct control_settings *settings)
{
    text_list_done(&settings->token_audiences);
    text_list_done(&settings->debug_namespaces);
    text_list_done(&settings->trusted_node_accounts);
    text_list_done(&settings->serving_hosts);
    json_decref(settings->injector);
}

void control_settings_init(struct control_settings *settings, struct control_options *options)
{
    *settings = default_settings();
    *options = (struct control_options){.token_audiences = "istio-ca", .lease_ms = SECONDS(30)};
    environment_text("POD_NAMESPACE", &settings->mesh.system_namespace);
    environment_text("CLUSTER_ID", &settings->mesh.cluster_id);
    environment_text("REVISION", &settings->mesh.revision);
    environment_text("PILOT_CA_CERT_CONFIGMAP", &settings->root_config_map);
    environment_text("CA_TRUSTED_NODE_ACCOUNTS", &options->trusted_node_accounts);
    environment_text("TOKEN_AUDIENCES", &options->token_audiences);
    environment_text("ISTIOD_CUSTOM_HOST", &options->extra_hosts);
    environment_text("DEBUG_ENDPOINT_AUTH_ALLOWED_NAMESPACES", &options->debug_namespaces);
    environment_text("PILOT_NODE_UNTAINT_CONTROLLERS_TAINT_NAME", &settings->startup_taint);
}

static struct error *read_status_variables(struct translator_settings *mesh)
{
    bool writes_conditions = true, allocates = true;
    TRY(environment_bool("AMBIENT_ENABLE_STATUS", &writes_conditions));
    TRY(environment_bool("PILOT_ENABLE_IP_AUTOALLOCATE", &allocates));
    mesh->omit_conditions = !writes_conditions;
    mesh->omit_allocation = !allocates;
    static const char *const names[] = {"PILOT_IP_AUTOALLOCATE_IPV4_PREFIX", "PILOT_IP_AUTOALLOCATE_IPV6_PREFIX"};
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        const char *text = NULL;
        environment_text(names[i], &text);
        struct ip_range *range = &mesh->allocation_ranges[i];
        if (text && (!ip_range_parse(slice_of_text(text), range) || range->addr.len != (i == 0 ? 4 : 16)))
            return error_new(EINVAL, "%s=%s: expected a range of that family", names[i], text);
        if (text && !address_is_virtual(&range->addr))
            log_warn("control",
                     "%s=%s is outside 240.0.0.0/4 and 2001:2::/48, so a range or a WorkloadEntry can take "
                     "an allocated address",
                     names[i], text);
    }
    return NULL;
}

/* These change what istiod sends. Lateen always does what istiod does by default. */
static void warn_of_unsupported_variables(void)
{
    static const struct {
        const char *name;
        bool usual;
    } switches[] = {
        {"PILOT_AUTO_ALLOW_WAYPOINT_POLICY", false},
        {"PILOT_ENABLE_SERVICEENTRY_SELECT_PODS", true},
        {"PILOT_ENABLE_K8S_SELECT_WORKLOAD_ENTRIES", true},
    };
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        bool value;
        if (text_parse_bool(text_or(getenv(switches[i].name), ""), &value) && value != switches[i].usual)
            log_warn("control", "%s is not supported, and counts as %s", switches[i].name, value ? "false" : "true");
    }
    if (!text_is_empty(getenv("SHARED_MESH_CONFIG")))
        log_warn("control", "SHARED_MESH_CONFIG is not supported; only --mesh-config-map is read");
}

static struct error *read_other_variables(struct control_settings *settings)
{
    TRY(read_status_variables(&settings->mesh));
    TRY(environment_bool("AMBIENT_ENABLE_DRY_RUN_AUTHORIZATION_POLICY", &settings->mesh.send_dry_run));
    TRY(environment_bool("AMBIENT_ENABLE_MULTI_NETWORK", &settings->mesh.multi_network));
    TRY(environment_duration("PILOT_REMOTE_CLUSTER_TIMEOUT", &settings->remote_timeout_ms));
    TRY(environment_bool("ENABLE_LEADER_ELECTION", &settings->elects_leader));
    TRY(environment_bool("PILOT_ENABLE_NODE_UNTAINT_CONTROLLERS", &settings->untaints_nodes));
    TRY(environment_uint("ISTIO_GPRC_MAXRECVMSGSIZE", KIB, 256 * MIB, &settings->max_request_bytes));
    TRY(environment_duration("DEFAULT_WORKLOAD_CERT_TTL", &settings->default_certificate_ms));
    TRY(environment_duration("MAX_WORKLOAD_CERT_TTL", &settings->max_certificate_ms));
    if (settings->default_certificate_ms < SECONDS(1) ||
        settings->default_certificate_ms > settings->max_certificate_ms)
        return error_new(EINVAL, "DEFAULT_WORKLOAD_CERT_TTL must be between 1s and MAX_WORKLOAD_CERT_TTL");
    return NULL;
}

static struct error *check_names(const struct translator_settings *mesh)
{
    if (text_is_empty(mesh->cluster_id) || text_is_empty(mesh->cluster_domain))
        return error_new(EINVAL, "--cluster-id and --domain must not be empty");
    AUTO_FREE char *example = spiffe_format(mesh->trust_domain, mesh->system_namespace, "default");
    struct spiffe_id id;
    if (!spiffe_parse(slice_of_text(example), &id))
        return error_new(EINVAL, "--trust-domain and --namespace must be fit for an identity, which %s is not",
                         example);
    return NULL;
}

static struct error *read_trusted_accounts(struct control_settings *settings, const char *given)
{
    const char *system = settings->mesh.system_namespace;
    AUTO_FREE char *usual = xasprintf("%s/lateen-proxy,%s/ztunnel", system, system);
    text_list_add_fields(&settings->trusted_node_accounts, slice_of_text(given ? given : usual), ',');
    VECTOR_FOR_EACH (account, &settings->trusted_node_accounts) {
        struct slice name = slice_of_text(*account), namespace;
        if (!slice_take_until(&name, '/', &namespace) || namespace.len == 0 || name.len == 0 ||
            slice_contains(name, '/'))
            return error_new(EINVAL, "a trusted node account reads NAMESPACE/NAME, not \"%s\"", *account);
    }
    return NULL;
}

static void list_serving_hosts(struct control_settings *settings, const char *extra)
{
    const struct translator_settings *mesh = &settings->mesh;
    struct text_list *hosts = &settings->serving_hosts;
    VECTOR_PUSH(hosts, xasprintf("istiod.%s.svc", mesh->system_namespace));
    VECTOR_PUSH(hosts, xasprintf("istiod.%s.svc.%s", mesh->system_namespace, mesh->cluster_domain));
    if (!text_is_empty(mesh->revision) && !text_equal(mesh->revision, "default"))
        VECTOR_PUSH(hosts, xasprintf("istiod-%s.%s.svc", mesh->revision, mesh->system_namespace));
    text_list_add_fields(hosts, slice_of_text(extra), ',');
}

static struct error *name_objects(struct control_settings *settings, struct arena *arena)
{
    const char *system = settings->mesh.system_namespace;
    AUTO_FREE char *istios = name_for_revision("istio", settings->mesh.revision);
    settings->needs_mesh_config_map = !text_is_empty(settings->mesh_config_map);
    settings->mesh_config_map = arena_dup(arena, slice_of_text(text_or(settings->mesh_config_map, istios)));
    settings->mesh.root_namespace = text_or(settings->mesh.root_namespace, system);
    settings->agent_namespace = text_or(settings->agent_namespace, system);
    /* Two processes can have one pod's name for a moment, or none. */
    settings->replica_name =
        arena_printf(arena, "%s_%016" PRIx64, text_or(getenv("POD_NAME"), "control"), random_u64());
    const struct {
        const char *setting;
        struct object_ref ref;
    } named[] = {
        {"--namespace", {KIND_NAMESPACE, NULL, system}},
        {"--root-namespace", {KIND_NAMESPACE, NULL, settings->mesh.root_namespace}},
        {"--agent-namespace", {KIND_NAMESPACE, NULL, settings->agent_namespace}},
        {"--revision", {KIND_CONFIG_MAP, system, text_or(settings->mesh.revision, "default")}},
        {"--mesh-config-map", {KIND_CONFIG_MAP, system, settings->mesh_config_map}},
        {"--webhook-config", {KIND_VALIDATING_WEBHOOK_CONFIGURATION, NULL, text_or(settings->webhook_config, "none")}},
        {"PILOT_CA_CERT_CONFIGMAP", {KIND_CONFIG_MAP, system, settings->root_config_map}},
    };
    for (size_t i = 0; i < ARRAY_LEN(named); i++) {
        if (!object_ref_is_valid(named[i].ref))
            return error_new(EINVAL, "%s: \"%s\" is not a valid name", named[i].setting, named[i].ref.name);
    }
    return NULL;
}

static struct error *read_injector(struct control_settings *settings)
{
    struct slice text = slice_of_text(getenv(INJECTOR_SETTINGS_VARIABLE));
    if (text.len == 0)
        return NULL;
    TRY(injector_settings_parse(INJECTOR_SETTINGS_VARIABLE, text, &settings->injector));
    json_object_set_new(settings->injector, "revision", json_string(text_or(settings->mesh.revision, "default")));
    return *JSON_TEXT(settings->injector, "image")
               ? NULL
               : error_new(EINVAL, INJECTOR_SETTINGS_VARIABLE ": image: is required");
}

struct error *control_settings_complete(struct control_settings *settings, const struct control_options *options,
                                        struct arena *arena)
{
    TRY(log_flags_apply(&options->log));
    TRY(read_other_variables(settings));
    warn_of_unsupported_variables();
    TRY(check_names(&settings->mesh));
    TRY(name_objects(settings, arena));
    if (options->lease_ms > HOURS(1))
        return error_new(EINVAL, "--lease-duration must be at most 1h");
    settings->lease_seconds = (uint32_t)(options->lease_ms / 1000);
    TRY(read_injector(settings));
    TRY(read_trusted_accounts(settings, options->trusted_node_accounts));
    list_serving_hosts(settings, options->extra_hosts);
    text_list_add_fields(&settings->debug_namespaces, slice_of_text(options->debug_namespaces), ',');
    text_list_add_fields(&settings->token_audiences, slice_of_text(options->token_audiences), ',');
    return settings->token_audiences.len > 0 ? NULL : error_new(EINVAL, "--token-audiences must not be empty");
}
