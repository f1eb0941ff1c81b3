#include "agent/packet_listener.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "net/kernel/unix_socket.h"
#include "net/listener.h"

#include <event2/listener.h>
#include <libgen.h>

struct packet_listener {
    struct evconnlistener *acceptor;
    char *path;
    packet_accepted_fn *accepted;
    void *context;
};

static struct error *check_peer(int fd)
{
    struct unix_peer peer;
    TRY(unix_socket_peer(fd, &peer));
    if (peer.uid != 0 && peer.uid != geteuid())
        return error_new(EACCES, "user %u is neither root nor the agent's user", peer.uid);
    return NULL;
}

static void on_accept(struct evconnlistener *acceptor UNUSED, int fd, struct sockaddr *address UNUSED, int len UNUSED,
                      void *context)
{
    struct packet_listener *listener = context;
    if (log_failure(LOG_LEVEL_WARN, "agent", error_wrap(check_peer(fd), "refused a client of %s", listener->path)))
        close(fd);
    else
        listener->accepted(listener->context, fd);
}

struct error *packet_listener_open(struct event_base *loop, const char *path, packet_accepted_fn *accepted,
                                   void *context, struct packet_listener **ret)
{
    AUTO_FREE char *directory = xstrdup(path);
    int fd = -1;
    TRY(file_make_directories(dirname(directory), 0755));
    TRY(unix_socket_listen(path, SOCK_SEQPACKET | SOCK_NONBLOCK, 0600, UNIX_REPLACE_STALE, &fd));
    struct packet_listener *listener = NEW(struct packet_listener);
    *listener = (struct packet_listener){.path = xstrdup(path), .accepted = accepted, .context = context};
    listener->acceptor = listener_new(loop, fd, on_accept, listener);
    evconnlistener_disable(listener->acceptor);
    *ret = listener;
    return NULL;
}

void packet_listener_start(struct packet_listener *listener)
{
    evconnlistener_enable(listener->acceptor);
}

void packet_listener_free(struct packet_listener *listener)
{
    if (!listener)
        return;
    evconnlistener_free(listener->acceptor);
    free(listener->path);
    free(listener);
}
