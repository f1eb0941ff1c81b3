#include "control/xds/responses.h"

#include "base/clock.h"
#include "control/xds/encoding.h"
#include "net/loop.h"

enum { MAX_BACKLOG_BYTES = MIB }; /* With this much unsent, no more requests are read. */

static const struct blob_list nothing;

static uint64_t taken_bytes(const struct xds_stream *stream)
{
    return stream->sent_bytes - grpc_call_queued_bytes(stream->call);
}

void xds_watch_for_stall(struct xds_stream *stream)
{
    if (grpc_call_queued_bytes(stream->call) == 0)
        return;
    stream->taken_at_last_check = taken_bytes(stream);
    timer_start(stream->stall_check, stream->shared->settings->stall_limit_ms);
}

bool xds_has_stalled(const struct xds_stream *stream)
{
    return taken_bytes(stream) == stream->taken_at_last_check;
}

/* Returns the nonce. */
static uint64_t send_response(struct xds_stream *stream, const char *type_url, const struct blob_list *changed,
                              const struct blob_list *removed, bool ends_push)
{
    AUTO(blob_unref) struct blob *envelope = xds_encode_envelope(type_url, ++stream->last_nonce, ends_push);
    AUTO_VECTOR struct blob_list pieces = {0};
    VECTOR_PUSH(&pieces, envelope);
    VECTOR_FOR_EACH (piece, changed)
        VECTOR_PUSH(&pieces, *piece);
    VECTOR_FOR_EACH (piece, removed)
        VECTOR_PUSH(&pieces, *piece);

    size_t backlog = grpc_call_queued_bytes(stream->call);
    grpc_call_send_pieces(stream->call, pieces.items, pieces.len);
    size_t added = grpc_call_queued_bytes(stream->call) - backlog;
    stream->sent_bytes += added;
    /* It runs on once the backlog has gone, so that a push does not start and stop a timer for each proxy. */
    if (!timer_is_running(stream->stall_check))
        xds_watch_for_stall(stream);
    if (backlog + added > MAX_BACKLOG_BYTES)
        grpc_call_set_paused(stream->call, true);

    struct xds_counters *counters = &stream->shared->counters;
    counters->responses++;
    counters->sent_bytes += added;
    return stream->last_nonce;
}

void xds_send_empty(struct xds_stream *stream, const char *type_url)
{
    send_response(stream, type_url, &nothing, &nothing, true);
}

struct push_part {
    enum xds_type type;
    const struct blob_list *changed, *removed;
    bool even_if_empty;
};

static bool is_owed(const struct push_part *part)
{
    return part->even_if_empty || part->changed->len > 0 || part->removed->len > 0;
}

/* Lateen's proxy applies a push whole. For those that do not, no workload ever names a policy that they lack: policies
 * come before the addresses, and go after them. */
void xds_send_deltas(struct xds_stream *stream, struct delta *deltas)
{
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        subscription_catch_up(&stream->types[type].subscription, &deltas[type]);
        stream->shared->counters.sent_resources += deltas[type].changed_count;
        if (deltas[type].has_everything)
            timer_start(stream->shared->page_expiry, XDS_PAGE_LIFE_MS);
    }
    const struct delta *addresses = &deltas[XDS_ADDRESSES], *policies = &deltas[XDS_POLICIES];
    bool removals_wait = addresses->changed.len > 0 || addresses->removed.len > 0;
    const struct push_part parts[] = {
        {XDS_POLICIES, &policies->changed, removals_wait ? &nothing : &policies->removed, policies->is_first},
        {XDS_ADDRESSES, &addresses->changed, &addresses->removed, addresses->is_first},
        {XDS_POLICIES, &nothing, removals_wait ? &policies->removed : &nothing, false},
    };
    const struct push_part *end = parts + ARRAY_LEN(parts);
    while (end > parts && !is_owed(end - 1))
        end--;
    for (const struct push_part *part = parts; part < end; part++) {
        if (!is_owed(part))
            continue;
        struct type_state *state = &stream->types[part->type];
        state->sent_ms = clock_wall_ms();
        state->sent_nonce = send_response(stream, stream->shared->catalogs[part->type].type_url, part->changed,
                                          part->removed, part + 1 == end);
    }
}
