/* What xDS and the CA have in common: where the server is, and the credentials that go with each call. */
#pragma once

#include "base/buffer.h"
#include "base/vector.h"
#include "net/grpc/client.h"

struct channel_settings {
    struct http2_client_options server;
    const char *token_file; /* At most one of these two is set. */
    const char *token;
    const char *cluster_id;
    struct http2_headers headers;
};

/* The headers of one call. Zeroed is empty. */
struct call_metadata {
    VECTOR(struct http2_header) headers;
    struct buffer authorization;
};

/* Reads the token afresh, because the kubelet rotates it. */
struct error *call_metadata_read(const struct channel_settings *channel, struct call_metadata *metadata) MUST_USE;
void call_metadata_done(struct call_metadata *metadata);
#define AUTO_CALL_METADATA __attribute__((cleanup(call_metadata_done)))

static inline struct http2_headers call_metadata_headers(const struct call_metadata *metadata)
{
    return (struct http2_headers){metadata->headers.items, metadata->headers.len};
}
