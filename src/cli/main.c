#include "cli/command.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

static const struct command commands[] = {
    {"sandbox", "Run a whole mesh on this machine, with no cluster", command_sandbox},
    {"install", "Install or upgrade the mesh on a cluster", command_install},
    {"uninstall", "Remove the mesh, or one revision of its control plane", command_uninstall},
    {"status", "Show the health of a running mesh", command_status},
    {"get", "List what the mesh holds", command_get},
    {"why", "Explain how a connection is routed, and whether it is allowed", command_why},
    {"analyze", "Find mistakes in manifests or on a cluster", command_analyze},
    {"debug", "Look inside the running parts, and change their log levels", command_debug},
    {"inject", "Add sidecars to the workloads in manifests", command_inject},
    {"tag", "Move labelled namespaces from one revision's injector to another's", command_tag},
    {"remote-secret", "Print the Secret with which another cluster reads this one", command_remote_secret},
    {"control", "Run the control plane", command_control},
    {"agent", "Run the node agent", command_agent},
    {"proxy", "Run the node proxy", command_proxy},
    {"capture", "Write or check the rules that bring a pod's traffic to its sidecar", command_capture},
    {"hold-pods", "Keep pods from starting on a node that is changing agents", command_hold_pods},
    {"retire-agents", "Release every pod and clean the nodes, before an uninstall", command_retire_agents},
    {"version", "Print the version", command_version},
};

/* A reader that has had enough, such as `head`, is no news. */
static int output_failed(int code)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    bool reader_has_gone = poll(&output, 1, 0) == 1 && (output.revents & POLLERR);
    return reader_has_gone ? EXIT_NEGATIVE : command_failed(error_from_errno(code, "write the output"));
}

int main(int argc, char **argv)
{
    static const struct usage usage = {
        .name = "lateen",
        .description = "Lateen is an Istio-compatible ambient service mesh.",
        .example = "lateen sandbox up -f examples/shop",
    };
    int exit_code = argc == 2 && text_equal(argv[1], "--version")
                        ? command_version(1, argv + 1)
                        : command_dispatch(&usage, commands, ARRAY_LEN(commands), argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return output_failed(errno);
    return exit_code;
}
