/* lateen-cni: holds a pod's start until the agent has enrolled it, or has said that it is not for the mesh. */
#include "base/file.h"
#include "base/plugin_protocol.h"
#include "base/text.h"
#include "plugin/agent_client.h"
#include "plugin/node_commands.h"
#include "plugin/result.h"

#include <sys/stat.h>
#include <unistd.h>

/* Configurations hold a few kilobytes; those for GC list every attachment on the node. */
#define MAX_CONFIG_SIZE (16 * MIB)

static bool is_own_netns(const char *path)
{
    struct stat given, own;
    return stat(path, &given) == 0 && stat("/proc/self/ns/net", &own) == 0 && given.st_dev == own.st_dev &&
           given.st_ino == own.st_ino;
}

static bool is_hold(const struct cni_call *call)
{
    return text_equal(JSON_TEXT(call->config, "type"), PLUGIN_HOLD_NAME);
}

static struct error *admit(const struct cni_call *call, const char *netns_path, json_t *ips)
{
    if (is_hold(call))
        return error_new(EAGAIN, "pods are held while this node changes between Istio's agent and Lateen's");
    return agent_client_add(call, netns_path, ips);
}

static struct error *add(struct cni_call *call, const char *netns_path, json_t **ret_result)
{
    AUTO_JSON json_t *result = NULL;
    AUTO_JSON json_t *ips = NULL;
    TRY(cni_result_pass_on(call, &result, &ips));
    call->code = CNI_BAD_NETNS;
    if (is_own_netns(netns_path))
        return error_new(EINVAL, "CNI_NETNS is the plugin's own network namespace");
    call->code = CNI_INTERNAL;
    if (cni_call_concerns_agent(call) && !glass_is_broken())
        TRY(error_wrap(admit(call, netns_path, ips), "pod %.*s/%.*s", SLICE_ARGS(call->pod_namespace),
                       SLICE_ARGS(call->pod_name)));
    *ret_result = TAKE_PTR(result);
    return NULL;
}

static struct error *run(struct cni_call *call, json_t **ret_output)
{
    const struct cni_environment environment = {
        .command = getenv("CNI_COMMAND"),
        .container_id = getenv("CNI_CONTAINERID"),
        .netns = getenv("CNI_NETNS"),
        .ifname = getenv("CNI_IFNAME"),
        .args = getenv("CNI_ARGS"),
        .path = getenv("CNI_PATH"),
    };
    TRY(cni_call_read_environment(call, &environment));
    AUTO_BUFFER struct buffer input = {0};
    call->code = CNI_IO_FAILURE;
    if (!isatty(STDIN_FILENO))
        TRY(file_read_fd(STDIN_FILENO, "the network configuration", MAX_CONFIG_SIZE, &input));
    if (call->command == CNI_VERSION) {
        *ret_output = cni_result_versions(buffer_slice(&input));
        return NULL;
    }
    TRY(cni_call_read_config(call, buffer_slice(&input)));
    /* A DEL that failed would keep the pod from going. The agent also learns of its end from Kubernetes. */
    if (call->command == CNI_DEL && !is_hold(call) && cni_call_concerns_agent(call) && !glass_is_broken())
        error_free(agent_client_del(call));
    return call->command == CNI_ADD ? add(call, text_or(environment.netns, ""), ret_output) : NULL;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return node_command_run(argc, argv);
    struct cni_call call;
    AUTO_JSON json_t *output = NULL;
    AUTO_ERROR struct error *error = run(&call, &output);
    if (error)
        output = cni_result_error(&call, error);
    cni_call_done(&call);
    bool printed = !output || (json_dumpf(output, stdout, JSON_INDENT(2)) == 0 && puts("") >= 0 && fflush(stdout) == 0);
    return error || !printed ? EXIT_FAILURE : EXIT_SUCCESS;
}
