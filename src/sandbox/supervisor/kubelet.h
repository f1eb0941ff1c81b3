/* Starts and stops the planned pods of every node, as a kubelet and its container runtime would: a network, then the
 * CNI plugin, and only then an address in the pod's status. */
#pragma once

#include "sandbox/supervisor/cluster.h"

struct kubelet;

struct kubelet *kubelet_new(struct cluster *cluster) ALLOCATES;
void kubelet_free(struct kubelet *kubelet); /* Accepts NULL. */

/* Lets pods start on the node, with the plugin that is beside that lateen binary. */
void kubelet_open_node(struct kubelet *kubelet, const struct node *node, const char *lateen);
/* `plan` is borrowed until the next call. */
void kubelet_follow(struct kubelet *kubelet, const struct plan *plan);
/* Does what can be done without waiting. True if a pod has started or gone. */
bool kubelet_step(struct kubelet *kubelet);
bool kubelet_is_busy(const struct kubelet *kubelet);
/* If a pod is still to start, go, join the mesh or leave it, appends which and why to `out`. */
bool kubelet_find_unsettled(struct kubelet *kubelet, struct buffer *out);

/* Appends their planned objects. */
void kubelet_list_running(const struct kubelet *kubelet, json_t *out);
/* The "pods" of a status, sorted. */
json_t *kubelet_describe(const struct kubelet *kubelet) ALLOCATES;
/* The pod of that name, or else the first of that workload, if it is running. */
struct error *kubelet_find_host(const struct kubelet *kubelet, const char *namespace, const char *name,
                                const struct host **ret) MUST_USE;
/* Ends the programs that run in pods. */
void kubelet_kill_programs(const struct kubelet *kubelet);
