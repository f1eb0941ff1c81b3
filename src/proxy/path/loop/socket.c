#include "proxy/path/loop/socket.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { SOCKET_EVENTS = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI };

bool socket_watch(struct reactor *reactor, struct watch *socket)
{
    return watch_start(reactor, socket, SOCKET_EVENTS);
}

void socket_note_errno(struct watch *socket)
{
    if (errno == EAGAIN || socket->error != 0)
        return;
    socket->error = errno;
    /* What arrived before the failure can still be read. */
    socket->readable = socket->read_to_end = true;
}

ssize_t socket_read(struct watch *socket, struct iovec *spans, size_t count, size_t len)
{
    ssize_t got = count == 1 ? recv(socket->fd, spans->iov_base, spans->iov_len, 0)
                             : recvmsg(socket->fd, &(struct msghdr){.msg_iov = spans, .msg_iovlen = count}, 0);
    if (got < 0 && errno == EAGAIN) {
        socket->readable = false;
        return SOCKET_NOTHING_YET;
    }
    if (got < 0)
        socket_note_errno(socket);
    /* Whatever arrives after a short read brings a new event, so there is no need to read again for EAGAIN. */
    socket->readable = got > 0 && ((size_t)got == len || socket->read_to_end);
    return got < 0 ? 0 : got;
}

bool socket_is_at_end(struct watch *socket)
{
    if (!socket->read_to_end)
        return false;
    char byte;
    ssize_t got = recv(socket->fd, &byte, 1, MSG_PEEK);
    if (got < 0)
        socket_note_errno(socket);
    return got == 0 || (got < 0 && errno != EAGAIN);
}

size_t socket_write(struct watch *socket, struct iovec *spans, size_t count, size_t len)
{
    if (!socket->writable || socket->error != 0)
        return 0;
    ssize_t taken = count == 1
                        ? send(socket->fd, spans->iov_base, spans->iov_len, MSG_NOSIGNAL)
                        : sendmsg(socket->fd, &(struct msghdr){.msg_iov = spans, .msg_iovlen = count}, MSG_NOSIGNAL);
    if (taken < 0)
        socket_note_errno(socket);
    socket->writable = taken == (ssize_t)len;
    return taken < 0 ? 0 : (size_t)taken;
}

uint32_t socket_undelivered(const struct watch *socket)
{
    int len;
    return ioctl(socket->fd, SIOCOUTQ, &len) == 0 ? (uint32_t)len : 0;
}

uint32_t socket_round_trip_us(const struct watch *socket)
{
    struct tcp_info info;
    return getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0 ? info.tcpi_rtt : 0;
}

void socket_set_reset_on_close(int fd, bool reset)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset}, sizeof(struct linger));
}

void socket_end_for_all(int fd, bool reset)
{
    /* Connecting to no address resets a TCP connection. One of a pair of sockets can only be shut. */
    if (!reset || connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) != 0)
        shutdown(fd, reset ? SHUT_RDWR : SHUT_WR);
}
