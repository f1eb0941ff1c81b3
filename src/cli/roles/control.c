#include "control/control.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/random.h"
#include "base/spiffe.h"
#include "cli/roles/harden.h"
#include "cli/store_flags.h"
#include "kube/validate.h"
#include "mesh/route/claim.h"
#include "translate/inject/settings.h"

#include <inttypes.h>

/* What is text on the command line and something else in the settings. */
struct options {
    const char *trusted_node_accounts, *token_audiences, *extra_hosts, *debug_namespaces;
    const char *max_stream_age, *stall_timeout, *serving_certificate_ttl, *lease_duration;
    const char *log_filter;
    bool log_as_json;
};

static struct control_settings default_settings(void)
{
    return (struct control_settings){
        .grpc_address = ":15012",
        .readiness_address = ":8080",
        .monitoring_address = ":15014",
        .mesh = {.cluster_id = "Kubernetes",
                 .cluster_domain = "cluster.local",
                 .trust_domain = "cluster.local",
                 .system_namespace = "istio-system",
                 .revision = "default"},
        .remote_timeout_ms = SECONDS(30),
        .max_request_bytes = 4 * MIB,
        .root_config_map = ROOT_CONFIG_MAP_OF_ISTIO,
        .default_certificate_ms = HOURS(24),
        .max_certificate_ms = HOURS(90 * 24),
        .webhook_address = ":15017",
        .elects_leader = true,
        .startup_taint = "cni.istio.io/not-ready",
    };
}

static void settings_done(struct control_settings *settings)
{
    text_list_done(&settings->token_audiences);
    text_list_done(&settings->debug_namespaces);
    text_list_done(&settings->trusted_node_accounts);
    text_list_done(&settings->serving_hosts);
    json_decref(settings->injector);
}

