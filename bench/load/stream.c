/* Requests and replies over plain TCP, cheap enough not to drown what is being measured.
 *
 * `serve` echoes. `ask` opens its connections, warms them up, prints "ready" and waits for a line on stdin, so that
 * the caller can read its meters. It then keeps one request in flight on each connection, and prints JSON.
 *
 * `stream` sends numbered bytes on each connection at a steady pace, while short connections come and go. It prints
 * "ready" once all have answered, and JSON once stdin ends. It fails at the first reset, refusal or wrong byte.
 * At each line on stdin it prints the longest waits so far, and forgets them. */
#include "base/address.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/vector.h"

#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_CONNECTIONS = 10000,
    MAX_REQUEST_SIZE = 16 * KIB, /* A socket takes this much at once, so a blocking write cannot deadlock. */
    MAX_RUN_MS = HOURS(24),
    WARM_UP_MS = 100,
    STALL_MS = SECONDS(10),
    EVENT_BATCH = 128,
    STREAM_PIECE_SIZE = 1000,
    STREAM_STALL_MS = SECONDS(30),
    MAX_VISITORS = 256, /* Short connections that are open at once. */
    VISITS_PER_ROUND = 20,
};

static const char usage[] = "usage: lateen-load serve IP:PORT | ask IP:PORT CONNECTIONS BYTES MILLISECONDS"
                            " | stream IP:PORT CONNECTIONS INTERVAL_MILLISECONDS MOST_MILLISECONDS";

struct connection {
    int fd;
    size_t awaited; /* Bytes of the reply. */
    int64_t asked_ns;
};

struct client {
    int epoll_fd;
    size_t request_size;
    size_t connection_count;
    struct connection connections[MAX_CONNECTIONS];
};

struct durations VECTOR_BODY(int64_t);

static uint8_t payload[MAX_REQUEST_SIZE];

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static void enable(int fd, int level, int option)
{
    must(setsockopt(fd, level, option, &(int){1}, sizeof(int)), "set a socket option");
}

static void watch(int epoll_fd, int fd, epoll_data_t data)
{
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    must(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, data}), "watch a socket");
}

/* One for each event would make the tenth in the queue wait for ten turns of every busy connection. */
static void accept_all(int epoll_fd, int listener)
{
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0;)
        watch(epoll_fd, fd, (epoll_data_t){.fd = fd});
    if (errno != EAGAIN)
        err(1, "accept");
}

static _Noreturn void serve(const union socket_address *address, socklen_t address_len)
{
    int epoll_fd = must(epoll_create1(0), "epoll");
    int listener = must(socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    enable(listener, SOL_SOCKET, SO_REUSEADDR);
    must(bind(listener, &address->any, address_len), "bind");
    must(listen(listener, MAX_CONNECTIONS), "listen");
    watch(epoll_fd, listener, (epoll_data_t){.fd = listener});
    for (;;) {
        struct epoll_event events[EVENT_BATCH];
        int count = must(epoll_wait(epoll_fd, events, EVENT_BATCH, -1), "wait");
        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;
            if (fd == listener) {
                accept_all(epoll_fd, listener);
                continue;
            }
            ssize_t len = recv(fd, payload, sizeof(payload), 0);
            if (len <= 0 || send(fd, payload, (size_t)len, MSG_NOSIGNAL) != len)
                close(fd);
        }
    }
}

static void send_request(struct connection *connection, size_t size)
{
    connection->awaited = size;
    connection->asked_ns = now_ns();
    if (send(connection->fd, payload, size, MSG_NOSIGNAL) != (ssize_t)size)
        err(1, "send a request");
}

/* Returns true once the reply is whole. */
static bool read_reply(struct connection *connection)
{
    size_t len = (size_t)must((int)recv(connection->fd, payload, connection->awaited, 0), "read a reply");
    if (len == 0)
        errx(1, "the server closed a connection");
    connection->awaited -= len;
    return connection->awaited == 0;
}

/* Leaves no request in flight, so that all the work that it caused is counted. */
static void run(struct client *client, int64_t duration_ms, struct durations *round_trips)
{
    int64_t deadline_ns = now_ns() + duration_ms * 1000000;
    for (size_t i = 0; i < client->connection_count; i++)
        send_request(&client->connections[i], client->request_size);
    for (size_t in_flight = client->connection_count; in_flight > 0;) {
        struct epoll_event events[EVENT_BATCH];
        int count = must(epoll_wait(client->epoll_fd, events, EVENT_BATCH, STALL_MS), "wait");
        if (count == 0)
            errx(1, "no reply for %d ms", STALL_MS);
        for (int i = 0; i < count; i++) {
            struct connection *connection = events[i].data.ptr;
            if (!read_reply(connection))
                continue;
            int64_t answered_ns = now_ns();
            VECTOR_PUSH(round_trips, answered_ns - connection->asked_ns);
            if (answered_ns < deadline_ns)
                send_request(connection, client->request_size);
            else
                in_flight--;
        }
    }
}

