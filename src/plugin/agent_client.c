#include "plugin/agent_client.h"

#include "base/fd.h"
#include "base/plugin_protocol.h"
#include "base/text.h"

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

enum { ADD_LIMIT_SECONDS = PLUGIN_ANSWER_LIMIT_MS / 1000 + 5, DEL_LIMIT_SECONDS = 3 };

static struct error *connect_to_agent(const char *run_dir, int limit_seconds, int *ret_fd)
{
    /* A relative address works however long the directory's path is. */
    const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = PLUGIN_SOCKET_NAME};
    const struct timeval limit = {.tv_sec = limit_seconds};
    struct ucred peer;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || chdir(run_dir) < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) < 0 ||
        connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return error_from_errno(errno, "the Lateen agent is not ready on this node: connect to %s/" PLUGIN_SOCKET_NAME,
                                run_dir);
    if (peer.uid != 0 && peer.uid != geteuid())
        return error_new(EACCES, "%s/" PLUGIN_SOCKET_NAME " is served by user %u, not by root", run_dir, peer.uid);
    *ret_fd = take_fd(&fd);
    return NULL;
}

static struct error *exchange(int fd, struct slice request, json_t **ret_reply)
{
    if (TEMP_FAILURE_RETRY(send(fd, request.data, request.len, MSG_NOSIGNAL)) < 0)
        return error_from_errno(errno, "send to the Lateen agent");
    AUTO_FREE uint8_t *packet = xmalloc(PLUGIN_MAX_MESSAGE);
    ssize_t len = TEMP_FAILURE_RETRY(recv(fd, packet, PLUGIN_MAX_MESSAGE, 0));
    if (len < 0 && errno == EAGAIN)
        return error_new(ETIMEDOUT, "the Lateen agent did not answer in time");
    if (len <= 0)
        return error_new(ECONNRESET, "the Lateen agent hung up without an answer; its log may say why");
    return error_wrap(json_parse(slice_of(packet, (size_t)len), ret_reply), "the Lateen agent's answer");
}

static json_t *string_of(struct slice text)
{
    return text.len > 0 ? json_stringn((const char *)text.data, text.len) : json_string("");
}

/* `netns_path` and `ips` may be NULL. */
static struct error *ask(const struct cni_call *call, const char *command, const char *netns_path, json_t *ips,
                         int limit_seconds)
{
    AUTO_JSON json_t *request =
        json_pack("{s:i, s:s, s:o, s:o, s:o, s:s, s:O*}", "version", PLUGIN_PROTOCOL_VERSION, "command", command,
                  "namespace", string_of(call->pod_namespace), "name", string_of(call->pod_name), "uid",
                  string_of(call->pod_uid), "container", call->container_id, "ips", ips);
    if (!request || (netns_path && json_object_set_new(request, "netns", json_string(netns_path)) < 0))
        return error_new(EINVAL, "CNI_ARGS and CNI_NETNS must be UTF-8");
    AUTO_BUFFER struct buffer packet = {0};
    json_add_to_buffer(&packet, request, JSON_COMPACT);
    if (packet.len > PLUGIN_MAX_MESSAGE)
        return error_new(EMSGSIZE, "the pod's names and addresses exceed the limit of %d bytes", PLUGIN_MAX_MESSAGE);
    AUTO_CLOSE int fd = -1;
    AUTO_JSON json_t *reply = NULL;
    TRY(connect_to_agent(cni_call_run_dir(call), limit_seconds, &fd));
    TRY(exchange(fd, buffer_slice(&packet), &reply));
    if (json_is_true(JSON_AT(reply, "ok")))
        return NULL;
    return error_new(EIO, "%s", text_or(JSON_TEXT(reply, "error"), "the Lateen agent refused without a reason"));
}

struct error *agent_client_add(const struct cni_call *call, const char *netns_path, json_t *ips)
{
    return ask(call, "add", netns_path, ips, ADD_LIMIT_SECONDS);
}

struct error *agent_client_del(const struct cni_call *call)
{
    return ask(call, "del", NULL, NULL, DEL_LIMIT_SECONDS);
}
