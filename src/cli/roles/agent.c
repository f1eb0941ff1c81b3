#include "cli/command.h"

#include "agent/agent.h"
#include "base/plugin_protocol.h"
#include "cli/roles/harden.h"
#include "cli/roles/log_flags.h"
#include "cli/store_flags.h"
#include "net/loop.h"

struct options {
    struct store_choice store;
    struct log_flags log;
};

static bool read_arguments(int argc, char **argv, struct agent_settings *settings, struct options *options,
                           struct arguments *arguments)
{
    const struct flag flags[] = {
        STORE_FLAGS(&options->store),
        {"node", 0, "NAME", "This node (default $NODE_NAME)", .text = &settings->node_name},
        {"run-dir", 0, "DIR", "Holds the plugin's socket (default " PLUGIN_DEFAULT_RUN_DIR ")",
         .text = &settings->run_dir},
        {"zds-socket", 0, "PATH", "Where proxies connect (default /var/run/ztunnel/ztunnel.sock)",
         .text = &settings->zds_socket},
        {"host-root", 0, "DIR", "Where the node's files are mounted, in a container", .text = &settings->host_root},
        {"install", 0, NULL, "Keep the CNI plugin installed on the node", .boolean = &settings->install.enabled},
        {"plugin", 0, "PATH", "The program to install (default /opt/cni/bin/" PLUGIN_NAME ")",
         .text = &settings->install.program},
        {"cni-bin-dir", 0, "DIR", "Where the plugin goes (default /opt/cni/bin under --host-root)",
         .text = &settings->install.bin_directory},
        {"cni-conf-dir", 0, "DIR", "Where its configuration goes (default /etc/cni/net.d under --host-root)",
         .text = &settings->install.placement.directory},
        {"daemonset", 0, "NAME", "The agent's DaemonSet, in $POD_NAMESPACE; it tells an uninstall from an upgrade",
         .text = &settings->daemon_set},
        {"kubelet-uid", 0, "UID", "The user whose connections from the node are probes (default 0)",
         .number = &settings->rules.kubelet_uid, .max = UINT32_MAX - 1},
        {"add-timeout", 0, "SECONDS", "How long a starting pod waits to be enrolled (default 20)",
         .number = &settings->add_timeout_s, .min = 1, .max = PLUGIN_ANSWER_LIMIT_MS / 1000},
        {"audit-interval", 0, "SECONDS", "How often each pod's rules are checked (default 5)",
         .number = &settings->audit_interval_s, .min = 1, .max = 3600},
        {"health-address", 0, "ADDRESS", "Serves /healthz and /readyz (default :8000; empty for none)",
         .text = &settings->health_address},
        {"metrics-address", 0, "ADDRESS", "Serves /metrics (default :15014; empty for none)",
         .text = &settings->metrics_address},
        LOG_FLAGS(&options->log),
        {0},
    };
    const struct usage usage = {
        .name = "lateen agent",
        .description =
            "Runs the node agent, which captures the traffic of this node's pods and hands them to the proxy.",
        .example = "lateen agent --store /var/lib/lateen --node node1",
        .flags = flags,
    };
    return command_parse(&usage, argc, argv, arguments);
}

static struct error *run(const struct options *options, struct agent_settings *settings)
{
    if (text_is_empty(settings->node_name) || strpbrk(settings->node_name, ",=!\\ "))
        return error_new(EINVAL, "--node or NODE_NAME must be the name of this node");
    if (settings->daemon_set && !settings->own_namespace)
        return error_new(EINVAL, "--daemonset needs POD_NAMESPACE");
    agent_settings_complete(settings);
    TRY(log_flags_apply(&options->log));
    harden(HARDENED_AGENT);
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct store *store = NULL;
    TRY(store_open(loop, &options->store, &store));
    struct error *error = agent_run(loop, store, settings);
    store_free(store);
    return error;
}

int command_agent(int argc, char **argv)
{
    AUTO_AGENT_SETTINGS struct agent_settings settings;
    AUTO_ERROR struct error *bad_environment = agent_settings_read(&settings); /* --help works all the same. */
    struct options options = {0};
    struct arguments arguments;
    if (!read_arguments(argc, argv, &settings, &options, &arguments))
        return arguments.exit_code;
    if (bad_environment)
        return command_refused_input(TAKE_PTR(bad_environment));
    return command_failed(run(&options, &settings));
}
