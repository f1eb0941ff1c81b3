#include "cli/sandbox/commands.h"

static const struct command commands[] = {
    {"up", "Start a mesh on this machine", sandbox_command_up},
    {"apply", "Create or change objects", sandbox_command_apply},
    {"delete", "Delete objects", sandbox_command_delete},
    {"exec", "Run a program in a pod or on a node", sandbox_command_exec},
    {"status", "List the processes and the pods", sandbox_command_status},
    {"restart", "Replace the control plane, agents or proxies", sandbox_command_restart},
    {"logs", "Print a role's log", sandbox_command_logs},
    {"down", "End the sandbox, and remove all of it", sandbox_command_down},
};

int command_sandbox(int argc, char **argv)
{
    static const struct usage usage = {
        .name = "lateen sandbox",
        .description = "Runs a whole mesh on this machine. Nodes and pods are network namespaces, with no link to the\n"
                       "machine's own network. LATEEN_SANDBOX names a sandbox, so that several can run at once.",
        .example = "lateen sandbox up -f examples/shop\n"
                   "lateen sandbox status\n"
                   "lateen sandbox down",
    };
    return command_dispatch(&usage, commands, ARRAY_LEN(commands), argc, argv);
}
