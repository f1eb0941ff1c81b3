#include "agent/plugin_server.h"

#include "agent/packet_listener.h"
#include "agent/sidecars/capture.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/plugin_protocol.h"
#include "kube/store.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"

enum {
    MAX_CALLS = 512,       /* Twice the pods of a large node, all starting at once. */
    MAX_ERROR_TEXT = 2048, /* It may quote the request, and the answer must fit in a message. */
    LOOK_AGAIN_MS = 500,   /* While the store and the cache disagree about a pod. */
    DEL_LIMIT_MS = 2000,   /* For the proxy to reset the pod's connections while its link still exists. */
};

/* Named by the HTTP codes with which Istio's agent counts its calls. */
enum outcome { OUTCOME_DONE, OUTCOME_UNREADABLE, OUTCOME_REFUSED };
static const char *const outcome_codes[] = {"200", "400", "500"};

struct plugin_server {
    struct event_base *loop;
    struct store *store;
    struct reconciler *reconciler;
    const struct agent_settings *settings;
    struct packet_listener *listener;
    struct list calls;
    size_t call_count;
    uint64_t outcome_counts[ARRAY_LEN(outcome_codes)];
};

enum call_stage { CALL_UNREAD, CALL_FINDING_POD, CALL_ENROLLING, CALL_CAPTURING_SIDECAR, CALL_RELEASING };

struct call {
    struct list link;
    struct plugin_server *server;
    int fd;
    struct event *readable;
    struct timer *deadline;
    enum call_stage stage;
    json_t *request;
    struct object_ref ref; /* Borrows from the request. */
    char *enrolling_key;
    struct store_call *lookup;
    struct timer *next_lookup;
    json_t *live_pod;
    struct sidecar_write *sidecar_write;
};

static void call_free(struct call *call)
{
    call->server->call_count--;
    list_remove(&call->link);
    store_call_cancel(call->lookup);
    sidecar_write_cancel(call->sidecar_write);
    timer_free(call->next_lookup);
    timer_free(call->deadline);
    event_free(call->readable);
    close_fd(&call->fd);
    json_decref(call->live_pod);
    json_decref(call->request);
    free(call->enrolling_key);
    free(call);
}

/* Ends the call. `error` is NULL for success. */
static void answer(struct call *call, struct error *error)
{
    AUTO_BUFFER struct buffer reply = {0};
    buffer_printf(&reply, "{\"version\":%d,\"ok\":%s", PLUGIN_PROTOCOL_VERSION, error ? "false,\"error\":" : "true");
    if (error) {
        struct slice text = slice_of_text(error->text);
        text_add_quoted(&reply, slice_take_at_most(&text, MAX_ERROR_TEXT));
    }
    buffer_add_text(&reply, "}");
    log_failure(LOG_LEVEL_DEBUG, "cni", unix_socket_send(call->fd, buffer_slice(&reply), NULL, 0));
    bool unread = call->stage == CALL_UNREAD;
    call->server->outcome_counts[!error ? OUTCOME_DONE : unread ? OUTCOME_UNREADABLE : OUTCOME_REFUSED]++;
    log_failure(LOG_LEVEL_WARN, "cni",
                error_wrap(error, "refused %s", unread ? "a call" : object_ref_to_text(call->ref).text));
    call_free(call);
}

static struct pod *find_pod(const struct call *call)
{
    return reconciler_find(call->server->reconciler, call->ref.namespace, call->ref.name);
}

/* The kubelet knows a static pod by another UID than the one that its mirror has. Some runtimes send none. */
static bool is_same_pod(const struct call *call, const json_t *pod)
{
    const char *uid = JSON_TEXT(call->request, "uid");
    return text_is_empty(uid) || text_equal(uid, object_uid(pod)) ||
           JSON_AT(pod, "metadata", "annotations", "kubernetes.io/config.mirror");
}

