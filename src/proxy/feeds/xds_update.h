/* One xDS response, decoded ahead of time so that applying it to the index is short and cannot fail. No I/O. */
#pragma once

#include "base/map.h"
#include "base/text.h"
#include "mesh/index.h"
#include "mesh/reach.h"
#include "proxy/feeds/xds_response.h"

enum xds_type { XDS_ADDRESSES, XDS_POLICIES };
enum { XDS_TYPE_COUNT = XDS_POLICIES + 1 };

const char *xds_type_url(enum xds_type type);
bool xds_type_from_url(const char *url, enum xds_type *ret);

/* A resource that the index holds. Borrowed until the index changes. */
struct xds_held {
    const char *name;
    const char *version;
};
struct xds_held_list VECTOR_BODY(struct xds_held);

void xds_list_held(const struct mesh_index *mesh, enum xds_type type, struct xds_held_list *list);

struct xds_update {
    enum xds_type type;
    VECTOR(struct mesh_address) addresses;
    VECTOR(const struct policy *) policies;
    VECTOR(const struct policy *) stand_ins; /* For rejected policies, in case there is no earlier version. */
    struct text_list removed;
    struct text_list aliases; /* Of the addresses; servers send them on demand only. */
    size_t rejected_count;
    struct buffer rejections; /* "<name>: <cause>; ...", fit for a NACK. */
};

struct xds_receipt {
    const struct mesh_index *mesh;
    const char *own_namespace; /* For policy_stand_in. */
    int64_t time_ms;
    /* The response is the whole state, so whatever else `mesh` holds has gone. Addresses whose version `mesh` holds
     * are left out, since connections wait while the index changes. */
    bool is_whole;
};

/* `update` starts zeroed but for its type. Resources whose content cannot be read are rejected, and the others are
 * kept. Returns false if the response itself is damaged. */
bool xds_update_decode(struct xds_update *update, struct xds_response *response, const struct xds_receipt *receipt);
bool xds_update_is_empty(const struct xds_update *update);
/* Adds the policies that it would change, and the workloads that are or were on `node`. An empty `node` matches any. */
void xds_update_add_reach(const struct xds_update *update, const struct mesh_index *mesh, const char *node,
                          struct reach *reach);
/* Whether it changes a policy, or which policies a workload on `node` names. */
bool xds_update_moves_policy(const struct xds_update *update, const struct mesh_index *mesh, const char *node);
/* Moves the resources into `mesh`. */
void xds_update_apply(struct xds_update *update, struct mesh_index *mesh);

void xds_update_done(struct xds_update *update);
#define AUTO_XDS_UPDATE __attribute__((cleanup(xds_update_done)))
