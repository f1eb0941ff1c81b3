#include "net/kernel/unix_socket.h"

#include "base/fd.h"
#include "base/random.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>

union fd_space {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(UNIX_SOCKET_MAX_FDS * sizeof(int))];
};

static size_t directory_len(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* A long path goes through a descriptor of its directory, which must stay open while the address is in use. */
static struct error *make_address(const char *path, struct sockaddr_un *ret, int *ret_directory_fd)
{
    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (path[0] == '\0')
        return error_new(EINVAL, "the path of a socket is empty");
    if (slice_copy_text(slice_of_text(path), ret->sun_path, sizeof(ret->sun_path)))
        return NULL;
    size_t len = directory_len(path);
    AUTO_FREE char *directory = len ? slice_dup(slice_of(path, len)) : xstrdup(".");
    *ret_directory_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*ret_directory_fd < 0)
        return error_from_errno(errno, "open %s", directory);
    int needed = snprintf(ret->sun_path, sizeof(ret->sun_path), "/proc/self/fd/%d/%s", *ret_directory_fd, path + len);
    if ((size_t)needed >= sizeof(ret->sun_path))
        return error_new(ENAMETOOLONG, "the last part of %s is too long for a socket", path);
    return NULL;
}

struct error *unix_socket_connect(const char *path, int type, int *ret_fd)
{
    struct sockaddr_un address;
    AUTO_CLOSE int directory_fd = -1;
    TRY(make_address(path, &address, &directory_fd));
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) < 0)
        return error_from_errno(errno, "connect to %s", path);
    *ret_fd = take_fd(&fd);
    return NULL;
}

static struct error *check_replaceable(const char *path, int type, enum unix_takeover takeover)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return errno == ENOENT ? NULL : error_from_errno(errno, "examine %s", path);
    if (!S_ISSOCK(status.st_mode))
        return error_new(EEXIST, "%s exists and is not a socket", path);
    if (takeover == UNIX_REPLACE_LIVE)
        return NULL;
    AUTO_CLOSE int probe = -1;
    struct error *refusal = unix_socket_connect(path, type | SOCK_NONBLOCK, &probe);
    if (refusal && refusal->code != ECONNREFUSED && refusal->code != ENOENT && refusal->code != EAGAIN)
        return refusal;
    bool live = !refusal || refusal->code == EAGAIN;
    error_free(refusal);
    return live ? error_new(EADDRINUSE, "another process is listening on %s", path) : NULL;
}

struct error *unix_socket_listen(const char *path, int type, mode_t mode, enum unix_takeover takeover, int *ret_fd)
{
    struct sockaddr_un address;
    AUTO_CLOSE int final_directory_fd = -1, directory_fd = -1;
    TRY(make_address(path, &address, &final_directory_fd)); /* Clients must be able to name it. */
    TRY(check_replaceable(path, type, takeover));
    AUTO_FREE char *temporary = xasprintf("%.*s.%016" PRIx64, (int)directory_len(path), path, random_u64());
    TRY(make_address(temporary, &address, &directory_fd));
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_from_errno(errno, "listen on %s", path);
    if (chmod(temporary, mode) < 0 || listen(fd, SOMAXCONN) < 0 || rename(temporary, path) < 0) {
        struct error *error = error_from_errno(errno, "listen on %s", path);
        unlink(temporary);
        return error;
    }
    *ret_fd = take_fd(&fd);
    return NULL;
}

struct error *unix_socket_peer(int fd, struct unix_peer *ret)
{
    struct ucred credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof(credentials)}) < 0)
        return error_from_errno(errno, "identify the peer of a socket");
    *ret = (struct unix_peer){.uid = credentials.uid, .gid = credentials.gid};
    return NULL;
}

struct error *unix_socket_send(int fd, struct slice message, const int *fds, size_t fd_count)
{
    if (fd_count > UNIX_SOCKET_MAX_FDS)
        return error_new(EMSGSIZE, "a message carries at most %d descriptors", UNIX_SOCKET_MAX_FDS);
    union fd_space space = {0};
    struct iovec part = {.iov_base = (void *)message.data, .iov_len = message.len};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count > 0) {
        size_t size = fd_count * sizeof(int);
        header.msg_control = space.bytes;
        header.msg_controllen = CMSG_SPACE(size);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
        *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), fds, size);
    }
    ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, &header, MSG_NOSIGNAL));
    if (sent < 0)
        return error_from_errno(errno, "send");
    if ((size_t)sent < message.len)
        return error_new(EMSGSIZE, "send: the socket took %zd of %zu bytes", sent, message.len);
    return NULL;
}

/* Returns false if some had to be closed for lack of room. */
static bool collect_fds(struct msghdr *header, struct unix_message *message)
{
    bool all = true;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        struct slice rest = slice_of(CMSG_DATA(part), part->cmsg_len - CMSG_LEN(0)), bytes;
        for (int fd; slice_take(&rest, sizeof(fd), &bytes);) {
            memcpy(&fd, bytes.data, sizeof(fd));
            if (message->fd_count < message->fd_capacity) {
                message->fds[message->fd_count++] = fd;
            } else {
                close(fd);
                all = false;
            }
        }
    }
    return all;
}

struct error *unix_socket_receive(int fd, struct unix_message *message)
{
    union fd_space space;
    struct iovec part = {.iov_base = message->data, .iov_len = message->capacity};
    struct msghdr header = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = space.bytes, .msg_controllen = sizeof(space.bytes)};
    message->len = message->fd_count = 0;
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(fd, &header, MSG_CMSG_CLOEXEC));
    if (got < 0)
        return error_from_errno(errno, "receive");
    struct error *error = NULL;
    if (!collect_fds(&header, message))
        error = error_new(EMSGSIZE, "a message came with more than %zu descriptors", message->fd_capacity);
    else if (header.msg_flags & MSG_CTRUNC)
        error = error_new(EMSGSIZE, "descriptors of a message were lost; is the limit on open files too low?");
    else if (header.msg_flags & MSG_TRUNC)
        error = error_new(EMSGSIZE, "a message is longer than the limit of %zu bytes", message->capacity);
    if (error || got == 0)
        unix_message_close_fds(message);
    else
        message->len = (size_t)got;
    return error;
}

void unix_message_close_fds(struct unix_message *message)
{
    while (message->fd_count > 0)
        close_fd(&message->fds[--message->fd_count]);
}
