/* The supervisor's side of sandbox/channel.h. A request that must wait is looked at again on each tick. */
#include "sandbox/supervisor/state.h"

#include "base/clock.h"
#include "base/fd.h"
#include "net/kernel/netns.h"
#include "net/kernel/unix_socket.h"
#include "net/listener.h"
#include "net/loop.h"
#include "sandbox/channel.h"
#include "sandbox/location.h"

#include <event2/listener.h>
#include <fcntl.h>

/* With no pod starting or going meanwhile. */
#define SETTLE_LIMIT_MS SECONDS(30)
/* For each node of a rolling update: time to become ready, or to use up the grace period, or both. */
#define ROLL_LIMIT_MS SECONDS(30 + REPLICA_GRACE_SECONDS)

enum { CONTROL_DEBUG_PORT = 15014 };

struct request {
    struct supervisor *supervisor;
    int fd;
    struct event *readable;
    struct list link;
    struct channel_message asked;
    struct channel_message answer;

    /* Set while it waits. Returns EAGAIN, which says for what, until the wait is over. */
    struct error *(*check)(struct request *request);
    int64_t deadline_ms;

    bool revision_known;
    uint64_t revision; /* That the proxies must acknowledge. */
    struct probe sync;
    json_t *sync_report;

    VECTOR(struct role *) rollout;
    size_t rollouts_begun;
};

static void request_free(struct request *request)
{
    list_remove(&request->link);
    event_free(request->readable);
    close_fd(&request->fd);
    channel_message_done(&request->asked);
    channel_message_done(&request->answer);
    probe_done(&request->sync);
    json_decref(request->sync_report);
    VECTOR_DONE(&request->rollout);
    free(request);
}

/* Takes `error`. */
static void finish(struct request *request, struct error *error)
{
    if (error) {
        AUTO_JSON json_t *failure = channel_describe_error(error);
        json_object_update(request->answer.body, failure);
        error_free(error);
    }
    error_free(channel_send(request->fd, &request->answer)); /* The command may have been interrupted. */
    request_free(request);
}

static json_t *describe_role(const struct role *role)
{
    const struct replica *replica = role->serving && role->serving->process.pid ? role->serving : role->outgoing;
    /* Never zero, which as an argument of kill means the caller's own process group. */
    return json_pack("{so}", "pid",
                     replica && replica->process.pid ? json_integer(replica->process.outer_pid) : json_null());
}

static struct error *answer_status(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    json_t *nodes = json_array();
    for (uint32_t i = 0; i < supervisor->options.plan.node_count; i++) {
        const struct node *node = &supervisor->cluster.nodes[i];
        json_array_append_new(nodes, json_pack("{ss so so}", "name", node->name, "agent",
                                               describe_role(supervisor_role(supervisor, ROLE_AGENT, node)), "proxy",
                                               describe_role(supervisor_role(supervisor, ROLE_PROXY, node))));
    }
    json_object_set_new(request->answer.body, "control", describe_role(&supervisor->roles[0]));
    json_object_set_new(request->answer.body, "nodes", nodes);
    json_object_set_new(request->answer.body, "pods", kubelet_describe(supervisor->kubelet));
    return NULL;
}

static struct error *answer_enter(struct request *request)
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

static struct error *answer_parts(struct request *request)
{
    json_t *parts = json_array();
    for (size_t i = 0; i < request->supervisor->role_count; i++) {
        const struct replica *replica = request->supervisor->roles[i].serving;
        if (replica)
            json_array_append_new(parts,
                                  json_pack("{ss ss ss sb}", "role", role_kind_name(replica->kind), "name",
                                            replica->name, "node", replica->host->node->name, "ready", replica->ready));
    }
    json_object_set_new(request->answer.body, "parts", parts);
    return NULL;
}

