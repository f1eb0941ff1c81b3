#include "cli/command.h"

#include "cli/roles/harden.h"
#include "proxy/proxy.h"
#include "proxy/settings/workers.h"
#include "proxy/sidecar/hooks.h"

static int run(const struct usage *usage, const char *role, struct proxy_flags given)
{
    if (text_equal(role, "wait"))
        return command_failed(hook_wait_until_ready());
    if (text_equal(role, "drain"))
        return command_failed(hook_announce_drain());
    given.is_sidecar = text_equal(role, "sidecar");
    given.is_gateway = text_equal(role, "gateway");
    if (!given.is_sidecar && !given.is_gateway && !text_equal(role, "ztunnel"))
        return command_misused(usage, "unexpected argument \"%s\"", role);

    AUTO_PROXY_SETTINGS struct proxy_settings settings = {0};
    struct error *error = proxy_settings_read(&given, &settings);
    harden(settings.sidecar.enabled ? HARDENED_SIDECAR : HARDENED_PROXY);
    return error ? command_refused_input(error) : command_failed(proxy_run(&settings));
}

int command_proxy(int argc, char **argv)
{
    struct proxy_flags given = {0};
    const struct flag flags[] = {
        {"xds-address", 0, "HOST:PORT", "The control plane (XDS_ADDRESS)", .text = &given.xds_address},
        {"ca-address", 0, "HOST:PORT", "The certificate authority (CA_ADDRESS)", .text = &given.ca_address},
        {"root-ca", 0, "FILE", "The roots that both must chain to (XDS_ROOT_CA, CA_ROOT_CA)", .text = &given.root_ca},
        {"token-file", 0, "FILE", "The proxy's service account token (AUTH_TOKEN)", .text = &given.token_file},
        {"node", 0, "NAME", "This node (NODE_NAME)", .text = &given.node},
        {"agent-socket", 0, "PATH", "Where the node agent announces pods (INPOD_UDS)", .text = &given.agent_socket},
        {"workers", 0, "N", "Threads that carry traffic (ZTUNNEL_WORKER_THREADS)", .number = &given.workers, .min = 1,
         .max = MAX_WORKERS},
        {"admin-address", 0, "ADDRESS", "Serves /config_dump and /logging (default localhost:15000)",
         .text = &given.admin_address},
        {"metrics-address", 0, "ADDRESS", "Serves /metrics (default :15020)", .text = &given.metrics_address},
        {"readiness-address", 0, "ADDRESS", "Serves /healthz/ready (default :15021)", .text = &given.readiness_address},
        {"log-level", 0, "LIST", "Such as debug or info,access=off (RUST_LOG)", .text = &given.log_level},
        {"log-format", 0, "FORMAT", "text or json (LOG_FORMAT)", .text = &given.log_format},
        {0},
    };
    const struct usage usage = {
        .name = "lateen proxy",
        .operands = "[ztunnel|sidecar|gateway|wait|drain]",
        .description =
            "Runs the node proxy, which carries the traffic of this node's pods.\n"
            "As `sidecar` it serves only the pod that it runs in; `wait` and `drain` are that container's hooks.\n"
            "As `gateway` it lets other networks reach the global services of this one.\n"
            "It also reads ztunnel's environment variables; a flag overrides its variable.",
        .example = "lateen proxy --node node1 --xds-address istiod.istio-system.svc:15012",
        .flags = flags,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    return run(&usage, operand_or(&arguments, 0, "ztunnel"), given);
}
