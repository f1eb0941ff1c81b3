#include "control/control.h"

#include "cli/roles/control_settings.h"
#include "cli/roles/harden.h"
#include "cli/store_flags.h"

static const struct usage usage = {
    .name = "lateen control",
    .operands = "[discovery]",
    .description = "Runs the control plane: tells the proxies about the mesh, and signs their certificates.",
    .example = "lateen control --context staging",
    .max_operands = 1,
};

static bool read_arguments(int argc, char **argv, struct control_settings *settings, struct control_options *options,
                           struct arguments *arguments)
{
    struct translator_settings *mesh = &settings->mesh;
    const struct flag flags[] = {
        STORE_FLAGS(&settings->store),
        {"grpc-address", 0, "ADDRESS", "Serves xDS and the CA (default :15012)", .text = &settings->grpc_address,
         .istio_name = "secureGRPCAddr"},
        {"readiness-address", 0, "ADDRESS", "Serves /ready, /metrics and /debug (default :8080)",
         .text = &settings->readiness_address, .istio_name = "httpAddr"},
        {"monitoring-address", 0, "ADDRESS", "Serves the same routes (default :15014)",
         .text = &settings->monitoring_address, .istio_name = "monitoringAddr"},
        {"webhook-address", 0, "ADDRESS", "Serves the webhooks (default :15017)", .text = &settings->webhook_address,
         .istio_name = "httpsAddr"},
        {"webhook-config", 0, "NAME", "Serve this ValidatingWebhookConfiguration", .text = &settings->webhook_config},
        {"mesh-config-map", 0, "NAME", "Has the mesh's settings (default istio)", .text = &settings->mesh_config_map},
        {"agent-namespace", 0, "NAME", "Where the agents run (default: as --namespace)",
         .text = &settings->agent_namespace, .istio_name = "cniNamespace"},
        {"namespace", 'n', "NAME", "Where the CA is kept (default istio-system)", .text = &mesh->system_namespace},
        {"root-namespace", 0, "NAME", "Its policies apply to the whole mesh (default: as --namespace)",
         .text = &mesh->root_namespace},
        {"cluster-id", 0, "ID", "The name of this cluster (default Kubernetes)", .text = &mesh->cluster_id,
         .istio_name = "clusterID"},
        {"domain", 0, "DOMAIN", "The cluster's DNS suffix (default cluster.local)", .text = &mesh->cluster_domain},
        {"trust-domain", 0, "DOMAIN", "The domain of identities (default cluster.local)", .text = &mesh->trust_domain},
        {"revision", 0, "NAME", "Ignore policies that are labelled for another revision", .text = &mesh->revision},
        {"trusted-node-accounts", 0, "LIST", "The service accounts of node proxies, as NAMESPACE/NAME",
         .text = &options->trusted_node_accounts},
        {"token-audiences", 0, "LIST", "Accept tokens for these (default istio-ca)", .text = &options->token_audiences},
        {"serving-hosts", 0, "LIST", "More names and IPs for the serving certificate", .text = &options->extra_hosts},
        {"serving-cert-ttl", 0, "DURATION", "The lifetime of the serving certificate (default 24h)",
         .duration_ms = &settings->serving_certificate_ms, .min = 2},
        {"max-stream-age", 0, "DURATION", "End each xDS stream after about this long (default 30m; 0 for never)",
         .duration_ms = &settings->max_stream_age_ms, .istio_name = "keepaliveMaxServerConnectionAge"},
        {"stall-timeout", 0, "DURATION", "Drop a proxy that reads nothing for this long (default 1m)",
         .duration_ms = &settings->stall_limit_ms, .min = 1},
        {"lease-duration", 0, "DURATION", "Replace a leader that is silent for this long (default 30s)",
         .duration_ms = &options->lease_ms, .min = 2},
        LOG_FLAGS(&options->log),
        {0},
    };
    struct usage with_flags = usage;
    with_flags.flags = flags;
    return command_parse(&with_flags, argc, argv, arguments);
}

int command_control(int argc, char **argv)
{
    AUTO_CONTROL_SETTINGS struct control_settings settings;
    struct control_options options;
    control_settings_init(&settings, &options);
    struct arguments arguments;
    if (!read_arguments(argc, argv, &settings, &options, &arguments))
        return arguments.exit_code;
    if (!text_equal(operand_or(&arguments, 0, "discovery"), "discovery")) /* istiod's subcommand. */
        return command_misused(&usage, "unexpected argument \"%s\"", arguments.operands[0]);
    AUTO_ARENA struct arena arena = {0};
    struct error *error = control_settings_complete(&settings, &options, &arena);
    harden(HARDENED_CONTROL);
    return error ? command_refused_input(error) : command_failed(control_run(&settings));
}
