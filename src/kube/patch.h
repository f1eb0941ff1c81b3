/* The ways in which one object is laid over another. Pure: the caller owns each result, which shares nothing with
 * the arguments. */
#pragma once

#include "base/json.h"

#define LAST_APPLIED_ANNOTATION "kubectl.kubernetes.io/last-applied-configuration"

/* RFC 7386. `target` may be NULL. */
json_t *patch_merge(const json_t *target, const json_t *merge) ALLOCATES;

/* What `kubectl apply` makes of `current`, which may be NULL. Fields that were applied last time and are not in
 * `wanted` go; the status, and whatever else others wrote, stays. A list is replaced whole. */
json_t *patch_apply(const json_t *current, const json_t *wanted) ALLOCATES;

/* The operations of RFC 6902 that turn one object into another. A list that differs is replaced whole. */
json_t *patch_between(const json_t *before, const json_t *after) ALLOCATES;
