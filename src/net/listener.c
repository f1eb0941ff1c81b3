#include "net/listener.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

enum { SHED_LOG_INTERVAL_MS = 10000, STUCK_PAUSE_MS = 20 };

/* Given up for a moment when descriptors run out, so that a waiting connection can be accepted and closed. */
static struct {
    pthread_mutex_t lock;
    int fd;
    int64_t next_log_ms;
} spare = {PTHREAD_MUTEX_INITIALIZER, -1, 0};

static void keep_spare_locked(void)
{
    if (spare.fd < 0)
        spare.fd = open("/", O_PATH | O_CLOEXEC);
}

static void shed_connection(struct evconnlistener *listener, void *unused UNUSED)
{
    int cause = errno;
    bool stuck = cause == ENOMEM || cause == ENOBUFS;
    pthread_mutex_lock(&spare.lock);
    if (cause == EMFILE || cause == ENFILE) {
        close_fd(&spare.fd);
        int shed = accept4(evconnlistener_get_fd(listener), NULL, NULL, SOCK_CLOEXEC);
        stuck = shed < 0 && errno != EAGAIN;
        close_fd(&shed);
        keep_spare_locked();
    }
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms >= spare.next_log_ms) {
        spare.next_log_ms = now_ms + SHED_LOG_INTERVAL_MS;
        log_failure(LOG_LEVEL_WARN, "net", error_from_errno(cause, "accept a connection"));
    }
    pthread_mutex_unlock(&spare.lock);
    /* As when another thread has taken the spare. The connection is still queued, so the loop comes straight back. */
    if (stuck)
        poll(NULL, 0, STUCK_PAUSE_MS);
}

struct evconnlistener *listener_new(struct event_base *loop, int fd, evconnlistener_cb on_accept, void *context)
{
    pthread_mutex_lock(&spare.lock);
    keep_spare_locked();
    pthread_mutex_unlock(&spare.lock);
    struct evconnlistener *listener = must_allocate(
        evconnlistener_new(loop, on_accept, context, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd));
    evconnlistener_set_error_cb(listener, shed_connection);
    return listener;
}

struct error *listen_tcp_on(const struct ip_port *address, int *ret_fd)
{
    int family = ip_addr_family(&address->ip);
    union socket_address local;
    socklen_t local_len = ip_port_to_socket(address, &local);
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || !socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, true) ||
        (family == AF_INET6 && !socket_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false)) ||
        bind(fd, &local.any, local_len) < 0 || listen(fd, SOMAXCONN) < 0) {
        int cause = errno;
        return error_from_errno(cause, "listen on %s", ip_port_to_text(address).text);
    }
    *ret_fd = take_fd(&fd);
    return NULL;
}

struct error *listen_tcp(const char *address, int *ret_fd)
{
    struct slice port = slice_of_text(address), host = {0};
    struct ip_port local = {0};
    bool has_port = slice_take_until(&port, ':', &host) && port_parse(port, &local.port);
    if (has_port && host.len == 0) {
        local.ip = ip_addr_any(AF_INET6);
        struct error *error = listen_tcp_on(&local, ret_fd);
        if (!error || (error->code != EAFNOSUPPORT && error->code != EADDRNOTAVAIL))
            return error;
        error_free(error);
        local.ip = ip_addr_any(AF_INET);
    } else if (has_port && slice_is(host, "localhost")) {
        local.ip = ip_addr_loopback(AF_INET);
    } else if (!ip_port_parse(slice_of_text(address), &local)) {
        return error_new(EINVAL, "\"%s\" is not an address to listen on, such as :8080 or 127.0.0.1:8080", address);
    }
    return listen_tcp_on(&local, ret_fd);
}
