/* The answer of `lateen status`. It is built as the JSON that docs/reference/cli.md describes, and the text is made
 * from that. */
#pragma once

#include "cli/findings.h"
#include "cli/view/parts.h"

struct error *health_examine(const struct parts *parts, json_t **ret) MUST_USE;

/* What the steps of health_examine share. It is all borrowed. */
struct examination {
    const struct parts *parts;
    struct findings *findings;
    json_t *sync;   /* From sync_gather. */
    json_t *errors; /* Of the parts that did not answer, by name. */
    json_t *nodes;  /* Each one's entry, by name. */
};

/* Finds the pods that are labelled for the mesh and not in it. Sets "pods" and "sidecars" in `health`, and "captured"
 * in each node's entry. */
struct error *health_examine_pods(const struct examination *self, json_t *health) MUST_USE;
