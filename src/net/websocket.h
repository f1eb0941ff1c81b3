/* A WebSocket client's frames and keys (RFC 6455), with no extensions. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { WEBSOCKET_MAX_FRAME_BYTES = 16 * MIB };
enum websocket_opcode {
    WEBSOCKET_CONTINUATION = 0,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
};

struct websocket_frame {
    bool is_whole; /* Otherwise more bytes are needed, and none was consumed. */
    uint8_t opcode;
    struct slice payload;
};

struct error *websocket_take_frame(struct slice *in, struct websocket_frame *ret) MUST_USE;
void websocket_add_frame(struct buffer *out, enum websocket_opcode opcode, struct slice payload);
/* Appends the Sec-WebSocket-Accept that answers a Sec-WebSocket-Key. */
void websocket_add_acceptance(struct buffer *out, const char *key);
