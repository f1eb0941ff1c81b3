/* A live cluster, for a command, which may wait for each answer. The caller owns whatever comes back through `ret`. */
#pragma once

#include "kube/api/forward/forward.h"
#include "kube/store.h"

struct api_access;
struct cluster;

/* ENXIO if there is none to be found. */
struct error *cluster_open(const struct store_choice *choice, struct cluster **ret) MUST_USE;
void cluster_free(struct cluster *cluster); /* Accepts NULL. */
DEFINE_AUTO(struct cluster *, cluster_free)
const struct api_access *cluster_access(const struct cluster *cluster);

/* Stops at the first failure, be it the store's or that of `visit`. EPERM means that the list is forbidden. */
typedef struct error *cluster_visit_fn(void *context, enum kind kind, json_t *object);
struct error *cluster_list(struct cluster *cluster, const struct store_query *query, cluster_visit_fn *visit,
                           void *context) MUST_USE;
/* The same into a new array. */
struct error *cluster_collect(struct cluster *cluster, const struct store_query *query, json_t **ret) MUST_USE;
/* They put each object in the JSON array, or under its name in the JSON object, that is their context. */
cluster_visit_fn visit_to_append, visit_to_file_by_name;

/* For what is not a kind of kube/kind.h. Errors are as for a store. `body` and `ret` may be NULL. */
struct error *cluster_request(struct cluster *cluster, const char *method, const char *path, const json_t *body,
                              json_t **ret) MUST_USE;
/* An object, or NULL if there is no such thing. */
struct error *cluster_get(struct cluster *cluster, const char *path, json_t **ret) MUST_USE;
/* Ask this first of a group that may be absent: its paths get a bare 404, which counts as a failure. */
struct error *cluster_has_group(struct cluster *cluster, const char *name, bool *ret) MUST_USE;
struct error *cluster_get_object(struct cluster *cluster, struct object_ref ref, json_t **ret) MUST_USE;
struct error *cluster_delete(struct cluster *cluster, struct object_ref ref) MUST_USE; /* It may be gone already. */
/* Appends a body that is not JSON. The path must limit its size. */
struct error *cluster_get_text(struct cluster *cluster, const char *path, struct buffer *out) MUST_USE;
char *cluster_path_of(struct object_ref ref) ALLOCATES;

/* The callbacks come during cluster_wait, which returns once one of them has called cluster_stop_waiting. */
void cluster_forward(struct cluster *cluster, const struct forward_request *request, forward_done_fn *done,
                     void *context);
void cluster_wait(struct cluster *cluster);
void cluster_stop_waiting(struct cluster *cluster);
