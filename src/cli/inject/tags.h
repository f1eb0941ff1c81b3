/* Revision tags: injector configurations that answer for one value of istio.io/rev by calling another revision. */
#pragma once

#include "cli/view/cluster.h"

struct tag {
    const char *name;
    const char *revision;
    const char *system_namespace;
};

/* An array of the configurations, that of the chart's default injector among them. */
struct error *tags_list(struct cluster *cluster, json_t **ret) MUST_USE;
/* Without `overwrites`, a tag that names another revision is an EEXIST. */
struct error *tag_set(struct cluster *cluster, const struct tag *tag, bool overwrites) MUST_USE;
struct error *tag_remove(struct cluster *cluster, const char *name) MUST_USE;
/* An array of the names of the namespaces that are labelled for it. */
struct error *tag_list_namespaces(struct cluster *cluster, const char *name, json_t **ret) MUST_USE;
/* EBUSY if a tag of `lateen tag`'s names this revision. */
struct error *tags_check_unused(struct cluster *cluster, const char *revision) MUST_USE;
