/* Plaintext on its way into TLS records.
 *
 * It is stored with a gap wherever a record's header and tag will go. Sockets are read straight into it, it is sealed
 * where it lies, and the result leaves in one write. */
#pragma once

#include "hbone/tls/aead.h"

#include <sys/uio.h>

enum {
    RECORD_HEADER_LEN = 5,
    RECORD_OVERHEAD = RECORD_HEADER_LEN + 1 + AEAD_TAG_LEN, /* The one byte is the content type. */
    RECORD_MAX_PLAINTEXT = 16384,
    RECORD_MAX_WIRE_LEN = RECORD_HEADER_LEN + RECORD_MAX_PLAINTEXT + 256, /* RFC 8446 section 5.2. */

    /* One less than a record may hold, so that with the content type it is a whole number of AES blocks. */
    BATCH_RECORD_FILL = RECORD_MAX_PLAINTEXT - 1,
    BATCH_RECORDS = 17, /* 256 KiB and its framing. */
    BATCH_CAPACITY = BATCH_RECORDS * BATCH_RECORD_FILL,
    BATCH_MARGIN = 32, /* For a KeyUpdate before the data, and an alert after it. */
};

struct batch {
    size_t len; /* Of the plaintext. Whoever fills spans adds to it. */
    uint8_t wire[2 * BATCH_MARGIN + BATCH_RECORDS * (BATCH_RECORD_FILL + RECORD_OVERHEAD)];
};

static inline size_t batch_room(const struct batch *batch)
{
    return BATCH_CAPACITY - batch->len;
}

/* Where that record's header goes. */
static inline uint8_t *batch_record(struct batch *batch, size_t index)
{
    return batch->wire + BATCH_MARGIN + index * (BATCH_RECORD_FILL + RECORD_OVERHEAD);
}

/* The storage for the plaintext at `offset`: `len` bytes of it, or as many as precede the next gap. */
static inline struct iovec batch_span(struct batch *batch, size_t offset, size_t len)
{
    size_t within = offset % BATCH_RECORD_FILL;
    return (struct iovec){batch_record(batch, offset / BATCH_RECORD_FILL) + RECORD_HEADER_LEN + within,
                          min_size(len, BATCH_RECORD_FILL - within)};
}

/* Appends as much as fits, and consumes it from `bytes`. */
static inline void batch_add(struct batch *batch, struct slice *bytes)
{
    while (bytes->len > 0 && batch_room(batch) > 0) {
        struct iovec span = batch_span(batch, batch->len, bytes->len);
        memcpy(span.iov_base, bytes->data, span.iov_len);
        slice_skip(bytes, span.iov_len);
        batch->len += span.iov_len;
    }
}
