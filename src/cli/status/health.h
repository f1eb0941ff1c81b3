/* The answer of `lateen status`. It is built as the JSON that docs/reference/cli.md describes, and the text is made
 * from that. */
#pragma once

#include "cli/findings.h"
#include "cli/view/parts.h"

struct error *health_examine(const struct parts *parts, json_t **ret) MUST_USE;

/* Sets "captured" in each node's entry, finds the pods that are labelled for the mesh and not in it, and counts both.
 */
struct error *health_examine_pods(const struct parts *parts, json_t *health, struct findings *findings) MUST_USE;
