#include "cli/sandbox/commands.h"
#include "cli/sandbox/programs.h"
#include "sandbox/channel.h"
#include "sandbox/supervisor/replica.h"

static struct error *restart(const char *role, const char *node, const char *proxy)
{
    AUTO_FREE char *binary = NULL;
    TRY(proxy ? find_proxy_program(proxy, &binary) : find_own_program(&binary));
    AUTO_CHANNEL_MESSAGE struct channel_message reply = {0};
    json_t *request =
        json_pack("{ss ss ss ss}", "command", "restart", "role", role, "node", text_or(node, ""), "binary", binary);
    return channel_call(request, &reply);
}

int sandbox_command_restart(int argc, char **argv)
{
    const char *node = NULL, *proxy = NULL;
    const struct flag flags[] = {
        {"node", 0, "NODE", "Only on this node (default: on each in turn)", .text = &node},
        {"proxy", 0, "BINARY", "Make this the new proxy, run the way Istio runs ztunnel", .text = &proxy},
        {0},
    };
    const struct usage usage = {
        .name = "lateen sandbox restart",
        .operands = "control|agent|proxy",
        .description =
            "Replaces a role as a rolling update would, with the binary that runs this command, and returns\n"
            "once the old process is gone. An old proxy drains its connections first.",
        .example = "lateen sandbox restart proxy --node node1",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 1,
    };
    struct arguments arguments;
    enum role_kind kind;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if (!role_kind_parse(arguments.operands[0], &kind))
        return command_misused(&usage, "expected control, agent or proxy, not \"%s\"", arguments.operands[0]);
    if (proxy && kind != ROLE_PROXY)
        return command_misused(&usage, "--proxy is for 'restart proxy'");
    return command_failed(restart(arguments.operands[0], node, proxy));
}
