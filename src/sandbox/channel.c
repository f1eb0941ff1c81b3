#include "sandbox/channel.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "net/kernel/unix_socket.h"
#include "sandbox/location.h"

#include <sys/mman.h>

/* Some ten times the manifests of a full sandbox. */
#define MAX_MESSAGE_SIZE (256 * MIB)

/* Commands and a supervisor of different builds meet after an upgrade. Change this when they could not agree. */
enum { CHANNEL_VERSION = 1 };

void channel_message_done(struct channel_message *message)
{
    json_decref(TAKE_PTR(message->body));
    while (message->fd_count > 0)
        close_fd(&message->fds[--message->fd_count]);
}

struct error *channel_send(int fd, const struct channel_message *message)
{
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, message->body, JSON_COMPACT);
    if (text.len > MAX_MESSAGE_SIZE)
        return error_new(EINVAL, "the objects take more than %zu MiB", MAX_MESSAGE_SIZE / MIB);
    AUTO_CLOSE int file = memfd_create("message", MFD_CLOEXEC);
    if (file < 0)
        return error_from_errno(errno, "store a message");
    TRY(file_write_fd(file, "a message", buffer_slice(&text)));
    if (lseek(file, 0, SEEK_SET) < 0)
        return error_from_errno(errno, "rewind a message");
    int fds[1 + ENTRY_FD_COUNT] = {file};
    memcpy(fds + 1, message->fds, message->fd_count * sizeof(int));
    return unix_socket_send(fd, slice_of(&(uint8_t){CHANNEL_VERSION}, 1), fds, 1 + message->fd_count);
}

struct error *channel_receive(int fd, struct channel_message *ret)
{
    uint8_t version;
    int fds[1 + ENTRY_FD_COUNT];
    struct unix_message packet = {.data = &version, .capacity = 1, .fds = fds, .fd_capacity = ARRAY_LEN(fds)};
    TRY(unix_socket_receive(fd, &packet));
    if (packet.fd_count == 0)
        return error_new(EPIPE, "the connection has ended");
    AUTO_CLOSE int file = fds[0];
    ret->fd_count = packet.fd_count - 1;
    memcpy(ret->fds, fds + 1, ret->fd_count * sizeof(int));
    if (version != CHANNEL_VERSION)
        return error_new(EPROTO, "another version of lateen started this sandbox; take it down and up again");
    AUTO_BUFFER struct buffer text = {0};
    TRY(file_read_fd(file, "a message", MAX_MESSAGE_SIZE, &text));
    return json_parse(buffer_slice(&text), &ret->body);
}

struct error *channel_call(json_t *request, struct channel_message *ret_reply)
{
    AUTO_CHANNEL_MESSAGE struct channel_message message = {.body = request};
    if (!request)
        return error_new(EINVAL, "names and paths must be valid UTF-8");
    AUTO_FREE char *directory = NULL;
    TRY(sandbox_locate_running(&directory));
    AUTO_FREE char *path = xasprintf("%s/" SANDBOX_SOCKET, directory);
    AUTO_CLOSE int fd = -1;
    TRY(unix_socket_connect(path, SOCK_SEQPACKET, &fd));
    TRY(channel_send(fd, &message));
    TRY(error_wrap(channel_receive(fd, ret_reply), "wait for the sandbox"));
    return channel_error_in(ret_reply->body);
}

json_t *channel_describe_error(const struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    for (struct slice rest = slice_of_text(error->text), line; slice_take_field(&rest, '\n', &line);) {
        buffer_add_text(&text, text.len ? "\n" : "");
        text_add_printable(&text, line); /* It may quote a log, which need not be UTF-8. */
    }
    return must_allocate(json_pack("{s{si ss}}", "error", "code", error->code, "text", buffer_text(&text)));
}

struct error *channel_error_in(const json_t *body)
{
    const json_t *error = JSON_AT(body, "error");
    return error ? error_new((int)json_integer_value(JSON_AT(error, "code")), "%s", JSON_TEXT(error, "text")) : NULL;
}
