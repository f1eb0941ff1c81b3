/* What `lateen install` finds out about a cluster before it changes anything. */
#pragma once

#include "cli/findings.h"
#include "cli/view/cluster.h"

/* Sets the values that the cluster calls for: its platform, and whether it needs the CRDs. */
struct error *checks_detect(struct cluster *cluster, json_t *values) MUST_USE;
/* `steps` are as releases_plan_install gives them. */
struct error *checks_run(struct cluster *cluster, const char *namespace, const json_t *steps, struct findings *findings)
    MUST_USE;

#define CRD_PATH "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"
/* The first pod with these labels, in any namespace, that is not Lateen's; or NULL. */
struct error *checks_find_istio_pod(struct cluster *cluster, const char *labels, json_t **ret) MUST_USE;
