#include "sandbox/supervisor/requests/server.h"

#include "base/fd.h"
#include "net/kernel/unix_socket.h"
#include "net/listener.h"
#include "net/loop.h"
#include "sandbox/location.h"
#include "sandbox/supervisor/requests/request.h"

static const struct {
    const char *name;
    struct error *(*begin)(struct request *request);
} commands[] = {
    {"status", request_answer_status},  {"enter", request_answer_enter}, {"parts", request_answer_parts},
    {"socket", request_answer_socket},  {"apply", request_begin_apply},  {"delete", request_begin_delete},
    {"restart", request_begin_restart},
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

static struct error *begin(struct request *request)
{
    TRY(channel_receive(request->fd, &request->asked));
    const char *command = JSON_TEXT(request->asked.body, "command");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (text_equal(command, commands[i].name))
            return commands[i].begin(request);
    }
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
        bool overdue = request_is_overdue(request);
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
