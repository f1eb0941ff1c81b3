/* The requests that are answered at once. */
#include "sandbox/supervisor/requests/request.h"

#include "net/kernel/netns.h"

#include <fcntl.h>

static json_t *describe_role(const struct role *role)
{
    const struct replica *replica = role->serving && role->serving->process.pid ? role->serving : role->outgoing;
    /* Never zero, which as an argument of kill means the caller's own process group. */
    return json_pack("{so}", "pid",
                     replica && replica->process.pid ? json_integer(replica->process.outer_pid) : json_null());
}

struct error *request_answer_status(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    json_t *nodes = json_array();
    for (uint32_t i = 0; i < supervisor->options.plan.node_count; i++) {
        const struct node *node = &supervisor->cluster.nodes[i];
        json_array_append_new(nodes, json_pack("{ss so so}", "name", node->name, "agent",
                                               describe_role(supervisor_agent(supervisor, node)), "proxy",
                                               describe_role(supervisor_proxy(supervisor, node))));
    }
    json_object_set_new(request->answer.body, "control", describe_role(supervisor_control(supervisor)));
    json_object_set_new(request->answer.body, "nodes", nodes);
    json_object_set_new(request->answer.body, "pods", kubelet_describe(supervisor->kubelet));
    return NULL;
}

struct error *request_answer_enter(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const json_t *asked = request->asked.body;
    const struct host *host = NULL;
    if (JSON_AT(asked, "node")) {
        struct node *node = NULL;
        TRY(cluster_find_node(&supervisor->cluster, JSON_TEXT(asked, "node"), &node));
        host = node->host;
    } else {
        TRY(kubelet_find_host(supervisor->kubelet, JSON_TEXT(asked, "namespace"), JSON_TEXT(asked, "name"), &host));
    }
    struct channel_message entry = {.fd_count = ENTRY_FD_COUNT};
    entry.fds[ENTRY_USER_NS] = open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC);
    entry.fds[ENTRY_PID_NS] = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    entry.fds[ENTRY_NET_NS] = fcntl(host->netns_fd, F_DUPFD_CLOEXEC, 0);
    entry.fds[ENTRY_UTS_NS] = fcntl(host->uts_fd, F_DUPFD_CLOEXEC, 0);
    for (size_t i = 0; i < ENTRY_FD_COUNT; i++) {
        if (entry.fds[i] < 0) {
            channel_message_done(&entry);
            return error_from_errno(errno, "open the sandbox's namespaces");
        }
    }
    entry.body = request->answer.body;
    json_object_set_new(entry.body, "directory", json_string(host->directory));
    request->answer = entry;
    return NULL;
}

struct error *request_answer_parts(struct request *request)
{
    json_t *parts = json_array();
    SUPERVISOR_FOR_EACH_ROLE (role, request->supervisor) {
        const struct replica *replica = role->serving;
        if (replica)
            json_array_append_new(parts,
                                  json_pack("{ss ss ss sb}", "role", role_kind_name(replica->kind), "name",
                                            replica->name, "node", replica->host->node->name, "ready", replica->ready));
    }
    json_object_set_new(request->answer.body, "parts", parts);
    return NULL;
}

struct error *request_answer_socket(struct request *request)
{
    const char *name = JSON_TEXT(request->asked.body, "name");
    SUPERVISOR_FOR_EACH_ROLE (role, request->supervisor) {
        const struct replica *replica = role->serving;
        if (!replica || !text_equal(replica->name, name))
            continue;
        int fd = netns_socket(replica->host->netns_fd, AF_INET, SOCK_STREAM, 0);
        if (fd < 0)
            return error_from_errno(errno, "make a socket");
        request->answer.fds[request->answer.fd_count++] = fd;
        return NULL;
    }
    return error_new(ENOENT, "%s is no longer running", name);
}
