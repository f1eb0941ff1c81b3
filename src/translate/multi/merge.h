/* One service from the copies that several clusters have of it. Each answer is consulted: see cluster.h. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

struct remote_vip;

/* A remote cluster's copy of a global service. */
struct service_copy {
    const struct service *service;
    const char *cluster_id;
    struct group_member member;
    struct resource *resource;
    struct remote_vip *vips; /* One for each address. */
};

/* The caller sets the first two fields. The rest lives in `arena`. */
void merge_enter(struct translator *translator, struct service_copy *copy, struct arena *arena);
void merge_leave(struct translator *translator, struct service_copy *copy);

/* The copy that supplies the fields: the local one, else that of the first remote cluster. Fails if there is none. */
bool merge_find_base(const struct translator *translator, const char *key, struct arena *arena, struct service *ret);
/* Adds to a base that is global the addresses and identities of the other copies. */
void merge_complete(const struct translator *translator, const char *key, struct arena *arena, struct service *draft);
/* False if there is a local service of that name which is not global. */
bool merge_admits_members(const struct translator *translator, const char *key);
/* A waypoint that a remote cluster names, unless its address means another service here: then one that is missing. */
const struct gateway *merge_check_waypoint(const struct translator *translator, const char *cluster_id,
                                           const struct gateway *waypoint, struct arena *arena);
