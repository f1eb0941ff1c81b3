/* What the files of this folder share; nothing else includes it. */
#pragma once

#include "base/buffer.h"
#include "net/grpc/client.h"
#include "net/loop.h"

struct grpc_call {
    struct http2_stream *stream; /* NULL once it has closed. */
    bool is_server;
    bool opened;    /* The peer's headers have come. */
    bool responded; /* Servers only. */
    const struct grpc_handler *handler;
    void *context;

    struct buffer input;
    size_t max_message_bytes;
    bool is_paused;
    bool peer_finished; /* This, and a client's status, take effect after the messages that came before. */
    enum grpc_code code;
    char *message;

    struct timer *resume, *deadline;
    bool is_delivering; /* A callback is on the stack, so freeing must wait. */
    bool is_over;

    struct {
        grpc_reply_callback *on_reply;
        void *context;
        struct buffer reply;
        size_t reply_count;
    } unary;
};

extern const struct http2_stream_handler grpc_stream_handler;

struct grpc_call *grpc_call_new(struct event_base *loop, size_t max_message_bytes) ALLOCATES;
bool grpc_is_content_type(const struct http2_stream *stream);
