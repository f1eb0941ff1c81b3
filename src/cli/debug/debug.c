#include "cli/debug/commands.h"

int command_debug(int argc, char **argv)
{
    static const struct command commands[] = {
        {"control", "Print a debug page of the control plane", debug_command_control},
        {"proxy", "Print what one proxy holds", debug_command_proxy},
        {"log", "Show or change log levels, with no restart", debug_command_log},
        {"report", "Write an archive for a bug report, with no secrets", debug_command_report},
    };
    static const struct usage usage = {
        .name = "lateen debug",
        .description = "Looks inside the running parts of the mesh.",
        .example = "lateen debug control syncz\nlateen debug log proxy node1 --level debug",
    };
    return command_dispatch(&usage, commands, ARRAY_LEN(commands), argc, argv);
}
