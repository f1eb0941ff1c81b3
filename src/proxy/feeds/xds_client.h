/* Keeps a delta xDS stream to the control plane open, for as long as it takes, and hands on what arrives. */
#pragma once

#include "proxy/feeds/channel.h"
#include "proxy/feeds/xds_push.h"

struct xds_client;

/* Whatever this points to must outlive the client. No callback may free it. */
struct xds_client_options {
    const struct channel_settings *channel;
    const char *node_id;
    struct slice node_metadata;
    const char *node_name;
    const char *own_namespace;
    const struct mesh_index *mesh; /* What is held, for the next stream. */
    /* Must apply the push to `mesh`. A response that is marked as its end is acknowledged only afterwards. */
    void (*on_push)(void *context, struct xds_push *push);
    /* On this stream, a response of each type has now been accepted whole. */
    void (*on_synced)(void *context);
    /* If set, addresses are fetched on demand. See xds_demand.h. */
    void (*on_demand_change)(void *context, const char *address, bool is_met);
    void *context;
};

struct xds_client *xds_client_new(struct event_base *loop, const struct xds_client_options *options) ALLOCATES;
void xds_client_free(struct xds_client *client); /* Accepts NULL. */

/* On demand only. An address is "<network>/<ip>". */
void xds_client_add_demand(struct xds_client *client, const char *address);
void xds_client_remove_demand(struct xds_client *client, const char *address);

void xds_client_write_metrics(const struct xds_client *client, struct buffer *out);
