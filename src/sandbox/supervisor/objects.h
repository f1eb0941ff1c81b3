/* What users have applied, the plan that follows from it, and its copy in the store. Zeroed is empty. */
#pragma once

#include "kube/directory.h"
#include "sandbox/plan/plan.h"

struct objects {
    json_t *applied; /* By plan_key. */
    struct plan *plan;
};

void objects_done(struct objects *objects);

struct object_change {
    const json_t *manifests;
    bool deletes; /* A Namespace takes all that is in it along. */
    /* Results, which the caller owns. */
    json_t *missing; /* What was to be deleted but is not there: a description of each. */
    json_t *faulty;  /* After a refusal, the manifest that was at fault, if one was. */
    const char *field;
};

/* All or nothing. New pods are stored as pending; status, labels and annotations that others wrote are kept. */
struct error *objects_change(struct objects *objects, const struct plan_options *options, struct directory *store,
                             struct object_change *change) MUST_USE;
