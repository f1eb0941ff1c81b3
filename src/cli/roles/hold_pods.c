#include "cli/command.h"

#include "agent/hold.h"
#include "base/log.h"
#include "base/plugin_protocol.h"
#include "cli/roles/harden.h"
#include "net/loop.h"

int command_hold_pods(int argc, char **argv)
{
    AUTO_AGENT_SETTINGS struct agent_settings settings;
    AUTO_ERROR struct error *bad_environment = agent_settings_read(&settings);
    bool log_json = false;
    const struct flag flags[] = {
        {"plugin", 0, "PATH", "The program to install (default /opt/cni/bin/" PLUGIN_NAME ")",
         .text = &settings.install.program},
        {"cni-bin-dir", 0, "DIR", "Where the plugin goes (default /opt/cni/bin)",
         .text = &settings.install.bin_directory},
        {"cni-conf-dir", 0, "DIR", "The runtime's configurations (default /etc/cni/net.d)",
         .text = &settings.install.placement.directory},
        {"health-address", 0, "ADDRESS", "Serves /readyz (default :8000)", .text = &settings.health_address},
        {"log-json", 0, NULL, "Log as JSON", .boolean = &log_json},
        {0},
    };
    const struct usage usage = {
        .name = "lateen hold-pods",
        .description = "While this runs, no pod starts on this node, but for those of $EXCLUDE_NAMESPACES.\nThe Helm "
                       "chart runs it on a node that is changing from Istio's agent to Lateen's, or back.",
        .example = "lateen hold-pods --cni-conf-dir /etc/cni/net.d",
        .flags = flags,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if (bad_environment)
        return command_refused_input(TAKE_PTR(bad_environment));
    agent_settings_complete(&settings);
    log_set_style(log_json ? LOG_STYLE_JSON : LOG_STYLE_TEXT);
    harden(HARDENED_HOLD);
    AUTO(loop_free) struct event_base *loop = loop_new();
    return command_failed(hold_run(loop, &settings));
}