/* `pod` is NULL if the watch has yet to show it, and then it finds the network's file when it comes. */
static struct error *report_network(const struct call *call, struct pod *pod, const char *key)
{
    const struct network_finder *finder = &reconciler_tools(call->server->reconciler)->finder;
    AUTO_POD_NETWORK struct pod_network *network = NULL;
    TRY(pod_network_from_request(finder, call->request, &network));
    if (!pod)
        return pod_network_save(finder, key, network);
    pod_network_started(pod, TAKE_PTR(network));
    reconciler_wake(call->server->reconciler);
    return NULL;
}

static void pass(struct call *call, enum eligibility reason)
{
    AUTO_FREE char *key = pod_key_of(call->live_pod);
    struct pod *pod = find_pod(call);
    struct error *error = report_network(call, pod && text_equal(pod_key(pod), key) ? pod : NULL, key);
    log_failure(LOG_LEVEL_WARN, "cni",
                error_wrap(error, "%s cannot be enrolled later", object_ref_to_text(call->ref).text));
    log_debug("cni", "%s %s", object_ref_to_text(call->ref).text, eligibility_describe(reason));
    answer(call, NULL);
}

static void on_sidecar_captured(void *context, struct error *error)
{
    struct call *call = context;
    call->sidecar_write = NULL;
    answer(call, error);
}

static void capture_sidecar(struct call *call)
{
    const struct pod_tools *tools = reconciler_tools(call->server->reconciler);
    AUTO_POD_NETWORK struct pod_network *network = NULL;
    call->stage = CALL_CAPTURING_SIDECAR;
    struct error *error = pod_network_from_request(&tools->finder, call->request, &network);
    if (!error)
        error = sidecar_write_start(tools, call->live_pod, network, on_sidecar_captured, call, &call->sidecar_write);
    if (error)
        answer(call, error);
}

static void on_live_namespace(void *context, const struct error *error, const json_t *namespace)
{
    struct call *call = context;
    call->lookup = NULL;
    if (error) {
        answer(call, error_new(error->code, "look its namespace up: %s", error->text));
        return;
    }
    enum eligibility eligibility = enrolment_judge(&call->server->settings->policy, call->live_pod, namespace);
    if (sidecar_needs_node_capture(call->live_pod))
        capture_sidecar(call);
    else if (eligibility != POD_ELIGIBLE)
        pass(call, eligibility);
    else if (pod_object_has_finished(call->live_pod))
        answer(call, error_new(ESRCH, "it has finished"));
    else /* It waits for the cache, which would otherwise release it again. */
        timer_start(call->next_lookup, LOOK_AGAIN_MS);
}

static struct error *check_live_pod(const struct call *call, const struct error *error, const json_t *pod)
{
    if (error)
        return error_new(error->code, "look it up: %s", error->text);
    if (!is_same_pod(call, pod))
        return error_new(ESTALE, "the pod of that name has the UID %s, not %s", object_uid(pod),
                         JSON_TEXT(call->request, "uid"));
    const char *node = JSON_TEXT(pod, "spec", "nodeName"), *this_node = call->server->settings->node_name;
    if (!text_equal(node, this_node))
        return error_new(EINVAL, "it belongs to node \"%s\", and this is %s", node, this_node);
    return NULL;
}

static void on_live_pod(void *context, const struct error *error, const json_t *pod)
{
    struct call *call = context;
    call->lookup = NULL;
    struct error *fault = check_live_pod(call, error, pod);
    if (fault) {
        answer(call, fault);
        return;
    }
    json_decref(call->live_pod);
    call->live_pod = json_incref((json_t *)pod);
    const struct object_ref namespace = {.kind = KIND_NAMESPACE, .name = call->ref.namespace};
    call->lookup = store_get(call->server->store, namespace, on_live_namespace, call);
}

static void look_up(void *context)
{
    struct call *call = context;
    call->lookup = store_get(call->server->store, call->ref, on_live_pod, call);
}

