#include "kube/api/forward/conversation.h"

#include "kube/api/refusal.h"
#include "net/websocket.h"

enum { CHANNEL_DATA, CHANNEL_ERROR };
enum { PORT_LEN = 2, SWITCHING_PROTOCOLS = 101, MAX_REFUSAL_BYTES = 64 * KIB };

void conversation_done(struct conversation *conversation)
{
    buffer_done(&conversation->input);
    buffer_done(&conversation->channels[CHANNEL_DATA]);
    buffer_done(&conversation->channels[CHANNEL_ERROR]);
}

static struct error *take_upgrade(struct conversation *conversation, bool at_end, struct buffer *out)
{
    struct http_response response;
    TRY(http_response_parse(buffer_slice(&conversation->input), &response));
    bool is_refused = response.status != SWITCHING_PROTOCOLS;
    bool is_arriving = is_refused && response.has_length && !response.is_whole && response.body.len < MAX_REFUSAL_BYTES;
    if (response.status == 0 || is_arriving)
        return at_end ? http_response_check_end(&response) : NULL;
    if (is_refused) {
        AUTO_JSON json_t *status = NULL;
        error_free(json_parse(response.body, &status));
        return api_refusal(response.status, status, response.body);
    }
    AUTO_BUFFER struct buffer acceptance = {0}, message = {0};
    websocket_add_acceptance(&acceptance, conversation->key);
    if (response.has_length ||
        !slice_equal(http_response_header(&response, "sec-websocket-accept"), buffer_slice(&acceptance)))
        return error_new(EBADMSG, "the API server did not open a WebSocket");
    conversation->is_upgraded = true;
    buffer_drop_front(&conversation->input, conversation->input.len - response.body.len);
    buffer_add_byte(&message, CHANNEL_DATA);
    buffer_add(&message, conversation->request);
    websocket_add_frame(out, WEBSOCKET_BINARY, buffer_slice(&message));
    return NULL;
}

static struct error *take_message(struct conversation *conversation, struct websocket_frame frame)
{
    if (frame.opcode == WEBSOCKET_BINARY && !slice_take_u8(&frame.payload, &conversation->channel))
        return NULL;
    if (conversation->channel >= ARRAY_LEN(conversation->channels))
        return error_new(EBADMSG, "the forwarded port has no channel %u", conversation->channel);
    struct buffer *channel = &conversation->channels[conversation->channel];
    if (channel->len + frame.payload.len > FORWARD_MAX_ANSWER_BYTES)
        return error_new(EMSGSIZE, "the answer is larger than %zu MiB", FORWARD_MAX_ANSWER_BYTES / MIB);
    buffer_add(channel, frame.payload);
    return NULL;
}

static struct error *take_frames(struct conversation *conversation, bool *at_end, struct buffer *out)
{
    struct slice rest = buffer_slice(&conversation->input);
    for (struct websocket_frame frame; !*at_end;) {
        TRY(websocket_take_frame(&rest, &frame));
        if (!frame.is_whole)
            break;
        if (frame.opcode == WEBSOCKET_BINARY || frame.opcode == WEBSOCKET_CONTINUATION)
            TRY(take_message(conversation, frame));
        else if (frame.opcode == WEBSOCKET_PING)
            websocket_add_frame(out, WEBSOCKET_PONG, frame.payload);
        *at_end = frame.opcode == WEBSOCKET_CLOSE;
    }
    buffer_drop_front(&conversation->input, conversation->input.len - rest.len);
    return NULL;
}

static struct slice content_of(const struct conversation *conversation, size_t channel)
{
    struct slice content = buffer_slice(&conversation->channels[channel]);
    slice_take_at_most(&content, PORT_LEN);
    return content;
}

struct error *conversation_take(struct conversation *conversation, struct slice bytes, struct buffer *out)
{
    bool at_end = bytes.len == 0;
    buffer_add(&conversation->input, bytes);
    if (!conversation->is_upgraded)
        TRY(take_upgrade(conversation, at_end, out));
    if (!conversation->is_upgraded)
        return NULL;
    TRY(take_frames(conversation, &at_end, out));
    TRY(http_response_parse(content_of(conversation, CHANNEL_DATA), &conversation->response));
    struct slice complaint = content_of(conversation, CHANNEL_ERROR);
    if (!conversation->response.is_whole && complaint.len > 0) {
        complaint = slice_take_at_most(&complaint, KIB);
        return error_new(EIO, "%.*s", SLICE_ARGS(complaint));
    }
    conversation->is_over = conversation->response.is_whole || at_end;
    return at_end ? http_response_check_end(&conversation->response) : NULL;
}
