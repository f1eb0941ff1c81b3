#include "bench/load/load.h"

#include "bench/must.h"

#include <stdio.h>
#include <unistd.h>

enum {
    STREAM_PIECE_SIZE = 1000,
    STREAM_STALL_MS = SECONDS(30),
    MAX_VISITORS = 256, /* Short connections that are open at once. */
    VISITS_PER_ROUND = 20,
};

static uint8_t payload[MAX_REQUEST_SIZE];

struct stream {
    int fd; /* 0 while the slot is free. */
    uint32_t number;
    uint64_t sent, received;
    int64_t waiting_since_ns; /* For an echo, or for the end. 0 if nothing is due. */
    bool is_visitor;
    bool ended;
};

struct streamer {
    const struct target *server;
    int epoll_fd;
    size_t lasting_count, open_count, unanswered_count;
    uint32_t opened;
    uint64_t bytes;
    int64_t longest_pause_ns, longest_visit_ns;
    bool told_to_stop;
    struct stream streams[MAX_CONNECTIONS + MAX_VISITORS];
};

/* It depends on both, so a gap, a repeat or another connection's bytes all show. */
static uint8_t numbered_byte(const struct stream *stream, uint64_t offset)
{
    return (uint8_t)((((uint64_t)stream->number << 40) + offset) * 0x9E3779B97F4A7C15 >> 56);
}

static void stream_send(struct stream *stream)
{
    if (stream->sent - stream->received + STREAM_PIECE_SIZE > MAX_REQUEST_SIZE)
        return;
    for (size_t i = 0; i < STREAM_PIECE_SIZE; i++)
        payload[i] = numbered_byte(stream, stream->sent + i);
    if (stream->waiting_since_ns == 0)
        stream->waiting_since_ns = now_ns();
    stream->sent += (size_t)must((int)send(stream->fd, payload, STREAM_PIECE_SIZE, MSG_NOSIGNAL), "send");
}

static void stream_end(struct stream *stream)
{
    must(shutdown(stream->fd, SHUT_WR), "end a connection");
    stream->ended = true;
    if (stream->waiting_since_ns == 0)
        stream->waiting_since_ns = now_ns();
}

static void stream_open(struct streamer *streamer, struct stream *stream, bool is_visitor)
{
    *stream = (struct stream){.number = ++streamer->opened, .waiting_since_ns = now_ns(), .is_visitor = is_visitor};
    stream->fd = dial(streamer->server);
    watch(streamer->epoll_fd, stream->fd, (epoll_data_t){.ptr = stream});
    streamer->open_count++;
    streamer->unanswered_count++;
    stream_send(stream);
    if (is_visitor)
        stream_end(stream);
}

static void stream_receive(struct streamer *streamer, struct stream *stream)
{
    size_t len = (size_t)must((int)recv(stream->fd, payload, sizeof(payload), 0), "receive");
    if (len == 0) {
        if (!stream->ended || stream->received != stream->sent)
            errx(1, "connection %u was cut short", stream->number);
        close(stream->fd);
        *stream = (struct stream){0};
        streamer->open_count--;
        return;
    }
    streamer->unanswered_count -= stream->received == 0;
    for (size_t i = 0; i < len; i++, stream->received++) {
        if (stream->received == stream->sent || payload[i] != numbered_byte(stream, stream->received))
            errx(1, "connection %u has a wrong byte at %llu", stream->number, (unsigned long long)stream->received);
    }
    streamer->bytes += len;
    int64_t now = now_ns(), *longest = stream->is_visitor ? &streamer->longest_visit_ns : &streamer->longest_pause_ns;
    if (now - stream->waiting_since_ns > *longest)
        *longest = now - stream->waiting_since_ns;
    stream->waiting_since_ns = stream->received < stream->sent || stream->ended ? now : 0;
}

