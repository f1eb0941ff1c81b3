/* The API server's lists and watches. How the bytes are cut makes no difference. */
#include "fuzz.h"

#include "kube/api/splitter.h"

static json_t *split(enum body_shape shape, struct slice body, size_t chunk_len)
{
    json_t *pieces = json_array();
    struct splitter splitter = {.shape = shape};
    for (struct slice chunk = {0}; chunk.len > 0 || (chunk = slice_take_at_most(&body, chunk_len)).len > 0;) {
        struct piece piece = {0};
        if (!succeeds(splitter_take(&splitter, &chunk, &piece))) {
            json_array_append_new(pieces, json_null());
            break;
        }
        if (piece.value)
            json_array_append_new(pieces, piece.value);
    }
    splitter_done(&splitter);
    return pieces;
}

void fuzz(struct slice input)
{
    uint8_t choice = 0;
    slice_take_u8(&input, &choice);
    AUTO_JSON json_t *whole = split(choice % 3, input, SIZE_MAX);
    AUTO_JSON json_t *cut = split(choice % 3, input, 1 + choice / 3 % 8);
    CHECK(json_equal(whole, cut));
}
