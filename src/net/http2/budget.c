#include "net/http2/budget.h"

#include <nghttp2/nghttp2.h>

enum {
    MAX_FRAMES = 2000,
    /* These answer our data, perhaps in many small steps. */
    FREE_WINDOW_UPDATES = 10000,
    PERIOD_MS = 10000,
};

struct http2_budget http2_budget_new(void)
{
    return (struct http2_budget){.to_skip = NGHTTP2_CLIENT_MAGIC_LEN};
}

void http2_budget_charge(struct http2_budget *budget, struct slice bytes, int64_t now_ms)
{
    if (now_ms - budget->since_ms >= PERIOD_MS) {
        budget->since_ms = now_ms;
        budget->spent = budget->window_updates = 0;
    }
    for (;;) {
        budget->to_skip -= slice_take_at_most(&bytes, budget->to_skip).len;
        if (bytes.len == 0)
            return;
        struct slice piece = slice_take_at_most(&bytes, sizeof(budget->header) - budget->gathered);
        memcpy(budget->header + budget->gathered, piece.data, piece.len);
        budget->gathered += piece.len;
        if (budget->gathered < sizeof(budget->header))
            return;
        struct slice header = slice_of(budget->header, sizeof(budget->header));
        uint32_t len = 0;
        uint8_t type = 0;
        slice_take_be24(&header, &len);
        slice_take_u8(&header, &type);
        budget->gathered = 0;
        budget->to_skip = len;
        if (type != NGHTTP2_WINDOW_UPDATE || ++budget->window_updates > FREE_WINDOW_UPDATES)
            budget->spent++;
    }
}

/* The frame itself, and one more for the call that it belongs to. */
void http2_budget_note_data_received(struct http2_budget *budget)
{
    budget->spent -= (uint32_t)min_size(budget->spent, 2);
}

/* gRPC clients answer data with a ping, to measure the link. */
void http2_budget_note_data_sent(struct http2_budget *budget)
{
    if (budget->spent > 0)
        budget->spent--;
    budget->window_updates = 0;
}

bool http2_budget_is_spent(const struct http2_budget *budget)
{
    return budget->spent > MAX_FRAMES;
}
