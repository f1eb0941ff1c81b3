#include "proxy/feeds/xds_push.h"

int64_t xds_push_add(struct xds_push *push, struct xds_update *update, size_t size, enum xds_sequel sequel,
                     int64_t now_ms)
{
    if (push->updates.len == 0)
        push->began_ms = now_ms;
    bool ends_istiod_push = update->type == XDS_POLICIES; /* It sends addresses first. */
    VECTOR_PUSH(&push->updates, *update);
    *update = (struct xds_update){0};
    push->size += size;
    push->is_incomplete = sequel == XDS_SEQUEL_PROMISED;
    if (sequel == XDS_SEQUEL_POSSIBLE) {
        bool is_overdue = ends_istiod_push && now_ms - push->began_ms >= XDS_CHURN_WAIT_MS;
        push->other_half_due_ms = is_overdue ? now_ms : now_ms + XDS_OTHER_HALF_WAIT_MS;
    }
    int64_t due_ms = push->began_ms + XDS_PUSH_WAIT_MS;
    if (!push->is_incomplete && push->other_half_due_ms < due_ms)
        due_ms = push->other_half_due_ms;
    return due_ms > now_ms && push->size <= XDS_MAX_PUSH_SIZE ? due_ms - now_ms : 0;
}

bool xds_push_is_empty(const struct xds_push *push)
{
    VECTOR_FOR_EACH (update, &push->updates) {
        if (!xds_update_is_empty(update))
            return false;
    }
    return true;
}

void xds_push_apply(struct xds_push *push, struct mesh_index *mesh, const char *node, struct reach *reach)
{
    VECTOR_FOR_EACH (update, &push->updates) {
        xds_update_add_reach(update, mesh, node, reach);
        xds_update_apply(update, mesh);
    }
}

void xds_push_done(struct xds_push *push)
{
    VECTOR_FOR_EACH (update, &push->updates)
        xds_update_done(update);
    VECTOR_DONE(&push->updates);
    *push = (struct xds_push){0};
}
