#include "proxy/handover/parcel.h"

#include "base/clock.h"
#include "base/fd.h"
#include "net/kernel/unix_socket.h"

#include <malloc.h>
#include <poll.h>

enum {
    /* A packet begins with the kind, and whether more packets follow. */
    PACKET_HEADER_LEN = 2,
    PACKET_CONTENT_LEN = 64 * KIB,
    MAX_PARCEL_LEN = 1024 * MIB,
};

static struct error *await(int fd, short events, int64_t deadline_ms)
{
    int64_t left_ms = deadline_ms - clock_monotonic_ms();
    if (left_ms <= 0)
        return error_new(ETIMEDOUT, "the other proxy does not respond");
    /* With no event to wait for, this is a short sleep. */
    poll(&(struct pollfd){.fd = fd, .events = events}, 1, events ? (int)left_ms : 1);
    return NULL;
}

static struct error *send_packet(int fd, struct slice packet, const int *fds, size_t fd_count, int64_t deadline_ms)
{
    for (;;) {
        AUTO_ERROR struct error *error = unix_socket_send(fd, packet, fds, fd_count);
        /* ETOOMANYREFS: too many descriptors are unread, which passes as the other proxy catches up. */
        if (!error || (error->code != EAGAIN && error->code != ETOOMANYREFS))
            return TAKE_PTR(error);
        TRY(await(fd, error->code == EAGAIN ? POLLOUT : 0, deadline_ms));
    }
}

struct error *parcel_send(int fd, enum parcel_kind kind, const ProtobufCMessage *message,
                          const struct descriptors *descriptors)
{
    int64_t deadline_ms = clock_monotonic_ms() + PARCEL_TIMEOUT_MS;
    if (message && protobuf_c_message_get_packed_size(message) > MAX_PARCEL_LEN)
        return error_new(EMSGSIZE, "there is more than %zu MiB to hand over", MAX_PARCEL_LEN / MIB);
    AUTO_SECRET_BUFFER struct buffer content = {0};
    AUTO_SECRET_BUFFER struct buffer packet = {0};
    if (message)
        message_add_packed(&content, message);
    buffer_reserve(&packet, PACKET_HEADER_LEN + min_size(content.len, PACKET_CONTENT_LEN));

    struct slice rest = buffer_slice(&content);
    size_t fd_total = descriptors ? descriptors->len : 0, fds_sent = 0;
    for (bool more = true; more;) {
        struct slice piece = slice_take_at_most(&rest, PACKET_CONTENT_LEN);
        size_t fd_count = min_size(fd_total - fds_sent, UNIX_SOCKET_MAX_FDS);
        more = rest.len > 0 || fds_sent + fd_count < fd_total;
        buffer_truncate(&packet, 0);
        buffer_add_byte(&packet, kind);
        buffer_add_byte(&packet, more);
        buffer_add(&packet, piece);
        TRY(send_packet(fd, buffer_slice(&packet), fd_count ? descriptors->items + fds_sent : NULL, fd_count,
                        deadline_ms));
        fds_sent += fd_count;
    }
    return NULL;
}

static struct error *receive_packet(int fd, struct unix_message *packet, int64_t deadline_ms)
{
    for (;;) {
        AUTO_ERROR struct error *error = unix_socket_receive(fd, packet);
        if (!error)
            return packet->len > 0 ? NULL : error_new(EPIPE, "the other proxy has gone");
        /* A reset is reported once, ahead of the packets that were sent before it. */
        if (error->code != EAGAIN && error->code != ECONNRESET)
            return TAKE_PTR(error);
        if (error->code == EAGAIN)
            TRY(await(fd, POLLIN, deadline_ms));
    }
}

/* Growing in place would leave copies of keys behind. */
static void add_secret(struct buffer *content, struct slice piece)
{
    if (content->len + piece.len >= content->capacity) {
        struct buffer larger = {0};
        buffer_reserve(&larger, 2 * (content->len + piece.len));
        buffer_add(&larger, buffer_slice(content));
        buffer_wipe(content);
        *content = larger;
    }
    buffer_add(content, piece);
}

static void *allocate(void *context UNUSED, size_t size)
{
    return xmalloc(size);
}

static void wipe_and_free(void *context UNUSED, void *pointer)
{
    explicit_bzero(pointer, malloc_usable_size(pointer));
    free(pointer);
}

static ProtobufCAllocator wiping_allocator = {.alloc = allocate, .free = wipe_and_free};

struct error *parcel_receive(int fd, enum parcel_kind kind, const ProtobufCMessageDescriptor *type, struct parcel *ret)
{
    int64_t deadline_ms = clock_monotonic_ms() + PARCEL_TIMEOUT_MS;
    AUTO_SECRET_BUFFER struct buffer content = {0};
    AUTO_SECRET_BUFFER struct buffer room = {0};
    int fds[UNIX_SOCKET_MAX_FDS];
    for (uint8_t more = true; more;) {
        size_t capacity = PACKET_HEADER_LEN + PACKET_CONTENT_LEN;
        struct unix_message packet = {
            .data = buffer_reserve(&room, capacity), .capacity = capacity, .fds = fds, .fd_capacity = ARRAY_LEN(fds)};
        TRY(receive_packet(fd, &packet, deadline_ms));
        for (size_t i = 0; i < packet.fd_count; i++)
            VECTOR_PUSH(&ret->descriptors, fds[i]);
        struct slice piece = slice_of(packet.data, packet.len);
        uint8_t got;
        if (!slice_take_u8(&piece, &got) || got != kind || !slice_take_u8(&piece, &more))
            return error_new(EPROTO, "the other proxy sent something other than message %c", kind);
        if (content.len + piece.len > MAX_PARCEL_LEN || (more && clock_monotonic_ms() > deadline_ms))
            return error_new(EMSGSIZE, "message %c is too long", kind);
        add_secret(&content, piece);
    }
    if (type && !(ret->message = protobuf_c_message_unpack(type, &wiping_allocator, content.len, content.data)))
        return error_new(EPROTO, "message %c cannot be decoded", kind);
    return NULL;
}

void parcel_done(struct parcel *parcel)
{
    if (parcel->message)
        protobuf_c_message_free_unpacked(TAKE_PTR(parcel->message), &wiping_allocator);
    VECTOR_FOR_EACH (fd, &parcel->descriptors)
        close_fd(fd);
    VECTOR_DONE(&parcel->descriptors);
}

Handover__Hello parcel_hello(void)
{
    Handover__Hello hello = HANDOVER__HELLO__INIT;
    hello.oldest_version = HANDOVER_OLDEST_VERSION;
    hello.newest_version = HANDOVER_NEWEST_VERSION;
    hello.release = (char *)LATEEN_VERSION;
    return hello;
}

struct error *parcel_check_peer(int fd)
{
    struct unix_peer peer;
    TRY(unix_socket_peer(fd, &peer));
    if (peer.uid != geteuid())
        return error_new(EPERM, "the other end runs as user %u, and this proxy as user %u", peer.uid, geteuid());
    return NULL;
}
