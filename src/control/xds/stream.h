/* One proxy's delta xDS stream. Only this folder uses it. */
#pragma once

#include "control/quota.h"
#include "control/xds/node.h"
#include "control/xds/server.h"
#include "control/xds/subscription.h"

enum xds_type { XDS_ADDRESSES, XDS_POLICIES };
enum { XDS_TYPE_COUNT = XDS_POLICIES + 1 };
enum { XDS_PAGE_LIFE_MS = 2000 }; /* From their last use. They are a second copy of the catalogs. */

/* What the streams of a server have in common. */
struct xds_shared {
    struct event_base *loop;
    const struct control_settings *settings;
    struct catalog catalogs[XDS_TYPE_COUNT];
    struct timer *page_expiry;
    struct list streams;
    struct quota quota;
    struct xds_counters counters;
    char *extension; /* As translator_extension_in_use. */
};

struct type_state {
    struct subscription subscription;
    uint64_t sent_nonce, answered_nonce;
    int64_t sent_ms; /* By the wall clock. */
    char *rejection; /* NULL unless the latest answer was one. */
};

struct xds_stream {
    struct list link;
    struct xds_shared *shared;
    struct grpc_call *call;
    struct quota_share share;
    char *namespace, *service_account;
    struct xds_node node; /* Its name is NULL before the first request. */
    struct type_state types[XDS_TYPE_COUNT];
    uint64_t last_nonce;
    Xds__DeltaRequest *waiting_request;
    struct timer *policy_wait, *stall_check, *old_age;
    uint64_t sent_bytes;          /* All that was ever queued on the call. */
    uint64_t taken_at_last_check; /* How much of that had gone. */
    char *last_words;             /* If set, it ends with these and `last_code` once its backlog has gone. */
    enum grpc_code last_code;
};

/* The stream frees itself when its call ends. */
void xds_stream_start(struct xds_shared *shared, struct grpc_call *call, const struct token_owner *caller);

/* Sends what has changed, or does so once the proxy has read what it was last sent. */
void xds_stream_push(struct xds_stream *stream);
/* Whether the proxy ignores a feature that is in use, and the warning that says so. */
bool xds_stream_is_limited(const struct xds_stream *stream);
void xds_stream_warn_if_limited(const struct xds_stream *stream);
void xds_stream_finish(struct xds_stream *stream, enum grpc_code code, const char *message);
