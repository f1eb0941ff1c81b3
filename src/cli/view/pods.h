/* What Kubernetes says of the mesh's own parts and their pods, each of which has one container. */
#pragma once

#include "base/arena.h"
#include "cli/view/cluster.h"

/* Both are borrowed, or NULL. */
const json_t *part_container(const json_t *pod);
const json_t *part_container_status(const json_t *pod);
/* The value of a variable in that container, or NULL. */
const char *pod_variable(const json_t *pod, const char *name);
/* What keeps a pod from being ready, such as "ImagePullBackOff: ...", or "". */
const char *pod_trouble(const json_t *pod, struct arena *arena);
/* Why Kubernetes creates no pod for a DaemonSet or Deployment that lacks some, or NULL. The caller frees it. */
char *workload_refusal(struct cluster *cluster, const json_t *workload);
/* Why other networks cannot reach the east-west gateway through its Service, or NULL. Accepts NULL. */
const char *gateway_service_trouble(const json_t *service);
#define GATEWAY_SERVICE_REMEDY "wait for its load balancer, or set gateway.service.externalIPs"