static void review_finding(struct call *call, struct pod *pod)
{
    call->stage = CALL_FINDING_POD;
    if (reconciler_regime(call->server->reconciler) != REGIME_BY_LABELS) {
        answer(call, NULL);
        return;
    }
    if (!pod || !pod_is_eligible(pod) || !is_same_pod(call, pod_object(pod))) {
        if (!call->lookup && !timer_is_running(call->next_lookup))
            look_up(call);
        return;
    }
    store_call_cancel(TAKE_PTR(call->lookup));
    timer_stop(call->next_lookup);
    call->stage = CALL_ENROLLING;
    free(call->enrolling_key);
    call->enrolling_key = xstrdup(pod_key(pod));
    struct error *error = report_network(call, pod, pod_key(pod));
    if (error)
        answer(call, error);
}

static void review_enrolling(struct call *call, struct pod *pod)
{
    if (!pod || !pod_is_eligible(pod) || !text_equal(pod_key(pod), call->enrolling_key))
        review_finding(call, pod);
    else if (!pod_has_network(pod, JSON_TEXT(call->request, "container")))
        answer(call, error_new(ESTALE, "the runtime has replaced or removed this network meanwhile"));
    else if (pod_failure(pod))
        answer(call, error_new(EIO, "%s", pod_failure(pod)));
    else if (pod_state(pod) == POD_ENROLLED)
        answer(call, NULL);
}

static void review(struct call *call)
{
    struct pod *pod = call->stage == CALL_UNREAD ? NULL : find_pod(call);
    if (call->stage == CALL_FINDING_POD)
        review_finding(call, pod);
    else if (call->stage == CALL_ENROLLING)
        review_enrolling(call, pod);
    else if (call->stage == CALL_RELEASING && (!pod || pod_state(pod) != POD_RELEASING))
        answer(call, NULL);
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
        review_finding(call, find_pod(call));
}

static void on_deadline(void *context)
{
    struct call *call = context;
    const char *awaited = call->stage == CALL_UNREAD ? "a request"
                          : call->sidecar_write      ? "its sidecar's rules"
                                                     : "the pod to be looked up";
    const struct pod *pod = call->stage == CALL_ENROLLING ? find_pod(call) : NULL;
    if (call->stage == CALL_RELEASING)
        answer(call, NULL);
    else
        answer(call, error_new(ETIMEDOUT, "gave up after %u s of waiting for %s", call->server->settings->add_timeout_s,
                               pod ? pod_describe_wait(pod) : awaited));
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
        .next_lookup = timer_new(server->loop, look_up, call),
    };
    list_append(&server->calls, &call->link);
    event_add(call->readable, NULL);
    timer_start(call->deadline, SECONDS(server->settings->add_timeout_s));
    if (++server->call_count > MAX_CALLS)
        answer(call, error_new(EBUSY, "%d calls are waiting already", MAX_CALLS));
}

struct error *plugin_server_open(struct event_base *loop, struct store *store, struct reconciler *reconciler,
                                 const struct agent_settings *settings, struct plugin_server **ret)
{
    AUTO_FREE struct plugin_server *server = NEW(struct plugin_server);
    AUTO_FREE char *path = xasprintf("%s/" PLUGIN_SOCKET_NAME, settings->run_dir);
    *server = (struct plugin_server){.loop = loop, .store = store, .reconciler = reconciler, .settings = settings};
    list_init(&server->calls);
    TRY(packet_listener_open(loop, path, on_accepted, server, &server->listener));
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
    LIST_FOR_EACH (struct call, call, &server->calls, link)
        review(call);
}

void plugin_server_write_metrics(const struct plugin_server *server, struct buffer *out)
{
    static const struct metric requests = {"istio_cni_plugin_requests", METRIC_COUNTER, "Calls from the CNI plugin."};
    metrics_write_by_label(out, &requests, "response_code", outcome_codes, server->outcome_counts,
                           ARRAY_LEN(outcome_codes));
}
