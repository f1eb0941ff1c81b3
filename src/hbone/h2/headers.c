#include "hbone/h2/headers.h"

enum { HPACK_FIELD_OVERHEAD = 32 }; /* RFC 9113 section 6.5.2. */

static const char *const field_names[H2_FIELD_COUNT] = {
    [H2_FIELD_METHOD] = ":method",          [H2_FIELD_AUTHORITY] = ":authority",
    [H2_FIELD_SCHEME] = ":scheme",          [H2_FIELD_PATH] = ":path",
    [H2_FIELD_STATUS] = ":status",          [H2_FIELD_BAGGAGE] = "baggage",
    [H2_FIELD_FORWARDED] = "forwarded",     [H2_FIELD_FORWARDED_NETWORK] = "x-forwarded-network",
    [H2_FIELD_TRACEPARENT] = "traceparent",
};

/* RFC 7541 sections 5.1 and 5.2, without Huffman coding. */
static void add_string(struct buffer *out, struct slice text)
{
    enum { PREFIX_MAX = 0x7f, MORE = 0x80 };
    buffer_add_byte(out, (uint8_t)min_size(text.len, PREFIX_MAX));
    if (text.len >= PREFIX_MAX) {
        size_t rest = text.len - PREFIX_MAX;
        for (; rest >= MORE; rest >>= 7)
            buffer_add_byte(out, (uint8_t)(rest | MORE));
        buffer_add_byte(out, (uint8_t)rest);
    }
    buffer_add(out, text);
}

void h2_fields_encode(const struct h2_fields *fields, struct buffer *out)
{
    enum { TABLE_SIZE_ZERO = 0x20, LITERAL_WITHOUT_INDEXING = 0x00 };
    /* This satisfies whatever SETTINGS_HEADER_TABLE_SIZE the peer has sent. */
    buffer_add_byte(out, TABLE_SIZE_ZERO);
    for (size_t i = 0; i < H2_FIELD_COUNT; i++) {
        if (fields->values[i].len == 0)
            continue;
        buffer_add_byte(out, LITERAL_WITHOUT_INDEXING);
        add_string(out, slice_of_text(field_names[i]));
        add_string(out, fields->values[i]);
    }
}

void h2_table_encode(nghttp2_hd_inflater *table, struct buffer *out)
{
    enum { STATIC_ENTRIES = 61, LITERAL_WITH_INDEXING = 0x40 };
    for (size_t index = table ? nghttp2_hd_inflate_get_num_table_entries(table) : 0; index > STATIC_ENTRIES; index--) {
        const nghttp2_nv *entry = nghttp2_hd_inflate_get_table_entry(table, index);
        buffer_add_byte(out, LITERAL_WITH_INDEXING);
        add_string(out, slice_of(entry->name, entry->namelen));
        add_string(out, slice_of(entry->value, entry->valuelen));
    }
}

void h2_headers_done(struct h2_headers *headers)
{
    for (size_t i = 0; i < H2_FIELD_COUNT; i++)
        buffer_done(&headers->values[i]);
}

/* RFC 9113 section 8.2. */
static bool field_is_allowed(struct slice name, struct slice value)
{
    static const char *const of_http1[] = {"connection", "keep-alive", "proxy-connection", "transfer-encoding",
                                           "upgrade"};
    for (size_t i = 0; i < ARRAY_LEN(of_http1); i++) {
        if (slice_is(name, of_http1[i]))
            return false;
    }
    return nghttp2_check_header_name(name.data, name.len) && nghttp2_check_header_value(value.data, value.len) &&
           (!slice_is(name, "te") || slice_is(value, "trailers"));
}

struct headers_progress {
    size_t bytes;
    bool past_pseudo;
};

static void keep_field(struct headers_progress *progress, struct h2_headers *headers, const nghttp2_nv *field)
{
    struct slice name = slice_of(field->name, field->namelen), value = slice_of(field->value, field->valuelen);
    enum h2_field known = 0;
    while (known < H2_FIELD_COUNT && !slice_is(name, field_names[known]))
        known++;
    bool pseudo = slice_starts_with(name, ":");
    bool repeated = known < H2_FIELD_COUNT && h2_headers_have(headers, known);
    if (!field_is_allowed(name, value) || (pseudo && (progress->past_pseudo || known == H2_FIELD_COUNT || repeated)))
        headers->malformed = true;
    progress->past_pseudo |= !pseudo;
    progress->bytes += name.len + value.len + HPACK_FIELD_OVERHEAD;
    if (known == H2_FIELD_COUNT)
        return;
    if (repeated)
        buffer_add_byte(&headers->values[known], ',');
    buffer_add(&headers->values[known], value);
    headers->present |= 1U << known;
}

enum h2_code h2_headers_decode(nghttp2_hd_inflater **table, struct slice block, struct h2_headers *ret)
{
    for (size_t i = 0; i < H2_FIELD_COUNT; i++)
        buffer_truncate(&ret->values[i], 0);
    ret->present = 0;
    ret->malformed = false;
    if (block.len == 0)
        return H2_NO_ERROR;
    if (!*table && nghttp2_hd_inflate_new(table) != 0)
        return H2_INTERNAL_ERROR;

    struct headers_progress progress = {0};
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(*table, &field, &flags, block.data, block.len, 1);
        if (used < 0 || !slice_skip(&block, (size_t)used))
            return H2_COMPRESSION_ERROR;
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            keep_field(&progress, ret, &field);
        if (progress.bytes > H2_MAX_HEADER_BYTES)
            return H2_ENHANCE_YOUR_CALM;
    }
    nghttp2_hd_inflate_end_headers(*table);
    /* A new decoder forgets a smaller table size, and so may keep more entries than the peer. They are the oldest,
     * so every index still means the same. */
    if (nghttp2_hd_inflate_get_dynamic_table_size(*table) == 0)
        nghttp2_hd_inflate_del(TAKE_PTR(*table));
    return H2_NO_ERROR;
}

/* RFC 9113 sections 8.3.1 and 8.5. */
bool h2_headers_are_request(const struct h2_headers *headers)
{
    if (headers->malformed || !h2_headers_have(headers, H2_FIELD_METHOD) || h2_headers_have(headers, H2_FIELD_STATUS))
        return false;
    return !slice_is(h2_header(headers, H2_FIELD_METHOD), "CONNECT") ||
           !(h2_headers_have(headers, H2_FIELD_SCHEME) || h2_headers_have(headers, H2_FIELD_PATH));
}

unsigned h2_headers_status(const struct h2_headers *headers)
{
    const uint32_t of_requests =
        1U << H2_FIELD_METHOD | 1U << H2_FIELD_AUTHORITY | 1U << H2_FIELD_SCHEME | 1U << H2_FIELD_PATH;
    struct slice text = h2_header(headers, H2_FIELD_STATUS);
    uint64_t status;
    if (headers->malformed || (headers->present & of_requests) || text.len != 3 ||
        !slice_parse_uint(text, 599, &status))
        return 0;
    return status >= 100 ? (unsigned)status : 0;
}
