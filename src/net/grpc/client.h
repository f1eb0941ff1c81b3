/* Starts gRPC calls on an HTTP/2 client. Every failure arrives through the callback. */
#pragma once

#include "net/grpc/call.h"
#include "net/http2/client.h"

/* Borrowed only while the call is being started. */
struct grpc_request {
    const char *method; /* "/package.Service/Method" */
    struct http2_headers metadata;
    size_t max_message_bytes; /* Of a message from the server. Zero means 4 MiB. */
    int64_t timeout_ms;       /* For the whole call. Zero means none. */
};

/* Opens a stream. Messages may be sent at once, and wait for the connection. `handler` is borrowed. */
struct grpc_call *grpc_call_start(struct http2_client *client, const struct grpc_request *request,
                                  const struct grpc_handler *handler, void *context) ALLOCATES;
/* Tells the server that no more messages will come. */
void grpc_call_close_send(struct grpc_call *call);

/* `reply` is set only with GRPC_OK, and is borrowed. The call is gone afterwards. */
typedef void grpc_reply_callback(void *context, const struct grpc_status *status, struct slice reply);

/* One message each way. The result serves only for grpc_call_cancel, before `on_reply` has run. */
struct grpc_call *grpc_call_unary(struct http2_client *client, const struct grpc_request *request, struct slice message,
                                  grpc_reply_callback *on_reply, void *context) ALLOCATES;
