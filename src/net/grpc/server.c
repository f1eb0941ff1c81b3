#include "net/grpc/server.h"

#include "base/text.h"
#include "net/grpc/private.h"

void grpc_dispatch(struct event_base *loop, const struct grpc_method *methods, size_t count,
                   struct http2_stream *stream)
{
    bool is_post = text_equal(http2_stream_header(stream, ":method"), "POST");
    if (!is_post || !grpc_is_content_type(stream)) {
        http2_stream_respond(stream, HTTP2_HEADERS({":status", is_post ? "415" : "405"}), true);
        http2_stream_release(stream);
        return;
    }
    const struct grpc_method *method = NULL;
    for (size_t i = 0; i < count; i++) {
        if (text_equal(methods[i].path, http2_stream_header(stream, ":path")))
            method = &methods[i];
    }
    struct grpc_call *call = grpc_call_new(loop, method ? method->max_message_bytes : 0);
    call->stream = stream;
    call->is_server = call->opened = true;
    http2_stream_attach(stream, &grpc_stream_handler, call);
    if (method)
        method->on_call(method->context, call);
    else
        grpc_call_finish(call, GRPC_UNIMPLEMENTED, "this server has no such method");
}
