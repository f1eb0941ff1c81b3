/* The mesh as JSON, in the shapes of ztunnel's config_dump. The caller owns each result. */
#pragma once

#include "base/json.h"
#include "base/vector.h"
#include "mesh/index.h"

json_t *workload_to_json(const struct workload *workload) ALLOCATES;
json_t *service_to_json(const struct mesh_index *mesh, const struct service *service) ALLOCATES;
json_t *policy_to_json(const struct policy *policy) ALLOCATES;

enum mesh_collection { MESH_WORKLOADS, MESH_SERVICES, MESH_POLICIES };

static inline const char *mesh_collection_name(enum mesh_collection collection)
{
    return (const char *[]){"workloads", "services", "policies"}[collection];
}

/* Each item is a struct workload, service or policy, borrowed from the index. */
struct resource_list VECTOR_BODY(const void *);
/* The collection, or its part in `namespace` unless that is NULL: workloads by uid, services by host name, policies by
 * key. The caller frees the vector. */
struct resource_list mesh_list(const struct mesh_index *mesh, enum mesh_collection collection, const char *namespace);
/* Appends that list as an array. Only one item at a time is a JSON tree. `flags` are those of json_dumps. */
void mesh_dump(const struct mesh_index *mesh, enum mesh_collection collection, const char *namespace, size_t flags,
               struct buffer *out);
