#include "control/xds/server.h"

#include "control/xds/pages.h"
#include "control/xds/stream.h"
#include "mesh/codec.h"
#include "net/loop.h"

enum {
    /* A push costs a write for each proxy, so under churn the pause between pushes grows with their number. */
    PUSH_PAUSE_MS = 10,
    STREAMS_PER_EXTRA_PAUSE_MS = 20,
};

/* A proxy needs one stream. Half of all are kept for node proxies: enough for 5,000 nodes while each has two. */
static const struct quota_limits stream_limits = {
    .total = 20000, .for_each_pod = 32, .for_each_namespace = 4000, .for_all_namespaces = 10000};

struct xds_server {
    struct xds_shared shared;
    struct timer *push_pause;
    bool has_unpushed_changes;
};

static void push(void *context)
{
    struct xds_server *server = context;
    struct xds_shared *shared = &server->shared;
    if (!server->has_unpushed_changes)
        return;
    server->has_unpushed_changes = false;
    uint64_t slowest[XDS_TYPE_COUNT] = {[XDS_ADDRESSES] = UINT64_MAX, [XDS_POLICIES] = UINT64_MAX};
    LIST_FOR_EACH (struct xds_stream, stream, &shared->streams, link) {
        xds_stream_push(stream);
        for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
            const struct subscription *subscription = &stream->types[type].subscription;
            if (subscription->is_open && subscription->sequence < slowest[type])
                slowest[type] = subscription->sequence;
        }
    }
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++)
        catalog_prune(&shared->catalogs[type], slowest[type]);
    timer_start(server->push_pause,
                PUSH_PAUSE_MS + (int64_t)(shared->counters.open_streams / STREAMS_PER_EXTRA_PAUSE_MS));
}

static void on_page_expiry(void *context)
{
    struct xds_shared *shared = context;
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        if (pages_discard_idle(&shared->catalogs[type]))
            timer_start(shared->page_expiry, XDS_PAGE_LIFE_MS);
    }
    if (!timer_is_running(shared->page_expiry))
        memory_give_back();
}

static struct catalog *catalog_to_change(struct xds_server *server, enum translated_type type)
{
    server->has_unpushed_changes = true;
    return &server->shared.catalogs[type == TRANSLATED_POLICY ? XDS_POLICIES : XDS_ADDRESSES];
}

static void on_changed(void *context, enum translated_type type, const char *name, struct slice encoding)
{
    catalog_put(catalog_to_change(context, type), name, encoding);
}

static void on_removed(void *context, enum translated_type type, const char *name)
{
    catalog_remove(catalog_to_change(context, type), name);
}

static void follow_extension(struct xds_shared *shared, const struct translator *translator)
{
    AUTO_FREE char *before = shared->extension;
    shared->extension = translator_extension_in_use(translator);
    if (text_equal(before, shared->extension))
        return;
    LIST_FOR_EACH (struct xds_stream, stream, &shared->streams, link)
        xds_stream_warn_if_limited(stream);
}

void xds_server_update(struct xds_server *server, struct translator *translator, bool is_new)
{
    for (size_t type = 0; is_new && type < XDS_TYPE_COUNT; type++)
        catalog_begin_refill(&server->shared.catalogs[type]);
    translator_flush(translator, &(struct translator_output){on_changed, on_removed, server});
    for (size_t type = 0; is_new && type < XDS_TYPE_COUNT; type++)
        catalog_end_refill(&server->shared.catalogs[type]);
    follow_extension(&server->shared, translator);
    server->has_unpushed_changes |= is_new;
    if (!timer_is_running(server->push_pause))
        push(server);
}

void xds_server_admit(void *server, struct grpc_call *call, const struct token_owner *caller)
{
    xds_stream_start(&((struct xds_server *)server)->shared, call, caller);
}

struct xds_server *xds_server_new(struct event_base *loop, const struct control_settings *settings)
{
    struct xds_server *server = NEW(struct xds_server);
    server->shared.loop = loop;
    server->shared.settings = settings;
    server->shared.quota = (struct quota){.settings = settings, .limits = stream_limits};
    catalog_init(&server->shared.catalogs[XDS_ADDRESSES], MESH_ADDRESS_TYPE_URL);
    catalog_init(&server->shared.catalogs[XDS_POLICIES], MESH_POLICY_TYPE_URL);
    list_init(&server->shared.streams);
    server->push_pause = timer_new(loop, push, server);
    server->shared.page_expiry = timer_new(loop, on_page_expiry, &server->shared);
    return server;
}

void xds_server_free(struct xds_server *server)
{
    if (!server)
        return;
    LIST_FOR_EACH (struct xds_stream, stream, &server->shared.streams, link)
        xds_stream_finish(stream, GRPC_UNAVAILABLE, "the control plane is shutting down");
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++)
        catalog_done(&server->shared.catalogs[type]);
    timer_free(server->shared.page_expiry);
    timer_free(server->push_pause);
    free(server->shared.extension);
    free(server);
}

const struct xds_shared *xds_server_shared(const struct xds_server *server)
{
    return &server->shared;
}

struct xds_counters xds_server_counters(const struct xds_server *server)
{
    struct xds_counters counters = server->shared.counters;
    counters.addresses = server->shared.catalogs[XDS_ADDRESSES].live_count;
    counters.policies = server->shared.catalogs[XDS_POLICIES].live_count;
    LIST_FOR_EACH (struct xds_stream, stream, &server->shared.streams, link)
        counters.limited_proxies += xds_stream_is_limited(stream);
    return counters;
}
