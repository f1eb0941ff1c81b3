/* What `lateen install` finds out about a cluster before it changes anything. */
#pragma once

#include "cli/findings.h"
#include "cli/view/cluster.h"

struct cluster_facts {
    char version[64];      /* Of Kubernetes, such as "v1.34.1+k3s1". */
    const char *platform;  /* As the chart's value names it, or "". */
    bool has_foreign_crds; /* Istio's CRDs are there, and did not come from a release of the chart in this namespace. */
};

struct error *checks_survey(struct cluster *cluster, const char *namespace, struct cluster_facts *ret) MUST_USE;
/* The chart's platform for a cluster of that version with that Node, which may be NULL; or "". */
const char *checks_name_platform(const char *version, const json_t *node);
/* `steps` are as releases_plan_install gives them. */
struct error *checks_run(struct cluster *cluster, const struct cluster_facts *facts, const char *namespace,
                         const json_t *steps, struct findings *findings) MUST_USE;

#define CRD_PATH "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"
/* The first pod with these labels, in any namespace, that is not Lateen's; or NULL. */
struct error *checks_find_istio_pod(struct cluster *cluster, const char *labels, json_t **ret) MUST_USE;
