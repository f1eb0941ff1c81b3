#include "cli/sandbox/commands.h"
#include "sandbox/enter.h"

#include <unistd.h>

/* As a shell's. */
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* They name servers that no sandbox can reach. */
static const char *const proxy_variables[] = {"http_proxy",  "HTTP_PROXY", "https_proxy",
                                              "HTTPS_PROXY", "all_proxy",  "ALL_PROXY"};

static int run(const struct sandbox_place *place, char **program)
{
    struct error *error = sandbox_enter(place);
    if (error)
        return command_failed(error);
    for (size_t i = 0; i < ARRAY_LEN(proxy_variables); i++)
        unsetenv(proxy_variables[i]);
    execvp(program[0], program);
    int code = errno;
    command_failed(error_from_errno(code, "run %s", program[0]));
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int sandbox_command_exec(int argc, char **argv)
{
    struct sandbox_place place = {0};
    const struct usage usage = {
        .name = "lateen sandbox exec",
        .operands = "[NAMESPACE/NAME] -- PROGRAM [ARGUMENT...]",
        .description =
            "Runs a program of this machine with a pod's network and DNS, or on a node. NAME is a pod, or a\n"
            "workload, which stands for its first pod. Streams, signals and the exit status pass through.",
        .example = "lateen sandbox exec default/productpage-v1 -- curl http://reviews:9080\n"
                   "lateen sandbox exec --node node1 -- curl localhost:15020/metrics",
        .flags = (const struct flag[]){{"node", 0, "NODE", "Run on this node instead", .text = &place.node}, {0}},
        .max_operands = 1,
        .takes_program = true,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    if ((arguments.operand_count == 1) == (place.node != NULL))
        return command_misused(&usage, "expected either NAMESPACE/NAME or --node NODE");
    if (!arguments.program || !arguments.program[0])
        return command_misused(&usage, "expected a program after \"--\"");
    if (place.node)
        return run(&place, arguments.program);
    const char *pod = arguments.operands[0], *slash = strchr(pod, '/');
    AUTO_FREE char *namespace = slash ? slice_dup(slice_of(pod, (size_t)(slash - pod))) : xstrdup("default");
    place.namespace = namespace;
    place.name = slash ? slash + 1 : pod;
    return run(&place, arguments.program);
}
