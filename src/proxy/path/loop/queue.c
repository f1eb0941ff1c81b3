#include "proxy/path/loop/queue.h"

#include "proxy/path/loop/socket.h"

enum {
    CHUNK_BYTES = 17 * KIB, /* Holds any part of a TLS record. */
    MAX_CACHED_CHUNKS = 64,
    CHUNKS_PER_WRITE = 32,
};

struct chunk {
    struct chunk *next;
    uint32_t start, end;
    uint8_t bytes[CHUNK_BYTES];
};

void chunk_cache_done(struct chunk_cache *cache)
{
    for (struct chunk *chunk; (chunk = cache->first); free(chunk))
        cache->first = chunk->next;
    cache->count = 0;
}

static void add_chunk(struct queue *queue, struct chunk_cache *cache)
{
    struct chunk *chunk = cache->first;
    if (chunk) {
        cache->first = chunk->next;
        cache->count--;
    } else {
        chunk = xmalloc(sizeof(*chunk));
    }
    chunk->next = NULL;
    chunk->start = chunk->end = 0;
    *(queue->last ? &queue->last->next : &queue->first) = chunk;
    queue->last = chunk;
}

static void drop_front(struct queue *queue, struct chunk_cache *cache, size_t len)
{
    queue->len -= len;
    while (queue->first && len >= queue->first->end - queue->first->start) {
        struct chunk *chunk = queue->first;
        len -= chunk->end - chunk->start;
        queue->first = chunk->next;
        if (cache->count == MAX_CACHED_CHUNKS) {
            free(chunk);
            continue;
        }
        chunk->next = cache->first;
        cache->first = chunk;
        cache->count++;
    }
    if (queue->first)
        queue->first->start += (uint32_t)len;
    else
        queue->last = NULL;
}

void queue_add(struct queue *queue, struct chunk_cache *cache, struct slice bytes)
{
    queue->len += bytes.len;
    while (bytes.len > 0) {
        if (!queue->last || queue->last->end == CHUNK_BYTES)
            add_chunk(queue, cache);
        struct slice piece = slice_take_at_most(&bytes, CHUNK_BYTES - queue->last->end);
        memcpy(queue->last->bytes + queue->last->end, piece.data, piece.len);
        queue->last->end += (uint32_t)piece.len;
    }
}

void queue_add_spans(struct queue *queue, struct chunk_cache *cache, const struct iovec *spans, size_t count,
                     size_t skipped)
{
    for (size_t i = 0; i < count; i++) {
        struct slice bytes = slice_of(spans[i].iov_base, spans[i].iov_len);
        skipped -= slice_take_at_most(&bytes, skipped).len;
        queue_add(queue, cache, bytes);
    }
}

void queue_copy(const struct queue *queue, uint8_t *out)
{
    for (const struct chunk *chunk = queue->first; chunk; chunk = chunk->next)
        out = mempcpy(out, chunk->bytes + chunk->start, chunk->end - chunk->start);
}

size_t queue_write(struct queue *queue, struct chunk_cache *cache, struct watch *socket)
{
    size_t before = queue->len;
    while (queue->len > 0 && socket->writable && socket->error == 0) {
        struct iovec spans[CHUNKS_PER_WRITE];
        size_t count = 0, len = 0;
        for (struct chunk *chunk = queue->first; chunk && count < CHUNKS_PER_WRITE; chunk = chunk->next) {
            spans[count++] = (struct iovec){chunk->bytes + chunk->start, chunk->end - chunk->start};
            len += chunk->end - chunk->start;
        }
        drop_front(queue, cache, socket_write(socket, spans, count, len));
    }
    return before - queue->len;
}

void queue_clear(struct queue *queue, struct chunk_cache *cache)
{
    drop_front(queue, cache, queue->len);
}
