/* What an API server sends while it forwards a pod's port. */
#include "fuzz.h"
#include "kube/api/forward/conversation.h"

void fuzz(struct slice input)
{
    /* The key of RFC 6455 section 1.3. */
    struct conversation conversation = {"dGhlIHNhbXBsZSBub25jZQ==", .request = SLICE_LITERAL("GET / HTTP/1.0\r\n\r\n")};
    uint8_t piece_len = 0;
    slice_take_u8(&input, &piece_len);
    AUTO_BUFFER struct buffer out = {0};
    AUTO_ERROR struct error *error = NULL;
    for (bool at_end = false; !error && !conversation.is_over;) {
        CHECK(!at_end); /* The end of the input always ends the conversation. */
        at_end = input.len == 0;
        error = conversation_take(&conversation, slice_take_at_most(&input, piece_len + 1U), &out);
    }
    if (!error)
        CHECK(conversation.response.status >= 100 && out.len > conversation.request.len);
    conversation_done(&conversation);
}
