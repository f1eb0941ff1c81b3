/* Non-blocking TCP, on a watched descriptor. These functions keep the watch's flags true. */
#pragma once

#include "proxy/path/loop/reactor.h"

#include <sys/uio.h>

enum { SOCKET_NOTHING_YET = -1 };

bool socket_watch(struct reactor *reactor, struct watch *socket) MUST_USE;

/* `len` is the spans' total. Returns 0 when nothing more will ever come; socket_ended_cleanly then tells why. */
ssize_t socket_read(struct watch *socket, struct iovec *spans, size_t count, size_t len);
/* Whether all that is left to read is the end. */
bool socket_is_at_end(struct watch *socket);
/* Returns how many bytes were taken. A socket that has failed takes none. */
size_t socket_write(struct watch *socket, struct iovec *spans, size_t count, size_t len);
/* Bytes that were written and that the other end's kernel has not acknowledged. No event announces a change. */
uint32_t socket_undelivered(const struct watch *socket);
/* The kernel's estimate; 0 if it has none. */
uint32_t socket_round_trip_us(const struct watch *socket);
/* Records the failure of a call that was made elsewhere. */
void socket_note_errno(struct watch *socket);

/* Linux reports a reset that follows a FIN as EPIPE. */
static inline bool socket_ended_cleanly(const struct watch *socket)
{
    return socket->error == 0 || socket->error == EPIPE;
}

/* A connection that was reset before anyone looked was still made, and may have left data. */
static inline bool socket_failed_to_connect(const struct watch *socket)
{
    return socket->error != 0 && socket->error != ECONNRESET && socket->error != EPIPE;
}

void socket_set_reset_on_close(int fd, bool reset);
/* Does to the connection what only the last close would, though another process still holds the socket. */
void socket_end_for_all(int fd, bool reset);