static struct error *answer_socket(struct request *request)
{
    const char *name = JSON_TEXT(request->asked.body, "name");
    for (size_t i = 0; i < request->supervisor->role_count; i++) {
        const struct replica *replica = request->supervisor->roles[i].serving;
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

static struct error *waiting_for(const struct role *role, const char *what, bool with_log)
{
    AUTO_BUFFER struct buffer text = {0};
    role_describe(role, &text);
    buffer_printf(&text, " to %s", what);
    if (with_log)
        role_add_log_tail(role, &text);
    return error_new(EAGAIN, "%s", buffer_text(&text));
}

static bool is_overdue(const struct request *request)
{
    int64_t now = clock_monotonic_ms();
    return now > request->deadline_ms && now > request->supervisor->progress_at_ms + SETTLE_LIMIT_MS;
}

static struct error *check_ready(const struct request *request, const struct role *role)
{
    return role_is_ready(role) ? NULL : waiting_for(role, "become ready", is_overdue(request));
}

/* A rejection may be of the previous change, so it too is waited out. */
static struct error *check_synced(const struct request *request, const struct role *proxy)
{
    const json_t *entries = JSON_AT(request->sync_report, "proxies");
    const char *awaited = "acknowledge its configuration";
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (!slice_starts_with(slice_of_text(JSON_TEXT(entry, "name")), proxy->serving->name))
            continue;
        if (json_is_true(JSON_AT(entry, "synced")))
            return NULL;
        if (json_is_true(JSON_AT(entry, "rejected")))
            awaited = "accept the configuration that it rejected";
    }
    return waiting_for(proxy, awaited, is_overdue(request));
}

static struct error *check_acknowledged(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const struct role *control = &supervisor->roles[0];
    const struct role *proxy = &supervisor->roles[supervisor->role_count - 1]; /* Any proxy's token will do. */
    if (!control->serving || !proxy->serving)
        return waiting_for(control->serving ? proxy : control, "start", false);
    if (!request->revision_known)
        TRY(directory_revision(supervisor->cluster.store, &request->revision));
    request->revision_known = true;
    struct ip_port server = ip_port_of(host_ip(control->serving->host, AF_INET), CONTROL_DEBUG_PORT);
    if (probe_poll(&request->sync, supervisor->cluster.loop, server, "/debug/sync", proxy->serving->token)) {
        json_decref(TAKE_PTR(request->sync_report));
        TRY(error_wrap(json_parse(buffer_slice(&request->sync.body), &request->sync_report), "read /debug/sync"));
    }
    if ((uint64_t)json_integer_value(JSON_AT(request->sync_report, "storeRevision")) < request->revision)
        return waiting_for(control, "read the change", is_overdue(request));
    for (const struct role *role = supervisor->roles; role < supervisor->roles + supervisor->role_count; role++) {
        if (role->kind == ROLE_PROXY)
            TRY(check_synced(request, role));
    }
    return NULL;
}

static struct error *check_settled(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const struct error *failure = service_rules_failure(supervisor->rules);
    for (size_t i = 0; i < supervisor->role_count && !failure; i++) {
        const struct role *role = &supervisor->roles[i];
        failure = role->serving && role->serving->was_ready ? NULL : role->failure;
    }
    if (failure)
        return error_new(failure->code, "%s", failure->text);
    for (size_t i = 0; i < supervisor->role_count; i++)
        TRY(check_ready(request, &supervisor->roles[i]));
    AUTO_BUFFER struct buffer unsettled = {0};
    if (!request->revision_known && kubelet_find_unsettled(supervisor->kubelet, &unsettled))
        return error_new(EAGAIN, "%s", buffer_text(&unsettled));
    TRY(check_acknowledged(request));
    return supervisor_services_are_current(supervisor) ? NULL : error_new(EAGAIN, "the service rules to load");
}

static struct error *begin_change(struct request *request, bool deletes)
{
    struct supervisor *supervisor = request->supervisor;
    struct object_change change = {.manifests = JSON_AT(request->asked.body, "manifests"), .deletes = deletes};
    struct error *error =
        objects_change(&supervisor->objects, &supervisor->options.plan, supervisor->cluster.store, &change);
    json_object_set_new(request->answer.body, "missing", change.missing);
    if (change.faulty)
        json_object_set_new(request->answer.body, "fault",
                            json_pack("{so ss}", "manifest", change.faulty, "field", change.field));
    TRY(error);
    kubelet_follow(supervisor->kubelet, supervisor->objects.plan);
    supervisor->services_stale = true;
    request->check = check_settled;
    request->deadline_ms = clock_monotonic_ms() + SETTLE_LIMIT_MS;
    return NULL;
}

/* As with a DaemonSet, the next node's turn comes when the new process is ready, not when the old one has gone. */
static struct error *check_rolled_out(struct request *request)
{
    for (size_t i = 0; i < request->rollout.len; i++) {
        struct role *role = request->rollout.items[i];
        if (i == request->rollouts_begun) {
            if (role_is_rolling(role) || !role->serving)
                return waiting_for(role, "finish an earlier start", false);
            role_roll_out(role, JSON_TEXT(request->asked.body, "binary"));
            request->rollouts_begun++;
            request->deadline_ms = clock_monotonic_ms() + ROLL_LIMIT_MS;
        }
        if (role->failure)
            return error_new(role->failure->code, "%s", role->failure->text);
        TRY(check_ready(request, role));
        if (role->kind == ROLE_AGENT)
            TRY(check_ready(request, supervisor_role(request->supervisor, ROLE_PROXY, role->node)));
    }
    VECTOR_FOR_EACH (role, &request->rollout) {
        if ((*role)->outgoing)
            return waiting_for(*role, "finish with its old process", false);
    }
    return NULL;
}

static struct error *begin_restart(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const json_t *asked = request->asked.body;
    enum role_kind kind;
    struct node *only = NULL;
    if (!role_kind_parse(JSON_TEXT(asked, "role"), &kind))
        return error_new(EINVAL, "there is no role %s", JSON_TEXT(asked, "role"));
    if (*JSON_TEXT(asked, "node"))
        TRY(cluster_find_node(&supervisor->cluster, JSON_TEXT(asked, "node"), &only));
    for (struct role *role = supervisor->roles; role < supervisor->roles + supervisor->role_count; role++) {
        if (role->kind == kind && (!only || role->node == only || kind == ROLE_CONTROL))
            VECTOR_PUSH(&request->rollout, role);
    }
    request->check = check_rolled_out;
    request->deadline_ms = clock_monotonic_ms() + ROLL_LIMIT_MS;
    return NULL;
}

static struct error *begin(struct request *request)
{
    TRY(channel_receive(request->fd, &request->asked));
    const char *command = JSON_TEXT(request->asked.body, "command");
    if (text_equal(command, "status"))
        return answer_status(request);
    if (text_equal(command, "enter"))
        return answer_enter(request);
    if (text_equal(command, "parts"))
        return answer_parts(request);
    if (text_equal(command, "socket"))
        return answer_socket(request);
    if (text_equal(command, "apply") || text_equal(command, "delete"))
        return begin_change(request, text_equal(command, "delete"));
    if (text_equal(command, "restart"))
        return begin_restart(request);
    return error_new(EPROTO, "the sandbox does not know the request \"%s\"", command);
}

static void on_readable(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    struct request *request = context;
    struct error *error = begin(request);
    if (error || !request->check)
        finish(request, error);
    else
        timer_start(request->supervisor->tick, 0);
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer UNUSED,
                          int peer_len UNUSED, void *context)
{
    struct request *request = NEW(struct request);
    *request = (struct request){.supervisor = context, .fd = fd, .answer.body = json_object()};
    request->readable = must_allocate(event_new(evconnlistener_get_base(listener), fd, EV_READ, on_readable, request));
    event_add(request->readable, NULL);
    list_append(&request->supervisor->requests, &request->link);
}

/* Only the sandbox's own user can reach the directory, so peers need no check. */
struct error *requests_listen(struct supervisor *supervisor)
{
    AUTO_FREE char *path = xasprintf("%s/" SANDBOX_SOCKET, supervisor->cluster.directory);
    int fd = -1;
    TRY(unix_socket_listen(path, SOCK_SEQPACKET | SOCK_NONBLOCK, 0600, UNIX_REPLACE_STALE, &fd));
    supervisor->listener = listener_new(supervisor->cluster.loop, fd, on_connection, supervisor);
    return NULL;
}

bool requests_step(struct supervisor *supervisor)
{
    bool waiting = false;
    LIST_FOR_EACH (struct request, request, &supervisor->requests, link) {
        if (!request->check)
            continue;
        bool overdue = is_overdue(request);
        struct error *error = request->check(request);
        if (!error || error->code != EAGAIN) {
            finish(request, error);
        } else if (overdue) {
            finish(request, error_new(ETIMEDOUT, "gave up waiting for %s", error->text));
            error_free(error);
        } else {
            error_free(error);
            waiting = true;
        }
    }
    return waiting;
}

void requests_close(struct supervisor *supervisor)
{
    if (supervisor->listener)
        evconnlistener_free(TAKE_PTR(supervisor->listener));
    LIST_FOR_EACH (struct request, request, &supervisor->requests, link)
        finish(request, error_new(ESRCH, "the sandbox is going down"));
}
