/* Header blocks: the few fields that HBONE uses. */
#pragma once

#include "hbone/h2/frame.h"

#include <nghttp2/nghttp2.h>

/* Of one block, both on the wire and decoded. HBONE requests take about 400 bytes. */
enum { H2_MAX_HEADER_BYTES = 64 * KIB };

enum h2_field {
    H2_FIELD_METHOD,
    H2_FIELD_AUTHORITY,
    H2_FIELD_SCHEME,
    H2_FIELD_PATH,
    H2_FIELD_STATUS,
    H2_FIELD_BAGGAGE,
    H2_FIELD_FORWARDED,
    H2_FIELD_FORWARDED_NETWORK,
    H2_FIELD_TRACEPARENT,
    H2_FIELD_COUNT,
};

/* What to send. Empty values are left out. */
struct h2_fields {
    struct slice values[H2_FIELD_COUNT];
};

/* Never uses HPACK's dynamic table, so there is no encoder state on either side. */
void h2_fields_encode(const struct h2_fields *fields, struct buffer *out);

/* What was received. Zeroed is empty, and one can serve for many blocks. */
struct h2_headers {
    struct buffer values[H2_FIELD_COUNT]; /* Repeated fields are joined with commas. */
    uint32_t present;                     /* A bit for each field. */
    bool malformed;                       /* RFC 9113 section 8.1.1: that ends the stream, not the connection. */
};

void h2_headers_done(struct h2_headers *headers);

static inline bool h2_headers_have(const struct h2_headers *headers, enum h2_field field)
{
    return headers->present & 1U << field;
}

static inline struct slice h2_header(const struct h2_headers *headers, enum h2_field field)
{
    return buffer_slice(&headers->values[field]);
}

/* Decodes a whole block; anything but H2_NO_ERROR ends the connection. *table is NULL while the peer's dynamic table is
 * empty, and is otherwise the caller's to free with nghttp2_hd_inflate_del. */
enum h2_code h2_headers_decode(nghttp2_hd_inflater **table, struct slice block, struct h2_headers *ret);

/* Appends a block whose decoding rebuilds the table, which may be NULL. */
void h2_table_encode(nghttp2_hd_inflater *table, struct buffer *out);

bool h2_headers_are_request(const struct h2_headers *headers);
/* The status, or 0 if this is no valid response. */
unsigned h2_headers_status(const struct h2_headers *headers);