static int compare_durations(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static double percentile_us(const struct durations *sorted, size_t percent)
{
    size_t rank = (sorted->len - 1) * percent / 100;
    return (double)sorted->items[rank] / 1e3;
}

static void ask(struct client *client, const union socket_address *address, socklen_t address_len, int64_t duration_ms)
{
    client->epoll_fd = must(epoll_create1(0), "epoll");
    for (size_t i = 0; i < client->connection_count; i++) {
        struct connection *connection = &client->connections[i];
        connection->fd = must(socket(address->any.sa_family, SOCK_STREAM, 0), "socket");
        must(connect(connection->fd, &address->any, address_len), "connect");
        watch(client->epoll_fd, connection->fd, (epoll_data_t){.ptr = connection});
    }
    struct durations round_trips = {0};
    run(client, WARM_UP_MS, &round_trips);
    round_trips.len = 0;
    puts("ready");
    fflush(stdout);
    getchar();

    int64_t start_ns = now_ns();
    run(client, duration_ms, &round_trips);
    double seconds = (double)(now_ns() - start_ns) / 1e9;
    VECTOR_SORT(&round_trips, compare_durations);
    printf("{\"requests\": %zu, \"seconds\": %.6f, \"median_us\": %.3f, \"p99_us\": %.3f}\n", round_trips.len, seconds,
           percentile_us(&round_trips, 50), percentile_us(&round_trips, 99));
    VECTOR_DONE(&round_trips);
}

struct stream {
    int fd; /* 0 while the slot is free. */
    uint32_t number;
    uint64_t sent, received;
    int64_t waiting_since_ns; /* For an echo, or for the end. 0 if nothing is due. */
    bool is_visitor;
    bool ended;
};

struct streamer {
    const union socket_address *address;
    socklen_t address_len;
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
    stream->fd = must(socket(streamer->address->any.sa_family, SOCK_STREAM, 0), "socket");
    must(connect(stream->fd, &streamer->address->any, streamer->address_len), "connect");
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
        if (stream->waiting_since_ns != 0 && start_ns - stream->waiting_since_ns > (int64_t)STREAM_STALL_MS * 1000000)
            errx(1, "connection %u has stalled", stream->number);
        stream_send(stream);
        struct stream *visitor = &streamer->streams[count + streamer->opened % MAX_VISITORS];
        if (i * VISITS_PER_ROUND % count < VISITS_PER_ROUND && visitor->fd == 0)
            stream_open(streamer, visitor, true);
        int64_t next_ns = start_ns + interval_ms * 1000000 * (int64_t)(i + 1) / (int64_t)count;
        do
            streamer_poll(streamer, now_ns() < next_ns);
        while (now_ns() < next_ns);
    }
}

static void stream_until_told(struct streamer *streamer, int64_t interval_ms, int64_t most_ms)
{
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
    for (int64_t deadline_ns = now_ns() + most_ms * 1000000; !streamer->told_to_stop && now_ns() < deadline_ns;)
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

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    must(getrlimit(RLIMIT_NOFILE, &limit), "read the limit on open files");
    limit.rlim_cur = limit.rlim_max;
    must(setrlimit(RLIMIT_NOFILE, &limit), "raise the limit on open files");
}

static uint64_t parse_count(const char *text, uint64_t max)
{
    uint64_t value;
    if (!slice_parse_uint(slice_of_text(text), max, &value) || value == 0)
        errx(2, "%s is not a number from 1 to %llu", text, (unsigned long long)max);
    return value;
}

int main(int argc, char **argv)
{
    struct ip_port target;
    if (argc < 3 || !ip_port_parse(slice_of_text(argv[2]), &target))
        errx(2, "%s", usage);
    union socket_address address;
    socklen_t address_len = ip_port_to_socket(&target, &address);
    raise_descriptor_limit();
    if (argc == 6 && strcmp(argv[1], "stream") == 0) {
        AUTO_FREE struct streamer *streamer = NEW(struct streamer);
        streamer->address = &address;
        streamer->address_len = address_len;
        streamer->lasting_count = parse_count(argv[3], MAX_CONNECTIONS);
        stream_until_told(streamer, (int64_t)parse_count(argv[4], STALL_MS), (int64_t)parse_count(argv[5], MAX_RUN_MS));
        return 0;
    }
    if (argc == 3 && strcmp(argv[1], "serve") == 0)
        serve(&address, address_len);
    if (argc != 6 || strcmp(argv[1], "ask") != 0)
        errx(2, "%s", usage);
    struct client client = {
        .connection_count = parse_count(argv[3], MAX_CONNECTIONS),
        .request_size = parse_count(argv[4], MAX_REQUEST_SIZE),
    };
    ask(&client, &address, address_len, (int64_t)parse_count(argv[5], MAX_RUN_MS));
    return 0;
}
