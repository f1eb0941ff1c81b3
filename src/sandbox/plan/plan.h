/* Fills in what Kubernetes would: namespaces, nodes, pods from workloads, addresses and defaults. It does no I/O and
 * gives the same result for the same objects in any order, so a new sandbox and a command that only reads files agree.
 *
 * Objects are valid Kubernetes JSON, and lists of them are JSON arrays. Inputs are never changed. */
#pragma once

#include "base/map.h"
#include "base/vector.h"
#include "kube/kind.h"

enum {
    PLAN_DEFAULT_NODES = 2,
    PLAN_MAX_NODES = 32,
    PLAN_MAX_PODS = 150000, /* Kubernetes' own limit for a cluster. */
};

struct plan_options {
    uint32_t node_count; /* node1, node2, ... */
    bool dual_stack;
};

struct planned_pod {
    json_t *object;       /* With the status that it will have once it runs. The plan's `objects` owns it. */
    char *key;            /* See plan_key. */
    char *workload;       /* The name of the manifest that it comes from. */
    uint64_t fingerprint; /* Of what cannot change while a pod lives. */
    uint64_t serial;      /* The same in each plan that continues this pod, and never used for another. */
    uint32_t node;
    uint32_t host; /* As in layout.h; zero if the pod has no address of its own from there. */
};

struct plan {
    json_t *objects; /* The completed manifests and all that they imply, by plan_key. Namespaces come first. */
    VECTOR(struct planned_pod *) pods;
    struct map pods_by_key;
    /* Addresses are given out in rotation, so that the next pod does not get the one that was just released. */
    uint8_t *last_hosts; /* By node number. */
    uint32_t last_service;
    uint64_t last_serial;
};

/* What a refusal was about, for a caller that knows where the manifests were written. */
struct plan_fault {
    const json_t *manifest;
    const char *field;
};

/* Pods and Services that `previous` has (it may be NULL) keep their nodes and addresses. An error is EINVAL; it gives
 * only the cause, and sets *ret_fault. */
struct error *plan_make(const struct plan_options *options, const json_t *manifests, const struct plan *previous,
                        struct plan **ret, struct plan_fault *ret_fault) MUST_USE;
void plan_free(struct plan *plan); /* Accepts NULL. */
DEFINE_AUTO(struct plan *, plan_free)

/* "Pod/shop/cart-0", which the caller frees. */
char *plan_key(struct object_ref ref) ALLOCATES;
char *plan_key_of(const json_t *object) ALLOCATES;
struct object_ref plan_ref_of(const json_t *object);
/* Borrowed, or NULL. `plan` may be NULL. */
json_t *plan_find(const struct plan *plan, struct object_ref ref);

/* Every object of a cluster that has settled after `manifests` were applied: the manifests themselves, completed,
 * and the Namespaces, Nodes and Pods that they imply. Pods are ready, have IPs, and are marked as captured where they
 * are eligible; one that was exported from a cluster with its IPs keeps its status. The cluster has the default number
 * of nodes, any others that the manifests name or need for room, and is dual-stack if a Service requires that.
 * The caller owns the result. An error is EINVAL, and names the object. */
struct error *plan_settled_cluster(const json_t *manifests, json_t **ret_objects) MUST_USE;
