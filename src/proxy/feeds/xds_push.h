/* The responses of one push, gathered so that they take effect together. No I/O.
 *
 * A policy and the workloads that name it travel in separate responses. With only one of them applied, connections
 * could be let in that both the old and the new state deny, or closed although both allow them. */
#pragma once

#include "proxy/feeds/xds_update.h"

enum {
    /* istiod sends the halves of a change back to back, or else one debounce of 100 ms apart. */
    XDS_OTHER_HALF_WAIT_MS = 250,
    /* If they never stop coming, istiod's pushes are let through after this long, at the end of the next one. */
    XDS_CHURN_WAIT_MS = 1000,
    XDS_PUSH_WAIT_MS = 5000,
};
#define XDS_MAX_PUSH_SIZE (200 * MIB)

enum xds_sequel {
    XDS_SEQUEL_NONE,     /* As far as this response goes. */
    XDS_SEQUEL_POSSIBLE, /* It may be half of a change, and the server does not say. */
    XDS_SEQUEL_PROMISED,
};

/* Zeroed is empty. */
struct xds_push {
    VECTOR(struct xds_update) updates;
    size_t size;
    int64_t began_ms;
    int64_t other_half_due_ms;
    bool is_incomplete; /* What was promised has not come. */
};

/* Takes over `update`, whose response had `size` bytes. Returns for how long the push should now wait for more. */
int64_t xds_push_add(struct xds_push *push, struct xds_update *update, size_t size, enum xds_sequel sequel,
                     int64_t now_ms);
bool xds_push_is_empty(const struct xds_push *push);
/* Moves the resources into `mesh`. `node` and `reach` are as for xds_update_add_reach. */
void xds_push_apply(struct xds_push *push, struct mesh_index *mesh, const char *node, struct reach *reach);
void xds_push_done(struct xds_push *push); /* Leaves it empty. */
