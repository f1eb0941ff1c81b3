/* Loads over plain TCP, cheap enough not to drown what is being measured. Each ends the program at a failure. */
#pragma once

#include "base/address.h"
#include "base/clock.h"

#include <sys/epoll.h>

enum {
    MAX_CONNECTIONS = 10000,
    MAX_REQUEST_SIZE = 16 * KIB, /* A socket takes this much at once, so a blocking write cannot deadlock. */
    EVENT_BATCH = 128,
    NS_PER_MS = 1000000,
};

struct target {
    union socket_address address;
    socklen_t address_len;
};

/* Echoes. */
_Noreturn void load_serve(const struct target *own);
/* Opens its connections, warms them up, prints "ready" and waits for a line on stdin, so that the caller can read its
 * meters. It then keeps one request in flight on each connection, and prints JSON. */
void load_ask(const struct target *server, size_t connection_count, size_t request_size, int64_t duration_ms);
/* Sends numbered bytes on each connection at a steady pace, while short connections come and go. It prints "ready" once
 * all have answered, and JSON once stdin ends. It fails at the first reset, refusal or wrong byte. At each line on
 * stdin it prints the longest waits so far, and forgets them. */
void load_stream(const struct target *server, size_t connection_count, int64_t interval_ms, int64_t most_ms);

/* What those share. */
int64_t now_ns(void);
int dial(const struct target *server);
void enable(int fd, int level, int option);
void watch(int epoll_fd, int fd, epoll_data_t data);
