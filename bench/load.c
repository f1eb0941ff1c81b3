/* Requests and replies over plain TCP, cheap enough not to drown what is being measured.
 *
 * `serve` echoes. `ask` opens its connections, warms them up, prints "ready" and waits for a line on stdin, so that
 * the caller can read its meters. It then keeps one request in flight on each connection, and prints JSON. */
#include "base/address.h"
#include "base/clock.h"
#include "base/vector.h"

#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_CONNECTIONS = 1000,      /* Within the usual limit on descriptors. */
    MAX_REQUEST_SIZE = 16 * KIB, /* A socket takes this much at once, so a blocking write cannot deadlock. */
    MAX_RUN_MS = MINUTES(10),
    WARM_UP_MS = 100,
    STALL_MS = SECONDS(10),
    EVENT_BATCH = 128,
};

static const char usage[] = "usage: lateen-load serve IP:PORT | ask IP:PORT CONNECTIONS BYTES MILLISECONDS";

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

static _Noreturn void serve(const union socket_address *address, socklen_t address_len)
{
    int epoll_fd = must(epoll_create1(0), "epoll");
    int listener = must(socket(address->any.sa_family, SOCK_STREAM, 0), "socket");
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
                fd = must(accept(listener, NULL, NULL), "accept");
                watch(epoll_fd, fd, (epoll_data_t){.fd = fd});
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
