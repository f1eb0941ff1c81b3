/* The steps of making a plan, and what they share. */
#pragma once

#include "base/address.h"
#include "sandbox/plan/plan.h"

enum { MAX_LABEL_LEN = 63 }; /* Kubernetes' own, for a value. */

struct planner_node {
    json_t *object;
    uint32_t number;
    uint32_t pod_count;
    /* How many pods of the manifest `sibling_source` are here. */
    const json_t *sibling_source;
    uint32_t sibling_count;
    bool host_taken[256];
};

/* A pod that is still to be placed. */
struct pod_draft {
    struct planned_pod *pod;
    const json_t *source;
    const char *node_field;
    bool exported; /* It keeps the addresses and the status that it came with. */
};

struct planner {
    struct plan *plan;
    const struct plan *previous;
    struct plan_options options;
    bool imagined;                    /* Nothing will run, so the cluster can be whatever the manifests need. */
    VECTOR(const json_t *) manifests; /* Sorted. */
    VECTOR(struct planner_node *) nodes;
    struct map nodes_by_name;
    VECTOR(struct pod_draft) drafts;
    json_t *taken_ips; /* Each address that a manifest chose or a Service holds, with its holder's description. */
    struct plan_fault fault;
};

struct error *planner_refuse(struct planner *planner, const json_t *manifest, const char *field, const char *format,
                             ...) PRINTF_LIKE(4, 5) ALLOCATES;
/* Takes the reference, and returns the object. */
json_t *planner_add(struct planner *planner, json_t *object);
void planner_set_label(json_t *object, const char *key, const char *value);
/* Adds the labels and annotations of `source`. */
void planner_take_metadata(json_t *object, const json_t *source);
bool planner_ip_is_taken(const struct planner *planner, const struct ip_addr *ip);

struct error *planner_add_nodes(struct planner *planner) MUST_USE;
/* Whether the node suits the pod's nodeSelector. Every node suits one that selects none of them. */
bool planner_node_suits(const struct planner *planner, const struct planner_node *node, const json_t *pod_spec);
struct error *planner_place_pods(struct planner *planner) MUST_USE;

struct error *planner_draft_pods(struct planner *planner) MUST_USE;

bool service_requires_ipv6(const json_t *service);
struct error *planner_add_services(struct planner *planner) MUST_USE;
void planner_mirror_endpoints(struct planner *planner);
