/* One gRPC call, from either end: messages each way, then a status. There is no compression.
 *
 * Callbacks come only from the loop, never from inside a call made here, and may call anything, including what ends
 * the call or frees its client. */
#pragma once

#include "net/http2/stream.h"

struct grpc_call;

enum grpc_code {
    GRPC_OK,
    GRPC_CANCELLED,
    GRPC_UNKNOWN,
    GRPC_INVALID_ARGUMENT,
    GRPC_DEADLINE_EXCEEDED,
    GRPC_NOT_FOUND,
    GRPC_ALREADY_EXISTS,
    GRPC_PERMISSION_DENIED,
    GRPC_RESOURCE_EXHAUSTED,
    GRPC_FAILED_PRECONDITION,
    GRPC_ABORTED,
    GRPC_OUT_OF_RANGE,
    GRPC_UNIMPLEMENTED,
    GRPC_INTERNAL,
    GRPC_UNAVAILABLE,
    GRPC_DATA_LOSS,
    GRPC_UNAUTHENTICATED,
};

const char *grpc_code_name(enum grpc_code code); /* "UNAVAILABLE" */

struct grpc_status {
    enum grpc_code code; /* UNAVAILABLE if the connection could not be made or was lost. */
    const char *message; /* Never NULL; borrowed for the callback. */
    bool opened;         /* The peer's headers had come. False for a call that never reached its server. */
};

struct grpc_handler {
    void (*on_message)(void *context, struct slice message); /* Borrowed for the callback. */
    /* May be NULL. All that was sent has gone to the connection. */
    void (*on_drained)(void *context);
    /* May be NULL. Servers only: the client will send no more. */
    void (*on_client_finished)(void *context);
    /* The last callback, after which the call is gone. It does not follow grpc_call_cancel or grpc_call_finish. */
    void (*on_end)(void *context, const struct grpc_status *status);
};

/* `handler` is borrowed. It may be replaced later. */
void grpc_call_attach(struct grpc_call *call, const struct grpc_handler *handler, void *context);
/* Ends the call with DEADLINE_EXCEEDED, and on_end, unless this is called again in time. Zero means never. */
void grpc_call_set_timeout(struct grpc_call *call, int64_t timeout_ms);

void grpc_call_send(struct grpc_call *call, struct slice message); /* Copies. */
/* Sends one message that is the pieces end to end, and holds references to them instead of copies. */
void grpc_call_send_pieces(struct grpc_call *call, struct blob *const *pieces, size_t count);
/* Nothing limits this: a sender that can outrun its peer waits for on_drained. */
size_t grpc_call_queued_bytes(const struct grpc_call *call);
/* While paused, no message is delivered, and flow control holds the peer back. */
void grpc_call_set_paused(struct grpc_call *call, bool paused);
/* Servers only. Sends the status after whatever is queued, and frees the call. */
void grpc_call_finish(struct grpc_call *call, enum grpc_code code, const char *message);
/* Resets and frees the call. Accepts NULL. */
void grpc_call_cancel(struct grpc_call *call);

/* For the peer's metadata and address. NULL in on_end, and for a client that was paused when its stream
 * closed. */
const struct http2_stream *grpc_call_stream(const struct grpc_call *call);
