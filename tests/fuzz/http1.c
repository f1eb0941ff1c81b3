/* Two clients' bytes, over real sockets, to the HTTP/1 server. Also the answer of an HTTP proxy to CONNECT. */
#include "fuzz.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/vector.h"
#include "net/http_proxy.h"
#include "net/http_server.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"

enum { MAX_BODY_LEN = 200 };
enum action { CONNECT, SAY, HALF_CLOSE, HANG_UP, REPLY, WAIT, ANSWER_AS_PROXY, ACTION_COUNT };

const bool fuzz_needs_isolation = true;

struct requests VECTOR_BODY(struct http_request *);

static void reply_now(void *context UNUSED, struct http_request *request)
{
    CHECK(http_request_body(request).len <= MAX_BODY_LEN && http_request_path(request)[0] == '/');
    http_reply_metrics(request, slice_of_text(http_request_query(request, "say")));
}

static void reply_later(void *waiting, struct http_request *request)
{
    VECTOR_PUSH((struct requests *)waiting, request);
}

static void reply_to_all(struct requests *waiting)
{
    VECTOR_FOR_EACH (request, waiting)
        reply_now(NULL, *request);
    VECTOR_DONE(waiting);
}

static void say(int fd, struct slice bytes)
{
    if (bytes.len > 0)
        send(fd, bytes.data, bytes.len, MSG_NOSIGNAL);
}

static void on_tunnel(void *count, const struct error *error, int fd)
{
    CHECK(error ? fd < 0 && !strpbrk(error->text, "\r\n") : fd >= 0);
    close_fd(&fd);
    (*(int *)count)++;
}

static void answer_as_proxy(struct event_base *loop, struct slice answer)
{
    int pair[2], count = 0;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    const struct http_proxy_request request = {.host = "api.test", .port = 443, .timeout_ms = HOURS(1)};
    struct http_proxy_tunnel *tunnel UNUSED = http_proxy_tunnel_start(loop, pair[0], &request, on_tunnel, &count);
    while (answer.len > 0) {
        say(pair[1], slice_take_at_most(&answer, 1 + answer.len / 2));
        run_loop(loop);
    }
    close_fd(&pair[1]);
    run_loop(loop);
    CHECK(count == 1);
}

static void perform(struct event_base *loop, int *client, struct requests *waiting, const struct step *step)
{
    switch (step->action % ACTION_COUNT) {
    case CONNECT:
        close_fd(client);
        CHECK_OK(unix_socket_connect(fuzz_path("http"), SOCK_STREAM | SOCK_NONBLOCK, client));
        break;
    case SAY:
        say(*client, step->data);
        break;
    case HALF_CLOSE:
        shutdown(*client, SHUT_WR);
        break;
    case HANG_UP:
        close_fd(client);
        break;
    case REPLY:
        reply_to_all(waiting);
        break;
    case WAIT:
        skip_to_next_timer(loop);
        break;
    default:
        answer_as_proxy(loop, step->data);
    }
}

static void check_still_serves(struct event_base *loop)
{
    AUTO_CLOSE int fd = -1;
    CHECK_OK(unix_socket_connect(fuzz_path("http"), SOCK_STREAM | SOCK_NONBLOCK, &fd));
    say(fd, SLICE_LITERAL("GET /now?say=w%65ll HTTP/1.1\r\n\r\n"));
    run_loop(loop);
    char reply[KIB];
    ssize_t len = recv(fd, reply, sizeof(reply), 0);
    CHECK(len > 0 && slice_ends_with(slice_of(reply, (size_t)len), "\r\n\r\nwell"));
}

void fuzz(struct slice input)
{
    static const struct http_route routes[] = {{"/now", HTTP_METHOD_GET, reply_now},
                                               {"/later", HTTP_METHOD_GET | HTTP_METHOD_POST, reply_later}};
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct requests waiting = {0};
    struct http_server *server =
        http_server_new(loop, &(struct http_server_options){routes, ARRAY_LEN(routes), &waiting, MAX_BODY_LEN, false});
    int listener = -1, clients[2] = {-1, -1};
    CHECK_OK(unix_socket_listen(fuzz_path("http"), SOCK_STREAM, 0600, UNIX_REPLACE_LIVE, &listener));
    http_server_adopt(server, listener);
    AUTO_STEP struct step step = {0};
    while (take_step(&input, &step)) {
        perform(loop, &clients[step.action / ACTION_COUNT % 2], &waiting, &step);
        if (step.action < 128) /* Otherwise the next step comes in the same pass of the loop. */
            run_loop(loop);
    }
    run_loop(loop);
    check_still_serves(loop);
    reply_to_all(&waiting);
    http_server_free(server);
    close_fd(&clients[0]);
    close_fd(&clients[1]);
}
