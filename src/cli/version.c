#include "cli/command.h"

#include <stdio.h>

int command_version(int argc, char **argv)
{
    const char *output = "text";
    const struct usage usage = {
        .name = "lateen version",
        .description = "Prints the version of this program.",
        .example = "lateen version -o json",
        .flags = (const struct flag[]){OUTPUT_FLAG(&output), {0}},
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    puts(text_equal(output, "json") ? "{\"version\": \"" LATEEN_VERSION "\"}" : "lateen " LATEEN_VERSION);
    return EXIT_OK;
}
