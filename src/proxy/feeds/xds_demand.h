/* On-demand xDS: which names to subscribe to, and when an address is known well enough to route to. No I/O.
 *
 * The data path demands addresses, as "<network>/<ip>". Each brings the waypoints and gateways that a route to it may
 * take, and this node's workloads bring their services. */
#pragma once

#include "base/list.h"
#include "proxy/feeds/xds_update.h"

/* istiod tells only of changes to what it has sent, so what it leaves out has to be asked for again. */
enum {
    XDS_UNKNOWN_HOLDS_MS = 1000, /* That an address is unknown, or that a service has no healthy endpoint. */
    XDS_MEMBERS_HOLD_MS = 5000,  /* That a service has no further endpoints. */
};

struct xds_demand {
    const struct mesh_index *mesh;
    const char *node;
    /* Called from a review. Once it is not met, an address may have to be added again. */
    void (*on_change)(void *context, const char *address, bool is_met);
    void *context;

    struct map by_name;
    struct list names;
    uint64_t review_count;
};

void xds_demand_init(struct xds_demand *demand); /* After the first four fields are set. */
void xds_demand_done(struct xds_demand *demand);

/* These take effect at the next review. */
void xds_demand_add(struct xds_demand *demand, const char *address);
void xds_demand_remove(struct xds_demand *demand, const char *address);
void xds_demand_note_answers(struct xds_demand *demand, const struct xds_update *applied, int64_t now_ms);
/* For a new stream. If its first response is going to empty the index, the earlier answers no longer count. */
void xds_demand_restart(struct xds_demand *demand, bool keeps_index);

struct xds_demand_review {
    int64_t now_ms;
    bool is_connected;
    bool server_reports_newcomers;
    /* Results, to be sent in this order. */
    struct text_list unsubscribe, subscribe;
};

void xds_demand_review(struct xds_demand *demand, struct xds_demand_review *review);
