/* Serves gRPC methods on the streams of an HTTP/2 server. */
#pragma once

#include "net/grpc/call.h"

#include <event2/event.h>

struct grpc_method {
    const char *path; /* "/package.Service/Method" */
    size_t max_message_bytes;
    /* Must attach to the call or finish it. */
    void (*on_call)(void *context, struct grpc_call *call);
    void *context;
};

/* Hands a new request to the method that it names, or refuses it. For use in a server's on_request. */
void grpc_dispatch(struct event_base *loop, const struct grpc_method *methods, size_t count,
                   struct http2_stream *stream);
