/* Workloads, services and policies as xDS resources. Safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "mesh/model.h"
#include "mesh/policy.h"

#define MESH_ADDRESS_TYPE_URL "type.googleapis.com/istio.workload.Address"
#define MESH_POLICY_TYPE_URL "type.googleapis.com/istio.security.Authorization"

/* The state-of-the-world method, over which the control plane answers only its debug types. */
#define MESH_DEBUG_METHOD "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources"
#define MESH_DEBUG_TYPE_URL "istio.io/debug"

/* The system_version_info of each response from Lateen's control plane: whether more of its push follows. */
#define MESH_PUSH_CONTINUES "lateen/more"
#define MESH_PUSH_ENDS "lateen/end"

/* The version of a policy that stands in for one that cannot be decoded. */
#define MESH_STAND_IN_VERSION "unreadable"

/* Above anything that one Kubernetes object, at most 1.5 MiB, translates to. */
#define MESH_MAX_RESOURCE_SIZE (4 * MIB)

/* Each appends to `out`, and accepts a draft. Equal content gives equal bytes, whatever the order of a workload's
 * services; values that are the default are left out. The first two write an Address. */
void workload_encode(const struct workload *workload, struct buffer *out);
void service_encode(const struct service *service, struct buffer *out);
void policy_encode(const struct policy *policy, struct buffer *out);

/* Exactly one is set. */
struct mesh_address {
    const struct workload *workload;
    const struct service *service;
};

/* The result is sealed, and the caller has its one reference. `version` may be NULL. The error is fit for a NACK. */
struct error *mesh_address_decode(struct slice bytes, const char *version, int64_t received_ms,
                                  struct mesh_address *ret) MUST_USE;
struct error *policy_decode(struct slice bytes, const char *version, const struct policy **ret) MUST_USE;
/* For a resource that policy_decode refuses: a policy that refuses all that the real one could have. If its scope is
 * lost too, it covers the workloads that name it and its namespace, or the whole mesh if that may be the root
 * namespace: `istio-system`, or `own_namespace`. */
const struct policy *policy_stand_in(const char *key, struct slice bytes, const char *own_namespace) ALLOCATES;

void mesh_address_release(struct mesh_address *address); /* Leaves it empty. */
