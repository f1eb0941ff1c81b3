#include "cli/sandbox/change.h"
#include "cli/sandbox/commands.h"
#include "cli/sandbox/programs.h"
#include "sandbox/lifecycle.h"

#include <stdio.h>

static struct error *up(struct plan_options plan, const struct text_list *paths, const char *proxy_flag)
{
    AUTO_MANIFEST_SET struct manifest_set manifests = {0};
    AUTO_FREE char *lateen = NULL, *proxy = NULL;
    TRY(command_load_manifests(&manifests, paths));
    if (proxy_flag)
        TRY(find_proxy_program(proxy_flag, &proxy));
    TRY(find_own_program(&lateen));
    TRY(sandbox_start(&(struct sandbox_options){.plan = plan, .lateen = lateen, .proxy = proxy ? proxy : lateen}));
    struct error *error = send_manifests("apply", &manifests);
    if (error)
        error_free(sandbox_end(NULL));
    return error;
}

int sandbox_command_up(int argc, char **argv)
{
    AUTO_TEXT_LIST struct text_list paths = {0};
    struct plan_options plan = {.node_count = PLAN_DEFAULT_NODES};
    const char *proxy = NULL;
    const struct flag flags[] = {
        FILENAME_FLAG(&paths),
        {"nodes", 0, "N", "How many nodes: node1, node2, ... (default 2)", .number = &plan.node_count, .min = 1,
         .max = PLAN_MAX_NODES},
        {"dual-stack", 0, NULL, "Give nodes and pods IPv6 addresses too", .boolean = &plan.dual_stack},
        {"proxy", 0, "BINARY", "Run this as the node proxy, the way Istio runs ztunnel", .text = &proxy},
        {0},
    };
    const struct usage usage = {
        .name = "lateen sandbox up",
        .description = "Starts a mesh on this machine, and returns once it carries traffic. It runs no images: use\n"
                       "'lateen sandbox exec' to run programs in its pods. It needs root or user namespaces.",
        .example = "lateen sandbox up -f examples/shop --nodes 3",
        .flags = flags,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    struct error *error = up(plan, &paths, proxy);
    if (!error)
        fputs("The sandbox is up. 'lateen sandbox status' lists its pods.\n", stderr);
    return command_failed(error);
}

int sandbox_command_down(int argc, char **argv)
{
    const struct usage usage = {
        .name = "lateen sandbox down",
        .description = "Ends the sandbox and every program in it, and removes its files, even after a crash.",
        .example = "lateen sandbox down",
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    bool found = false;
    struct error *error = sandbox_end(&found);
    if (!error)
        fputs(found ? "The sandbox is down.\n" : "The sandbox was not running.\n", stderr);
    return command_failed(error);
}
