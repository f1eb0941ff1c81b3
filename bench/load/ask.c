#include "bench/load/load.h"

#include "base/vector.h"
#include "bench/must.h"

#include <stdio.h>

enum { WARM_UP_MS = 100, STALL_MS = SECONDS(10) };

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
    int64_t deadline_ns = now_ns() + duration_ms * NS_PER_MS;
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
    if (!sorted->items)
        errx(1, "no round trip was measured");
    size_t rank = (sorted->len - 1) * percent / 100;
    return (double)sorted->items[rank] / 1e3;
}

void load_ask(const struct target *server, size_t connection_count, size_t request_size, int64_t duration_ms)
{
    AUTO_FREE struct client *client = NEW(struct client);
    client->connection_count = connection_count;
    client->request_size = request_size;
    client->epoll_fd = must(epoll_create1(0), "epoll");
    for (size_t i = 0; i < client->connection_count; i++) {
        struct connection *connection = &client->connections[i];
        connection->fd = dial(server);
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
