#include "base/base64.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct buffer *out, struct slice bytes)
{
    while (bytes.len > 0) {
        size_t len = min_size(bytes.len, 3);
        uint64_t group = 0;
        slice_take_be(&bytes, len, &group);
        group <<= 8 * (3 - len);
        for (size_t i = 0; i < 4; i++)
            buffer_add_byte(out, i <= len ? (uint8_t)alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
}

bool base64_decode(struct slice text, struct buffer *out)
{
    uint64_t group = 0;
    size_t count = 0, padding = 0;
    for (uint8_t symbol; slice_take_u8(&text, &symbol);) {
        if (symbol == '\r' || symbol == '\n')
            continue;
        const char *found = memchr(alphabet, symbol, sizeof(alphabet) - 1);
        if (symbol == '=' && count >= 2)
            padding++;
        else if (!found || padding > 0)
            return false;
        group = group << 6 | (found ? (uint64_t)(found - alphabet) : 0);
        if (++count == 4) {
            buffer_add_be(out, 3 - padding, group >> 8 * padding);
            group = count = 0;
        }
    }
    return count == 0;
}
