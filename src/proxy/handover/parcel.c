#include "proxy/handover/parcel.h"

#include "base/clock.h"
#include "base/fd.h"
#include "net/kernel/unix_socket.h"

#include <poll.h>
#include <sys/mman.h>

enum {
    /* A packet begins with the kind, and whether more packets follow. */
    PACKET_HEADER_LEN = 2,
    PACKET_CONTENT_LEN = 64 * KIB,
    PACKET_LEN = PACKET_HEADER_LEN + PACKET_CONTENT_LEN,
};

/* A packed message. It has a mapping of its own, which grows without being copied, and so leaves no keys behind. */
struct packed {
    uint8_t *data;
    size_t len, capacity;
};

static struct error *packed_reserve(struct packed *packed, size_t more)
{
    if (packed->data && more <= packed->capacity - packed->len)
        return NULL;
    size_t capacity = max_size(packed->len + more, 2 * packed->capacity + PACKET_CONTENT_LEN);
    void *data = packed->data ? mremap(packed->data, packed->capacity, capacity, MREMAP_MAYMOVE)
                              : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return error_from_errno(errno, "make room for %zu bytes", capacity);
    packed->data = data;
    packed->capacity = capacity;
    return NULL;
}

static struct error *packed_add(struct packed *packed, struct slice piece)
{
    struct error *error = packed_reserve(packed, piece.len);
    if (error || !packed->data)
        return error;
    memcpy(packed->data + packed->len, piece.data, piece.len);
    packed->len += piece.len;
    return NULL;
}

static void packed_wipe(struct packed *packed)
{
    if (!packed->data)
        return;
    explicit_bzero(packed->data, packed->len);
    munmap(packed->data, packed->capacity);
}

#define AUTO_PACKED __attribute__((cleanup(packed_wipe)))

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

static struct error *pack(const ProtobufCMessage *message, struct packed *ret)
{
    size_t len = protobuf_c_message_get_packed_size(message);
    if (len > PARCEL_MAX_LEN)
        return error_new(EMSGSIZE, "there is more than %zu MiB to hand over", PARCEL_MAX_LEN / MIB);
    TRY(packed_reserve(ret, len));
    ret->len = protobuf_c_message_pack(message, ret->data);
    return NULL;
}

struct error *parcel_send(int fd, enum parcel_kind kind, const ProtobufCMessage *message,
                          const struct descriptors *descriptors)
{
    int64_t deadline_ms = clock_monotonic_ms() + PARCEL_TIMEOUT_MS;
    AUTO_PACKED struct packed content = {0};
    AUTO_SECRET_BUFFER struct buffer packet = {0};
    if (message)
        TRY(pack(message, &content));
    buffer_reserve(&packet, PACKET_HEADER_LEN + min_size(content.len, PACKET_CONTENT_LEN));

    struct slice rest = slice_of(content.data, content.len);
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

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, size, 1);
}

static void leave_to_arena(void *arena UNUSED, void *pointer UNUSED)
{
}

static struct error *receive_content(int fd, enum parcel_kind kind, struct packed *content,
                                     struct descriptors *descriptors)
{
    int64_t deadline_ms = clock_monotonic_ms() + PARCEL_TIMEOUT_MS;
    bool is_long = kind == PARCEL_OFFER || kind == PARCEL_STATE || kind == PARCEL_COUNTERS;
    AUTO_SECRET_BUFFER struct buffer room = {0};
    int fds[UNIX_SOCKET_MAX_FDS];
    for (uint8_t more = true; more;) {
        struct unix_message packet = {.data = buffer_reserve(&room, PACKET_LEN),
                                      .capacity = PACKET_LEN,
                                      .fds = fds,
                                      .fd_capacity = ARRAY_LEN(fds)};
        TRY(receive_packet(fd, &packet, deadline_ms));
        for (size_t i = 0; i < packet.fd_count; i++)
            VECTOR_PUSH(descriptors, fds[i]);
        struct slice piece = slice_of(packet.data, packet.len);
        uint8_t got;
        if (!slice_take_u8(&piece, &got) || got != kind || !slice_take_u8(&piece, &more))
            return error_new(EPROTO, "the other proxy sent something other than message %c", kind);
        if (content->len + piece.len > PARCEL_MAX_LEN || (more && (!is_long || clock_monotonic_ms() > deadline_ms)))
            return error_new(EMSGSIZE, "message %c is too long", kind);
        if (piece.len == 0)
            continue;
        TRY(packed_add(content, piece));
    }
    return NULL;
}

struct error *parcel_receive(int fd, enum parcel_kind kind, const ProtobufCMessageDescriptor *type, struct parcel *ret)
{
    AUTO_PACKED struct packed content = {0};
    TRY(receive_content(fd, kind, &content, &ret->descriptors));
    ProtobufCAllocator allocator = {.alloc = allocate, .free = leave_to_arena, .allocator_data = &ret->arena};
    if (type && !(ret->message = protobuf_c_message_unpack(type, &allocator, content.len, content.data)))
        return error_new(EPROTO, "message %c cannot be decoded", kind);
    return NULL;
}

void parcel_await(int fd, int limit_ms)
{
    error_free(await(fd, POLLIN, clock_monotonic_ms() + limit_ms));
}

bool parcel_rule_out(int fd, enum parcel_kind kind)
{
    if (shutdown(fd, SHUT_RD) != 0)
        return false;
    for (;;) {
        uint8_t got;
        ssize_t len = recv(fd, &got, sizeof(got), 0); /* The rest of the packet is discarded. */
        if (len == 0)
            return true;
        if (len > 0 ? got == kind : errno != ECONNRESET && errno != EINTR)
            return false;
    }
}

void parcel_done(struct parcel *parcel)
{
    parcel->message = NULL;
    arena_wipe(&parcel->arena);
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
