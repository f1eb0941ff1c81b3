/* Keeps a delta xDS stream to the control plane open, for as long as it takes, and hands on what arrives. */
#pragma once

#include "proxy/feeds/channel.h"
#include "proxy/feeds/xds_update.h"

struct xds_client;

/* Whatever this points to must outlive the client. No callback may free it. */
struct xds_client_options {
    const struct channel_settings *channel;
    const char *node_id;
    struct slice node_metadata;
    const struct mesh_index *mesh; /* What is held, for the next stream. */
    /* Must apply the update to `mesh`. The server gets its acknowledgement afterwards. */
    void (*on_update)(void *context, struct xds_update *update);
    /* On this stream, a response of each type has now been accepted whole. */
    void (*on_synced)(void *context);
    void *context;
};

struct xds_client *xds_client_new(struct event_base *loop, const struct xds_client_options *options) ALLOCATES;
void xds_client_free(struct xds_client *client); /* Accepts NULL. */

void xds_client_write_metrics(const struct xds_client *client, struct buffer *out);
