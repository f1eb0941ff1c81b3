#include "net/grpc/client.h"

#include "base/vector.h"
#include "net/grpc/private.h"

struct grpc_call *grpc_call_start(struct http2_client *client, const struct grpc_request *request,
                                  const struct grpc_handler *handler, void *context)
{
    struct grpc_call *call = grpc_call_new(http2_client_loop(client), request->max_message_bytes);
    grpc_call_attach(call, handler, context);
    grpc_call_set_timeout(call, request->timeout_ms);

    AUTO_VECTOR VECTOR(struct http2_header) headers = {0};
    VECTOR_PUSH(&headers, (struct http2_header){"content-type", "application/grpc"});
    VECTOR_PUSH(&headers, (struct http2_header){"te", "trailers"});
    VECTOR_PUSH(&headers, (struct http2_header){"user-agent", "lateen/" LATEEN_VERSION});
    for (size_t i = 0; i < request->metadata.len; i++)
        VECTOR_PUSH(&headers, request->metadata.items[i]);
    const struct http2_request post = {"POST", request->method, {headers.items, headers.len}, .has_body = true};
    call->stream = http2_client_request(client, &post, &grpc_stream_handler, call);
    return call;
}

void grpc_call_close_send(struct grpc_call *call)
{
    if (call->stream)
        http2_stream_finish(call->stream, (struct http2_headers){0});
}

static void on_unary_message(void *context, struct slice message)
{
    struct grpc_call *call = context;
    if (call->unary.reply_count++ == 0)
        buffer_add(&call->unary.reply, message);
}

static void on_unary_end(void *context, const struct grpc_status *status)
{
    struct grpc_call *call = context;
    struct grpc_status result = *status;
    if (result.code == GRPC_OK && call->unary.reply_count != 1)
        result = (struct grpc_status){GRPC_INTERNAL, "the server did not send exactly one reply", true};
    call->unary.on_reply(call->unary.context, &result,
                         result.code == GRPC_OK ? buffer_slice(&call->unary.reply) : (struct slice){0});
}

struct grpc_call *grpc_call_unary(struct http2_client *client, const struct grpc_request *request, struct slice message,
                                  grpc_reply_callback *on_reply, void *context)
{
    static const struct grpc_handler handler = {.on_message = on_unary_message, .on_end = on_unary_end};
    struct grpc_call *call = grpc_call_start(client, request, &handler, NULL);
    grpc_call_attach(call, &handler, call);
    call->unary.on_reply = on_reply;
    call->unary.context = context;
    grpc_call_send(call, message);
    grpc_call_close_send(call);
    return call;
}
