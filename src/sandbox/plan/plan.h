/* Fills in what Kubernetes would: namespaces, nodes, pods from workloads, addresses and defaults. It does no I/O and
 * gives the same result for the same input, so a running sandbox and a command that only reads files agree.
 *
 * Objects are Kubernetes JSON, and lists of them are JSON arrays. Inputs are never changed. */
#pragma once

#include "base/json.h"

#include <stdbool.h>

enum { PLAN_DEFAULT_NODES = 2, PLAN_MAX_NODES = 32 };

struct plan_options {
    uint32_t node_count; /* node1, node2, ... */
    bool dual_stack;
};

/* Every object of a cluster that has settled after `manifests` were applied: the manifests themselves, completed,
 * and the Namespaces, Nodes and Pods that they imply. Pods are ready, have IPs, and are marked as captured where they
 * are eligible. The cluster has the default number of nodes and any others that the manifests name, and is dual-stack
 * if a Service requires that. The caller owns the result. An error is EINVAL, and names the object. */
struct error *plan_settled_cluster(const json_t *manifests, json_t **ret_objects) MUST_USE;
