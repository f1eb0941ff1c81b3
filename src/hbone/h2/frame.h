/* The numbers and the frame header of HTTP/2 (RFC 9113). */
#pragma once

#include "base/buffer.h"

#define H2_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

enum {
    H2_FRAME_HEADER_LEN = 9,
    H2_DEFAULT_WINDOW = 65535,
    H2_MAX_WINDOW = INT32_MAX,
    H2_DEFAULT_FRAME_SIZE = 16384,
    H2_MAX_FRAME_SIZE = (1 << 24) - 1,
    H2_MAX_STREAM_ID = INT32_MAX,
    H2_PING_LEN = 8,
    H2_PRIORITY_LEN = 5,
    H2_SETTING_LEN = 6,
};

enum h2_frame_type {
    H2_DATA,
    H2_HEADERS,
    H2_PRIORITY,
    H2_RST_STREAM,
    H2_SETTINGS,
    H2_PUSH_PROMISE,
    H2_PING,
    H2_GOAWAY,
    H2_WINDOW_UPDATE,
    H2_CONTINUATION,
};

enum h2_flag {
    H2_FLAG_END_STREAM = 0x1,
    H2_FLAG_ACK = 0x1,
    H2_FLAG_END_HEADERS = 0x4,
    H2_FLAG_PADDED = 0x8,
    H2_FLAG_PRIORITY = 0x20,
};

enum h2_setting {
    H2_SETTING_ENABLE_PUSH = 2,
    H2_SETTING_MAX_CONCURRENT_STREAMS,
    H2_SETTING_INITIAL_WINDOW_SIZE,
    H2_SETTING_MAX_FRAME_SIZE,
    H2_SETTING_MAX_HEADER_LIST_SIZE,
};

enum h2_code {
    H2_NO_ERROR,
    H2_PROTOCOL_ERROR,
    H2_INTERNAL_ERROR,
    H2_FLOW_CONTROL_ERROR,
    H2_STREAM_CLOSED = 5,
    H2_FRAME_SIZE_ERROR,
    H2_REFUSED_STREAM,
    H2_CANCEL,
    H2_COMPRESSION_ERROR,
    H2_CONNECT_ERROR,
    H2_ENHANCE_YOUR_CALM,
};

struct h2_frame {
    uint32_t len;
    uint32_t stream_id;
    uint8_t type;
    uint8_t flags;
};

/* Stream IDs and window increments have a reserved top bit. */
static inline bool h2_take_u31(struct slice *in, uint32_t *ret)
{
    if (!slice_take_be32(in, ret))
        return false;
    *ret &= INT32_MAX;
    return true;
}

static inline bool h2_frame_parse(struct slice header, struct h2_frame *ret)
{
    return slice_take_be24(&header, &ret->len) && slice_take_u8(&header, &ret->type) &&
           slice_take_u8(&header, &ret->flags) && h2_take_u31(&header, &ret->stream_id);
}

static inline void h2_frame_store(uint8_t out[H2_FRAME_HEADER_LEN], struct h2_frame frame)
{
    store_be(out, 3, frame.len);
    out[3] = frame.type;
    out[4] = frame.flags;
    store_be(out + 5, 4, frame.stream_id);
}

static inline void h2_frame_add(struct buffer *out, struct h2_frame frame)
{
    h2_frame_store(buffer_reserve(out, H2_FRAME_HEADER_LEN), frame);
    buffer_commit(out, H2_FRAME_HEADER_LEN);
}
