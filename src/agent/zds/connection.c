#include "agent/zds/connection.h"

#include "agent/zds/requests.h"
#include "base/fd.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"
#include "proto/zds.pb-c.h"

enum awaited { AWAITING_HELLO, AWAITING_ANSWER, AWAITING_NOTHING };

struct zds_connection {
    int fd;
    struct event *readable;
    enum awaited awaited;
    struct timer *deadline;
    int64_t limit_ms;
    const struct zds_connection_handler *handler;
    void *context;
};

static struct error *take_hello(const struct zds_connection *connection, struct slice message)
{
    Zds__Hello *hello = zds__hello__unpack(NULL, message.len, message.data);
    if (!hello)
        return error_new(EPROTO, "its first message is not a hello");
    uint32_t version = hello->version;
    zds__hello__free_unpacked(hello, NULL);
    return connection->handler->greeted(connection->context, version);
}

static struct error *take_answer(const struct zds_connection *connection, struct slice message)
{
    Zds__Response *response = zds__response__unpack(NULL, message.len, message.data);
    struct error *error = response && response->ack
                              ? connection->handler->answered(connection->context, response->ack->error)
                              : error_new(EPROTO, "its answer cannot be read");
    if (response)
        zds__response__free_unpacked(response, NULL);
    return error;
}

static struct error *take_message(struct zds_connection *connection, struct slice message)
{
    enum awaited awaited = connection->awaited;
    if (awaited == AWAITING_NOTHING)
        return error_new(EPROTO, "it sent a message that was not asked for");
    connection->awaited = AWAITING_NOTHING;
    timer_stop(connection->deadline);
    return awaited == AWAITING_HELLO ? take_hello(connection, message) : take_answer(connection, message);
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *context)
{
    struct zds_connection *connection = context;
    uint8_t data[ZDS_MAX_MESSAGE];
    struct unix_message message = {.data = data, .capacity = sizeof(data)};
    AUTO_ERROR struct error *error = unix_socket_receive(fd, &message);
    if (error && error->code == EAGAIN)
        return;
    if (!error && message.len > 0)
        error = take_message(connection, slice_of(data, message.len));
    if (error || message.len == 0)
        connection->handler->ended(connection->context, TAKE_PTR(error));
}

/* A late answer would be taken for that of the next request, so the connection cannot go on. */
static void on_deadline(void *context)
{
    struct zds_connection *connection = context;
    connection->handler->ended(connection->context,
                               error_new(ETIMEDOUT, "it was silent for %d ms", (int)connection->limit_ms));
}

struct zds_connection *zds_connection_new(struct event_base *loop, int fd, int64_t limit_ms,
                                          const struct zds_connection_handler *handler, void *context)
{
    struct zds_connection *connection = NEW(struct zds_connection);
    *connection = (struct zds_connection){
        .fd = fd,
        .readable = must_allocate(event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, connection)),
        .awaited = AWAITING_HELLO,
        .deadline = timer_new(loop, on_deadline, connection),
        .limit_ms = limit_ms,
        .handler = handler,
        .context = context,
    };
    event_add(connection->readable, NULL);
    timer_start(connection->deadline, limit_ms);
    return connection;
}

void zds_connection_free(struct zds_connection *connection)
{
    timer_free(connection->deadline);
    event_free(connection->readable);
    close_fd(&connection->fd);
    free(connection);
}

struct error *zds_connection_ask(struct zds_connection *connection, struct slice request, int netns_fd)
{
    /* With one request at a time, a socket that is full belongs to a proxy that answers without reading. */
    TRY(unix_socket_send(connection->fd, request, &netns_fd, netns_fd >= 0));
    connection->awaited = AWAITING_ANSWER;
    timer_start(connection->deadline, connection->limit_ms);
    return NULL;
}
