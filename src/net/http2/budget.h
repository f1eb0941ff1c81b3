/* What a client may send that moves no data. nghttp2 would take most such frames without end, and skips some without a
 * word, so the frames are counted here as they arrive. */
#pragma once

#include "base/slice.h"

enum { HTTP2_FRAME_HEADER_BYTES = 9 };

struct http2_budget {
    size_t to_skip; /* Of the preface, or of a payload. */
    uint8_t header[HTTP2_FRAME_HEADER_BYTES];
    size_t gathered;
    int64_t since_ms;
    uint32_t spent;          /* Frames since then, less the refunds. */
    uint32_t window_updates; /* Since then, or since data was last sent. */
};

struct http2_budget http2_budget_new(void);
/* Takes all that the client sends, in order. */
void http2_budget_charge(struct http2_budget *budget, struct slice bytes, int64_t now_ms);
/* For each DATA frame that reached a stream, and for each that was sent. */
void http2_budget_note_data_received(struct http2_budget *budget);
void http2_budget_note_data_sent(struct http2_budget *budget);
bool http2_budget_is_spent(const struct http2_budget *budget);
