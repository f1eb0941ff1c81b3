/* What an index holds. Private to this folder. */
#pragma once

#include "base/map.h"
#include "base/multimap.h"
#include "base/vector.h"
#include "mesh/index.h"

enum { PREFIX_LENGTHS = 128 + 1 };

struct policy_list VECTOR_BODY(const struct policy *);

struct mesh_index {
    /* workloads.c */
    char *node;
    struct map workloads;          /* By uid. */
    struct multimap workload_keys; /* Host names, addresses, and the names of local ones. */
    struct map endpoint_sets;      /* By the service's key. */

    /* services.c */
    struct map services;                      /* By key. */
    struct multimap service_keys;             /* Host names and ranges. */
    uint32_t range_counts[2][PREFIX_LENGTHS]; /* By family: which prefix lengths are worth a look-up. */

    /* policies.c */
    struct map policies; /* By key. */
    struct map namespace_policies;
    struct policy_list global_policies;
};

bool index_remove_workload(struct mesh_index *mesh, const char *uid); /* Says whether there was one. */
void index_remove_service(struct mesh_index *mesh, const char *key);

/* Or NULL. Of several, the same wins as in mesh_workload_at. */
const struct workload *index_workload_with_hostname(const struct mesh_index *mesh, const char *namespace,
                                                    const char *hostname);
/* Of any namespace, and as one host, not within a range. */
bool index_has_service_address(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip);

void index_workloads_done(struct mesh_index *mesh);
void index_services_done(struct mesh_index *mesh);
void index_policies_done(struct mesh_index *mesh);