static void obey_stdin(struct streamer *streamer)
{
    char line;
    if (read(STDIN_FILENO, &line, 1) != 1) {
        streamer->told_to_stop = true;
        epoll_ctl(streamer->epoll_fd, EPOLL_CTL_DEL, STDIN_FILENO, NULL);
        return;
    }
    printf("{\"longest_pause_ms\": %.3f, \"longest_open_ms\": %.3f}\n", (double)streamer->longest_pause_ns / 1e6,
           (double)streamer->longest_visit_ns / 1e6);
    fflush(stdout);
    streamer->longest_pause_ns = streamer->longest_visit_ns = 0;
}

static void streamer_poll(struct streamer *streamer, int limit_ms)
{
    struct epoll_event events[EVENT_BATCH];
    int count = must(epoll_wait(streamer->epoll_fd, events, EVENT_BATCH, limit_ms), "wait");
    if (count == 0 && limit_ms == STREAM_STALL_MS)
        errx(1, "%zu connections have stalled", streamer->open_count);
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr)
            stream_receive(streamer, events[i].data.ptr);
        else
            obey_stdin(streamer);
    }
}

/* Each lasting connection sends once, in its own part of the interval. */
static void stream_one_round(struct streamer *streamer, int64_t interval_ms)
{
    int64_t start_ns = now_ns();
    size_t count = streamer->lasting_count;
    for (size_t i = 0; i < count; i++) {
        struct stream *stream = &streamer->streams[i];
        if (stream->waiting_since_ns != 0 && start_ns - stream->waiting_since_ns > (int64_t)STREAM_STALL_MS * NS_PER_MS)
            errx(1, "connection %u has stalled", stream->number);
        stream_send(stream);
        struct stream *visitor = &streamer->streams[count + streamer->opened % MAX_VISITORS];
        if (i * VISITS_PER_ROUND % count < VISITS_PER_ROUND && visitor->fd == 0)
            stream_open(streamer, visitor, true);
        int64_t next_ns = start_ns + interval_ms * NS_PER_MS * (int64_t)(i + 1) / (int64_t)count;
        do
            streamer_poll(streamer, now_ns() < next_ns);
        while (now_ns() < next_ns);
    }
}

void load_stream(const struct target *server, size_t connection_count, int64_t interval_ms, int64_t most_ms)
{
    AUTO_FREE struct streamer *streamer = NEW(struct streamer);
    streamer->server = server;
    streamer->lasting_count = connection_count;
    streamer->epoll_fd = must(epoll_create1(0), "epoll");
    for (size_t i = 0; i < streamer->lasting_count; i++) {
        stream_open(streamer, &streamer->streams[i], false);
        while (streamer->unanswered_count > (i + 1 < streamer->lasting_count ? EVENT_BATCH : 0))
            streamer_poll(streamer, STREAM_STALL_MS);
    }
    streamer->longest_pause_ns = 0;
    puts("ready");
    fflush(stdout);

    must(epoll_ctl(streamer->epoll_fd, EPOLL_CTL_ADD, STDIN_FILENO, &(struct epoll_event){.events = EPOLLIN}),
         "watch stdin");
    for (int64_t deadline_ns = now_ns() + most_ms * NS_PER_MS; !streamer->told_to_stop && now_ns() < deadline_ns;)
        stream_one_round(streamer, interval_ms);
    while (streamer->unanswered_count > 0)
        streamer_poll(streamer, STREAM_STALL_MS);
    int64_t pause_ns = streamer->longest_pause_ns, visit_ns = streamer->longest_visit_ns;
    for (size_t i = 0; i < streamer->lasting_count; i++)
        stream_end(&streamer->streams[i]);
    while (streamer->open_count > 0)
        streamer_poll(streamer, STREAM_STALL_MS);
    printf("{\"bytes\": %llu, \"short_connections\": %zu, \"longest_pause_ms\": %.3f, \"longest_open_ms\": %.3f}\n",
           (unsigned long long)streamer->bytes, streamer->opened - streamer->lasting_count, (double)pause_ns / 1e6,
           (double)visit_ns / 1e6);
}
