#include "agent/calls/plugin_server.h"

#include "agent/calls/admission.h"
#include "agent/packet_listener.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/plugin_protocol.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"

enum {
    MAX_CALLS = 512,       /* Twice the pods of a large node, all starting at once. */
    MAX_ERROR_TEXT = 2048, /* It may quote the request, and the answer must fit in a message. */
    DEL_LIMIT_MS = 2000,   /* For the proxy to reset the pod's connections while its link still exists. */
};

/* Named by the HTTP codes with which Istio's agent counts its calls. */
enum outcome { OUTCOME_DONE, OUTCOME_UNREADABLE, OUTCOME_REFUSED };
static const char *const outcome_codes[] = {"200", "400", "500"};

struct plugin_server {
    struct event_base *loop;
    struct reconciler *reconciler;
    const struct agent_settings *settings;
    struct packet_listener *listener;
    struct list calls;
    size_t call_count;
    uint64_t outcome_counts[ARRAY_LEN(outcome_codes)];
};

enum call_stage { CALL_UNREAD, CALL_ADMITTING, CALL_RELEASING };

struct call {
    struct list link;
    struct plugin_server *server;
    int fd;
    struct event *readable;
    struct timer *deadline;
    enum call_stage stage;
    json_t *request;
    struct object_ref ref; /* Borrows from the request. */
    struct admission *admission;
};

static void call_free(struct call *call)
{
    call->server->call_count--;
    list_remove(&call->link);
    admission_free(call->admission);
    timer_free(call->deadline);
    event_free(call->readable);
    close_fd(&call->fd);
    json_decref(call->request);
    free(call);
}

/* Ends the call. Takes `error`, which is NULL for success. */
static void answer(void *context, struct error *error)
{
    struct call *call = context;
    AUTO_BUFFER struct buffer reply = {0};
    buffer_printf(&reply, "{\"version\":%d,\"ok\":%s", PLUGIN_PROTOCOL_VERSION, error ? "false" : "true");
    if (error) {
        struct slice text = slice_of_text(error->text);
        buffer_add_text(&reply, ",\"error\":");
        text_add_quoted(&reply, slice_take_at_most(&text, MAX_ERROR_TEXT));
    }
    buffer_add_text(&reply, "}");
    log_failure(LOG_LEVEL_DEBUG, "cni", unix_socket_send(call->fd, buffer_slice(&reply), NULL, 0));
    uint64_t *counts = call->server->outcome_counts;
    if (!error) {
        counts[OUTCOME_DONE]++;
    } else if (call->stage == CALL_UNREAD) {
        counts[OUTCOME_UNREADABLE]++;
        log_failure(LOG_LEVEL_WARN, "cni", error_wrap(error, "refused a call"));
    } else {
        counts[OUTCOME_REFUSED]++;
        log_failure(LOG_LEVEL_WARN, "cni", error_wrap(error, "refused %s", object_ref_to_text(call->ref).text));
    }
    call_free(call);
}

static struct pod *find_pod(const struct call *call)
{
    return reconciler_find(call->server->reconciler, call->ref.namespace, call->ref.name);
}

static void begin_add(struct call *call)
{
    const struct admission_request request = {
        .reconciler = call->server->reconciler,
        .node_name = call->server->settings->node_name,
        .pod = call->ref,
        .fields = call->request,
        .decided = answer,
        .context = call,
    };
    call->stage = CALL_ADMITTING;
    call->admission = admission_new(&request);
    admission_review(call->admission);
}

/* A DEL can come late, or twice, and must then leave the pod's newer network alone. */
static void begin_del(struct call *call)
{
    struct pod *pod = find_pod(call);
    if (pod && pod_has_network(pod, JSON_TEXT(call->request, "container"))) {
        pod_network_stopped(pod);
        reconciler_wake(call->server->reconciler);
        timer_start(call->deadline, DEL_LIMIT_MS);
        call->stage = CALL_RELEASING;
    } else {
        answer(call, NULL);
    }
}

static void review_del(struct call *call)
{
    const struct pod *pod = find_pod(call);
    if (!pod || pod_state(pod) != POD_RELEASING)
        answer(call, NULL);
}

