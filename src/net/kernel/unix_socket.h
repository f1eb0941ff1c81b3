/* Unix sockets in the file system, their peers, and descriptors passed over them. Safe on any thread.
 *
 * `type` is SOCK_STREAM or SOCK_SEQPACKET, with SOCK_NONBLOCK if wanted. Every descriptor made or received here is
 * close-on-exec and belongs to the caller. A path may be longer than sockaddr_un allows, if its last part is not. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

#include <sys/socket.h>
#include <sys/types.h>

/* The kernel's limit for one message. */
enum { UNIX_SOCKET_MAX_FDS = 253 };

enum unix_takeover {
    UNIX_REPLACE_STALE, /* EADDRINUSE if a process still listens there. */
    UNIX_REPLACE_LIVE,  /* An earlier listener keeps its connections, and gets no more. */
};

/* The socket appears at `path` in one step, listening and with its mode. Only a socket is ever replaced. */
struct error *unix_socket_listen(const char *path, int type, mode_t mode, enum unix_takeover takeover, int *ret_fd)
    MUST_USE;
/* ENOENT or ECONNREFUSED if nobody listens. With SOCK_NONBLOCK, a full queue is EAGAIN, and success is complete. */
struct error *unix_socket_connect(const char *path, int type, int *ret_fd) MUST_USE;

/* As they were when the peer connected or listened, in this process's user namespace. There is no process ID,
 * because it is zero across PID namespaces. */
struct unix_peer {
    uid_t uid;
    gid_t gid;
};
struct error *unix_socket_peer(int fd, struct unix_peer *ret) MUST_USE;

/* Sends one message, which is not empty, with copies of `fds`. Never raises SIGPIPE. EAGAIN means that nothing was
 * sent; a stream that takes only a part is EMSGSIZE, and is of no further use. */
struct error *unix_socket_send(int fd, struct slice message, const int *fds, size_t fd_count) MUST_USE;

/* The caller supplies the room; `fds` may be NULL if it expects none. */
struct unix_message {
    uint8_t *data;
    size_t capacity;
    int *fds;
    size_t fd_capacity;
    size_t len; /* Zero at the end of the stream. */
    size_t fd_count;
};
/* EAGAIN means that nothing is waiting. EMSGSIZE means that the packet was too long, or that descriptors were lost,
 * because there were too many or the process is at its limit. After an error the caller holds no descriptor. */
struct error *unix_socket_receive(int fd, struct unix_message *message) MUST_USE;
void unix_message_close_fds(struct unix_message *message); /* Skips those that are -1. */
