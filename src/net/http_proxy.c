#include "net/http_proxy.h"

#include "base/address.h"
#include "base/fd.h"
#include "base/text.h"
#include "net/loop.h"

#include <sys/socket.h>

enum { MAX_ANSWER_BYTES = 16 * KIB, MAX_QUOTED_BYTES = 100 };

struct http_proxy_tunnel {
    struct event_base *loop;
    int fd;
    struct event *ready;
    struct timer *deadline;
    struct buffer unsent, answer;
    http_proxy_callback *on_done;
    void *context;
};

void http_proxy_tunnel_cancel(struct http_proxy_tunnel *tunnel)
{
    if (!tunnel)
        return;
    event_free(tunnel->ready);
    timer_free(tunnel->deadline);
    close_fd(&tunnel->fd);
    buffer_wipe(&tunnel->unsent);
    buffer_done(&tunnel->answer);
    free(tunnel);
}

static void end(struct http_proxy_tunnel *tunnel, struct error *error)
{
    int fd = error ? -1 : take_fd(&tunnel->fd);
    http_proxy_callback *on_done = tunnel->on_done;
    void *context = tunnel->context;
    http_proxy_tunnel_cancel(tunnel);
    on_done(context, error, fd);
    error_free(error);
}

static struct error *send_request(struct http_proxy_tunnel *tunnel)
{
    ssize_t sent = send(tunnel->fd, tunnel->unsent.data, tunnel->unsent.len, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? NULL : error_from_errno(errno, "TCP");
    buffer_drop_front(&tunnel->unsent, (size_t)sent);
    return NULL;
}

static struct error *check_status_line(struct slice line)
{
    struct slice rest = line, version;
    if (slice_take_until(&rest, ' ', &version) && slice_starts_with(version, "HTTP/1.") && slice_starts_with(rest, "2"))
        return NULL;
    AUTO_BUFFER struct buffer quoted = {0};
    text_add_quoted(&quoted, slice_trim(slice_take_at_most(&line, MAX_QUOTED_BYTES)));
    return error_new(ECONNREFUSED, "the proxy answered %s", buffer_text(&quoted));
}

static struct error *read_answer(struct http_proxy_tunnel *tunnel, bool *ret_complete)
{
    struct buffer *answer = &tunnel->answer;
    size_t room = MAX_ANSWER_BYTES - answer->len;
    if (room == 0)
        return error_new(EMSGSIZE, "the proxy's answer is longer than %d bytes", MAX_ANSWER_BYTES);
    ssize_t got = recv(tunnel->fd, buffer_reserve(answer, room), room, 0);
    if (got < 0)
        return errno == EAGAIN ? NULL : error_from_errno(errno, "TCP");
    if (got == 0)
        return error_new(ECONNRESET, "the proxy closed the connection");
    buffer_commit(answer, (size_t)got);

    struct slice rest = buffer_slice(answer), line;
    if (!slice_take_until(&rest, '\n', &line))
        return NULL;
    TRY(check_status_line(line));
    while (!*ret_complete && slice_take_until(&rest, '\n', &line))
        *ret_complete = slice_trim(line).len == 0;
    return NULL;
}

static void on_ready(evutil_socket_t fd, short what UNUSED, void *context)
{
    struct http_proxy_tunnel *tunnel = context;
    bool complete = false;
    struct error *error = tunnel->unsent.len > 0 ? send_request(tunnel) : read_answer(tunnel, &complete);
    if (error || complete) {
        end(tunnel, error);
        return;
    }
    event_assign(tunnel->ready, tunnel->loop, fd, tunnel->unsent.len > 0 ? EV_WRITE : EV_READ, on_ready, tunnel);
    event_add(tunnel->ready, NULL);
}

static void on_late(void *context)
{
    end(context, error_new(ETIMEDOUT, "timed out waiting for the proxy"));
}

struct http_proxy_tunnel *http_proxy_tunnel_start(struct event_base *loop, int fd,
                                                  const struct http_proxy_request *request,
                                                  http_proxy_callback *on_done, void *context)
{
    struct http_proxy_tunnel *tunnel = NEW(struct http_proxy_tunnel);
    *tunnel = (struct http_proxy_tunnel){
        .loop = loop,
        .fd = fd,
        .ready = must_allocate(event_new(loop, fd, EV_WRITE, on_ready, tunnel)),
        .deadline = timer_new(loop, on_late, tunnel),
        .on_done = on_done,
        .context = context,
    };
    AUTO_FREE char *target = host_port_join(request->host, request->port);
    buffer_printf(&tunnel->unsent, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
    if (request->authorization)
        buffer_printf(&tunnel->unsent, "Proxy-Authorization: %s\r\n", request->authorization);
    buffer_add_text(&tunnel->unsent, "\r\n");
    event_add(tunnel->ready, NULL);
    timer_start(tunnel->deadline, request->timeout_ms);
    return tunnel;
}
