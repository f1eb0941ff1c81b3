#include "cli/command.h"

#include <stdio.h>

int command_version(int argc, char **argv)
{
    const char *output = "text";
    const struct flag flags[] = {
        {"output", 'o', "FORMAT", "text or json", .text = &output},
        {0},
    };
    const struct usage usage = {
        .name = "lateen version",
        .description = "Prints the version of this program.",
        .example = "lateen version -o json",
        .flags = flags,
    };
    struct arguments arguments;
    int exit_code;
    if (!command_parse(&usage, argc, argv, &arguments, &exit_code))
        return exit_code;
    if (text_equal(output, "json"))
        puts("{\"version\": \"" LATEEN_VERSION "\"}");
    else if (text_equal(output, "text"))
        puts("lateen " LATEEN_VERSION);
    else
        return command_misused(&usage, "--output takes text or json, not \"%s\"", output);
    return EXIT_OK;
}
