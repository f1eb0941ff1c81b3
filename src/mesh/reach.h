/* The workloads whose connections a change of the mesh may judge otherwise. It errs on the side of more. Pure. */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "mesh/model.h"
#include "mesh/policy.h"

/* Zeroed reaches nothing. */
struct reach {
    bool everything;
    struct map namespaces, policies, workloads;
    struct arena names;
};

void reach_done(struct reach *reach);
#define AUTO_REACH __attribute__((cleanup(reach_done)))

/* For what changes, add both the old and the new. Both accept NULL. */
void reach_add_policy(struct reach *reach, const struct policy *policy);
void reach_add_workload(struct reach *reach, const struct workload *workload);

bool reach_is_empty(const struct reach *reach);
bool reach_covers(const struct reach *reach, const struct workload *workload);