static struct error *read_request(struct call *call, struct slice packet)
{
    TRY(json_parse(packet, &call->request));
    if (json_integer_value(JSON_AT(call->request, "version")) != PLUGIN_PROTOCOL_VERSION)
        return error_new(EPROTO, "this agent speaks only version %d of the plugin's protocol", PLUGIN_PROTOCOL_VERSION);
    const char *command = JSON_TEXT(call->request, "command");
    if (!text_equal(command, "add") && !text_equal(command, "del"))
        return error_new(EINVAL, "the command \"%s\" is neither add nor del", command);
    call->ref = (struct object_ref){KIND_POD, JSON_TEXT(call->request, "namespace"), JSON_TEXT(call->request, "name")};
    if (text_is_empty(call->ref.namespace) || text_is_empty(call->ref.name))
        return error_new(EINVAL, "the request names no pod");
    return NULL;
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *context)
{
    struct call *call = context;
    AUTO_FREE uint8_t *data = xmalloc(PLUGIN_MAX_MESSAGE);
    struct unix_message message = {.data = data, .capacity = PLUGIN_MAX_MESSAGE};
    AUTO_ERROR struct error *error = unix_socket_receive(fd, &message);
    if (error && error->code == EAGAIN)
        return;
    if (call->stage != CALL_UNREAD || (!error && message.len == 0)) {
        call_free(call); /* The plugin has given up. */
        return;
    }
    if (!error)
        error = read_request(call, slice_of(data, message.len));
    if (error)
        answer(call, TAKE_PTR(error));
    else if (text_equal(JSON_TEXT(call->request, "command"), "del"))
        begin_del(call);
    else
        begin_add(call);
}

static void on_deadline(void *context)
{
    struct call *call = context;
    if (call->stage == CALL_RELEASING)
        answer(call, NULL);
    else
        answer(call, error_new(ETIMEDOUT, "gave up after %u s of waiting for %s", call->server->settings->add_timeout_s,
                               call->admission ? admission_describe_wait(call->admission) : "a request"));
}

static void on_accepted(void *context, int fd)
{
    struct plugin_server *server = context;
    struct call *call = NEW(struct call);
    *call = (struct call){
        .server = server,
        .fd = fd,
        .readable = must_allocate(event_new(server->loop, fd, EV_READ | EV_PERSIST, on_readable, call)),
        .deadline = timer_new(server->loop, on_deadline, call),
    };
    list_append(&server->calls, &call->link);
    event_add(call->readable, NULL);
    timer_start(call->deadline, SECONDS(server->settings->add_timeout_s));
    if (++server->call_count > MAX_CALLS)
        answer(call, error_new(EBUSY, "%d calls are waiting already", MAX_CALLS));
}

struct error *plugin_server_open(struct reconciler *reconciler, const struct agent_settings *settings,
                                 struct plugin_server **ret)
{
    AUTO_FREE struct plugin_server *server = NEW(struct plugin_server);
    AUTO_FREE char *path = xasprintf("%s/" PLUGIN_SOCKET_NAME, settings->run_dir);
    *server = (struct plugin_server){
        .loop = reconciler_tools(reconciler)->loop, .reconciler = reconciler, .settings = settings};
    list_init(&server->calls);
    TRY(packet_listener_open(server->loop, path, on_accepted, server, &server->listener));
    *ret = TAKE_PTR(server);
    return NULL;
}

void plugin_server_start(struct plugin_server *server)
{
    packet_listener_start(server->listener);
}

void plugin_server_free(struct plugin_server *server)
{
    if (!server)
        return;
    packet_listener_free(server->listener);
    LIST_FOR_EACH (struct call, call, &server->calls, link)
        answer(call, error_new(ECANCELED, "the Lateen agent is shutting down"));
    free(server);
}

void plugin_server_review(struct plugin_server *server)
{
    LIST_FOR_EACH (struct call, call, &server->calls, link) {
        if (call->stage == CALL_ADMITTING)
            admission_review(call->admission);
        else if (call->stage == CALL_RELEASING)
            review_del(call);
    }
}

void plugin_server_write_metrics(const struct plugin_server *server, struct buffer *out)
{
    static const struct metric requests = {"istio_cni_plugin_requests", METRIC_COUNTER, "Calls from the CNI plugin."};
    metrics_write_by_label(out, &requests, "response_code", outcome_codes, server->outcome_counts,
                           ARRAY_LEN(outcome_codes));
}