/* istiod's variables. Those that a flag can override are read before the flags. */
static void read_text_variables(struct control_settings *settings, struct options *options)
{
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

static struct error *read_duration(const char *flag, const char *text, int64_t min_seconds, int64_t *ret_ms)
{
    if (!duration_parse(slice_of_text(text), ret_ms) || *ret_ms < SECONDS(min_seconds))
        return error_new(EINVAL, "--%s takes a duration of at least %ds, such as 30m, not \"%s\"", flag,
                         (int)min_seconds, text);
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

static struct error *read_durations(struct control_settings *settings, const struct options *options)
{
    int64_t lease_ms;
    TRY(read_duration("max-stream-age", options->max_stream_age, 0, &settings->max_stream_age_ms));
    TRY(read_duration("stall-timeout", options->stall_timeout, 1, &settings->stall_limit_ms));
    TRY(read_duration("serving-cert-ttl", options->serving_certificate_ttl, 2, &settings->serving_certificate_ms));
    TRY(read_duration("lease-duration", options->lease_duration, 2, &lease_ms));
    settings->lease_seconds = (uint32_t)(lease_ms / 1000);
    return lease_ms <= HOURS(1) ? NULL : error_new(EINVAL, "--lease-duration must be at most 1h");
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

static struct error *complete_settings(struct control_settings *settings, const struct options *options,
                                       struct arena *arena)
{
    log_set_style(options->log_as_json ? LOG_STYLE_JSON : LOG_STYLE_TEXT);
    TRY(error_wrap(log_filter_start(options->log_filter), "--log-level"));
    TRY(read_other_variables(settings));
    warn_of_unsupported_variables();
    TRY(check_names(&settings->mesh));
    TRY(name_objects(settings, arena));
    TRY(read_durations(settings, options));
    TRY(read_injector(settings));
    TRY(read_trusted_accounts(settings, options->trusted_node_accounts));
    list_serving_hosts(settings, options->extra_hosts);
    text_list_add_fields(&settings->debug_namespaces, slice_of_text(options->debug_namespaces), ',');
    text_list_add_fields(&settings->token_audiences, slice_of_text(options->token_audiences), ',');
    return settings->token_audiences.len > 0 ? NULL : error_new(EINVAL, "--token-audiences must not be empty");
}

static bool read_arguments(int argc, char **argv, struct control_settings *settings, struct options *options,
                           int *ret_exit_code)
{
    struct translator_settings *mesh = &settings->mesh;
    const struct flag flags[] = {
        STORE_FLAGS(&settings->store),
        {"grpc-address", 0, "ADDRESS", "for xDS and the CA (:15012)", .text = &settings->grpc_address},
        {"readiness-address", 0, "ADDRESS", "for HTTP (:8080)", .text = &settings->readiness_address},
        {"monitoring-address", 0, "ADDRESS", "for HTTP too (:15014)", .text = &settings->monitoring_address},
        {"webhook-address", 0, "ADDRESS", "for the webhook, over HTTPS (:15017)", .text = &settings->webhook_address},
        {"webhook-config", 0, "NAME", "serve this ValidatingWebhookConfiguration", .text = &settings->webhook_config},
        {"mesh-config-map", 0, "NAME", "has the mesh configuration (istio)", .text = &settings->mesh_config_map},
        {"agent-namespace", 0, "NAME", "where the agents run (--namespace)", .text = &settings->agent_namespace},
        {"namespace", 'n', "NAME", "where the CA is kept (istio-system)", .text = &mesh->system_namespace},
        {"root-namespace", 0, "NAME", "whose policies apply to the whole mesh (--namespace)",
         .text = &mesh->root_namespace},
        {"cluster-id", 0, "ID", "the name of this cluster (Kubernetes)", .text = &mesh->cluster_id},
        {"domain", 0, "DOMAIN", "the cluster's DNS suffix (cluster.local)", .text = &mesh->cluster_domain},
        {"trust-domain", 0, "DOMAIN", "of workload identities (cluster.local)", .text = &mesh->trust_domain},
        {"revision", 0, "NAME", "ignore policies labelled for another (default)", .text = &mesh->revision},
        {"trusted-node-accounts", 0, "LIST", "the NAMESPACE/NAME of node proxies",
         .text = &options->trusted_node_accounts},
        {"token-audiences", 0, "LIST", "accepted in callers' tokens (istio-ca)", .text = &options->token_audiences},
        {"serving-hosts", 0, "LIST", "more names and IPs for the serving certificate", .text = &options->extra_hosts},
        {"serving-cert-ttl", 0, "DURATION", "its lifetime (24h)", .text = &options->serving_certificate_ttl},
        {"max-stream-age", 0, "DURATION", "of an xDS stream; 0 for none (30m)", .text = &options->max_stream_age},
        {"stall-timeout", 0, "DURATION", "for a proxy that reads nothing (1m)", .text = &options->stall_timeout},
        {"lease-duration", 0, "DURATION", "the wait for a silent leader (30s)", .text = &options->lease_duration},
        {"log-level", 0, "FILTER", "such as info,xds=debug (info)", .text = &options->log_filter},
        {"log-json", 0, NULL, "write the log as JSON", .boolean = &options->log_as_json},
        {"secureGRPCAddr", 0, "ADDRESS", "istiod's --grpc-address", .text = &settings->grpc_address},
        {"httpAddr", 0, "ADDRESS", "istiod's --readiness-address", .text = &settings->readiness_address},
        {"monitoringAddr", 0, "ADDRESS", "istiod's --monitoring-address", .text = &settings->monitoring_address},
        {"httpsAddr", 0, "ADDRESS", "istiod's --webhook-address", .text = &settings->webhook_address},
        {"cniNamespace", 0, "NAME", "istiod's --agent-namespace", .text = &settings->agent_namespace},
        {"clusterID", 0, "ID", "istiod's --cluster-id", .text = &mesh->cluster_id},
        {"keepaliveMaxServerConnectionAge", 0, "DURATION", "istiod's --max-stream-age",
         .text = &options->max_stream_age},
        {"log_output_level", 0, "FILTER", "istiod's --log-level", .text = &options->log_filter},
        {"log_as_json", 0, NULL, "istiod's --log-json", .boolean = &options->log_as_json},
        {0},
    };
    const struct usage usage = {
        .name = "lateen control",
        .operands = "[discovery]",
        .description = "Runs the control plane: tells the proxies about the mesh, and signs their certificates.",
        .example = "lateen control --context staging",
        .flags = flags,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments, ret_exit_code))
        return false;
    if (arguments.operand_count > 0 && !text_equal(arguments.operands[0], "discovery"))
        *ret_exit_code = command_misused(&usage, "unexpected argument \"%s\"", arguments.operands[0]);
    else
        return true;
    return false;
}

int command_control(int argc, char **argv)
{
    __attribute__((cleanup(settings_done))) struct control_settings settings = default_settings();
    struct options options = {
        .token_audiences = "istio-ca",
        .max_stream_age = "30m",
        .stall_timeout = "1m",
        .serving_certificate_ttl = "24h",
        .lease_duration = "30s",
        .log_filter = "info",
    };
    read_text_variables(&settings, &options);
    int exit_code;
    if (!read_arguments(argc, argv, &settings, &options, &exit_code))
        return exit_code;
    AUTO_ARENA struct arena arena = {0};
    struct error *error = complete_settings(&settings, &options, &arena);
    harden(HARDENED_CONTROL);
    return error ? command_refused_input(error) : command_failed(control_run(&settings));
}
