/* Lists of a live cluster's objects, for a command. */
#pragma once

#include "kube/store.h"

struct cluster;

struct error *cluster_open(const struct store_choice *choice, struct cluster **ret) MUST_USE;
void cluster_free(struct cluster *cluster); /* Accepts NULL. */

/* Stops at the first failure, be it the store's or that of `visit`. EPERM means that the list is forbidden. */
typedef struct error *cluster_visit_fn(void *context, enum kind kind, json_t *object);
struct error *cluster_list(struct cluster *cluster, const struct store_query *query, cluster_visit_fn *visit,
                           void *context) MUST_USE;
