#include "net/websocket.h"

#include "base/base64.h"
#include "base/random.h"

#include <openssl/evp.h>

enum { FINAL = 0x80, RESERVED = 0x70, OPCODE = 0x0f, MASKED = 0x80, LENGTH_IN_TWO = 126, LENGTH_IN_EIGHT = 127 };

/* Section 5.2. */
struct error *websocket_take_frame(struct slice *in, struct websocket_frame *ret)
{
    struct slice rest = *in;
    uint8_t first, second;
    *ret = (struct websocket_frame){0};
    if (!slice_take_u8(&rest, &first) || !slice_take_u8(&rest, &second))
        return NULL;
    if ((first & RESERVED) || (second & MASKED))
        return error_new(EBADMSG, "a WebSocket frame is masked, or uses an extension");
    uint64_t len = second;
    if (second >= LENGTH_IN_TWO && !slice_take_be(&rest, second == LENGTH_IN_TWO ? 2 : 8, &len))
        return NULL;
    if (len > WEBSOCKET_MAX_FRAME_BYTES)
        return error_new(EMSGSIZE, "a WebSocket frame is larger than %zu MiB", WEBSOCKET_MAX_FRAME_BYTES / MIB);
    ret->opcode = first & OPCODE;
    ret->is_whole = slice_take(&rest, len, &ret->payload);
    if (ret->is_whole)
        *in = rest;
    return NULL;
}

static void add_masked_length(struct buffer *out, size_t len)
{
    if (len < LENGTH_IN_TWO) {
        buffer_add_byte(out, MASKED | len);
    } else if (len <= UINT16_MAX) {
        buffer_add_byte(out, MASKED | LENGTH_IN_TWO);
        buffer_add_be(out, 2, len);
    } else {
        buffer_add_byte(out, MASKED | LENGTH_IN_EIGHT);
        buffer_add_be(out, 8, len);
    }
}

void websocket_add_frame(struct buffer *out, enum websocket_opcode opcode, struct slice payload)
{
    buffer_add_byte(out, FINAL | opcode);
    add_masked_length(out, payload.len);
    uint8_t mask[4];
    random_secret(mask, sizeof(mask));
    buffer_add(out, slice_of(mask, sizeof(mask)));
    for (size_t i = 0; i < payload.len; i++)
        buffer_add_byte(out, payload.data[i] ^ mask[i % sizeof(mask)]);
}

/* Section 4.1. */
void websocket_add_acceptance(struct buffer *out, const char *key)
{
    AUTO_FREE char *text = xasprintf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned len = 0;
    EVP_Digest(text, strlen(text), digest, &len, EVP_sha1(), NULL);
    base64_encode(out, slice_of(digest, len));
}
