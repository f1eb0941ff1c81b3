/* Bytes that wait for a socket. Zeroed is empty, and an empty queue holds no memory. */
#pragma once

#include "base/slice.h"
#include "proxy/path/loop/reactor.h"

#include <sys/uio.h>

struct chunk;

/* Spare storage for the queues of one thread. Zeroed is empty. */
struct chunk_cache {
    struct chunk *first;
    size_t count;
};

struct queue {
    struct chunk *first, *last;
    size_t len;
};

void chunk_cache_done(struct chunk_cache *cache);

void queue_add(struct queue *queue, struct chunk_cache *cache, struct slice bytes);
/* Appends the spans but for their first `skipped` bytes. */
void queue_add_spans(struct queue *queue, struct chunk_cache *cache, const struct iovec *spans, size_t count,
                     size_t skipped);
/* `out` must have room for all of it. */
void queue_copy(const struct queue *queue, uint8_t *out);
/* Writes what the socket takes, and returns how much that was. */
size_t queue_write(struct queue *queue, struct chunk_cache *cache, struct watch *socket);
void queue_clear(struct queue *queue, struct chunk_cache *cache);
